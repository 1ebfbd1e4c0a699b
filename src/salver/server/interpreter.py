"""Settings of the Python interpreter that suit a server. They are for a process of our own, never a user's."""

import ctypes
import gc
import os
import sys

from salver.system.cpu import usable_cpus

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def limit_arenas() -> None:
    """Before any thread starts. Each of glibc's arenas keeps some freed memory, and by default a core has eight."""
    if (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)) and "MALLOC_ARENA_MAX" not in os.environ:
        mallopt(_M_ARENA_MAX, max(2, usable_cpus()))


def suit_interpreter_to_serving() -> None:
    # A thread that has finished a run needs the GIL before it starts the next, and by default may wait 5 ms for it.
    sys.setswitchinterval(0.0005)
    # Requests free their own objects. Collecting after every 700 would only walk over those still in flight.
    gc.set_threshold(20_000, 20, 20)
    gc.freeze()
    # Otherwise the buffers of each large request go back to the kernel, and are faulted in again for the next.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
