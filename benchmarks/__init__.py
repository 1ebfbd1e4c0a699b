"""Salver beside TF Serving, on one machine and in one run. Start with `python -m benchmarks --help`."""


class BenchmarkError(Exception):
    """Something that would make the figures meaningless, so the run stops."""
