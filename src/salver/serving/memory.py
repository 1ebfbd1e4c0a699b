"""Giving freed memory back to the system."""

import ctypes


def give_memory_back() -> None:
    """glibc keeps what a model has freed, for the process to use again. Other C libraries need no asking."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
