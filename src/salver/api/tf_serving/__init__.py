"""TF Serving's own APIs."""
