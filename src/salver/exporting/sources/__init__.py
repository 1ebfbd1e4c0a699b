"""Reading what a model was trained into: Keras files, TF1 checkpoints and frozen graphs."""
