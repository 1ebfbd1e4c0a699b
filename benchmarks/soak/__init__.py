"""A long run of checked traffic through version swaps. Start with `python -m benchmarks.soak --help`."""
