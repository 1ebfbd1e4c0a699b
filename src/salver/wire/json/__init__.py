"""TF Serving's JSON requests and replies."""
