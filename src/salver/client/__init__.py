"""Remote models, over TF Serving's own protocols."""
