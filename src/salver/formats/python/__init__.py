"""A version that holds `model.py`. This is the side that calls it; `steps/` is the side that it runs on."""
