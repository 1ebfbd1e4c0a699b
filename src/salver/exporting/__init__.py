"""Training files to SavedModels."""
