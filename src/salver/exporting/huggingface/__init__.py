"""A Hugging Face folder to a version that takes text."""
