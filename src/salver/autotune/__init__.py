"""Choosing an engine. TensorFlow is the reference; another takes over only by giving its answers, faster."""
