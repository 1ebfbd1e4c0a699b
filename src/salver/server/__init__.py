"""Flags to a running process: ports, TLS, signals, workers."""
