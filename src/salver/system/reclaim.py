"""Giving freed memory back to the system."""

import ctypes
import gc
from time import monotonic, thread_time

_COLLECTING_SHARE = 0.05  # of the time; a thousand models that load at once must not each walk all the others
_next_full_collection = 0.0


def give_memory_back() -> None:
    """For after a load or an unload."""
    _collect_cycles()
    # glibc keeps what a model has freed, for the process to use again. Other C libraries need no asking.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _collect_cycles() -> None:
    """A graph's nodes form cycles that hold the whole parsed file. Python counts objects, so it sees no hurry."""
    global _next_full_collection
    if monotonic() < _next_full_collection:
        gc.collect(generation=1)
        return
    started = thread_time()
    gc.collect()
    _next_full_collection = monotonic() + (thread_time() - started) / _COLLECTING_SHARE
