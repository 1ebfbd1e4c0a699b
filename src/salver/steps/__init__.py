"""The process in which a version's `model.py` runs."""
