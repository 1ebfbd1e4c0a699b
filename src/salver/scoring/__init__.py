"""A model over a dataset: rows in, one scored row out for each. It needs no Ray."""
