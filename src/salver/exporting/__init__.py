"""Training files and live models to verified versions."""
