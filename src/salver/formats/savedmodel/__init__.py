"""A SavedModel, run by TensorFlow."""
