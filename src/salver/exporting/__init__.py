"""Keras files, TF1 graphs and live models to verified SavedModels."""
