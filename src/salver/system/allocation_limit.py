"""Having the kernel refuse an allocation that does not fit, where it would grant it and later kill the process.

Once `malloc` fails, TensorFlow ends that run with RESOURCE_EXHAUSTED, and Python raises MemoryError. Linux checks
RLIMIT_DATA whenever a process maps memory, so no request pays for it. But it counts what is mapped, and a container
counts what is touched, so a thread keeps the one in step with the other.
"""

import os
import resource
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from salver.system import memory

_EVERY = 0.5  # seconds
_SAMPLES = 120  # a minute's
_FILE_CACHES = ("inactive_file", "active_file")  # the kernel evicts both before it kills
_LEAST_RESERVE, _RESERVE_SHARE = 64 << 20, 0.05  # for code, page tables, sockets, and growth between two samples
_STACK_BYTES = 8 << 20


class Usage(NamedTuple):
    mapped: int
    touched: int


def next_limit(recent: Sequence[Usage], previous: int, room: int, spare: int) -> int:
    """The bytes that may be mapped, if `room` more may be touched. `recent` ends with the present.

    `spare` is for the stacks of new threads, which are hardly touched, but which TensorFlow aborts without.
    """
    now = recent[-1]
    # What has stayed untouched costs nothing. Any more than that is a tensor which is about to be filled.
    idle = min(each.mapped - each.touched for each in recent)
    usual = min(each.mapped for each in recent)
    # Never down to what is mapped already, or every small allocation would fail.
    return max(now.touched + idle + room, usual + spare, min(previous, now.mapped + spare))


class _Limiter:
    def __init__(self, workers: int) -> None:
        self._workers, self._lock = workers, threading.Lock()
        self._operators = self._limit = _finite(resource.getrlimit(resource.RLIMIT_DATA)[0])
        # TensorFlow starts a thread for each of the machine's CPUs as it prepares a graph, whatever the quota.
        self._spare = (2 * len(os.sched_getaffinity(0)) + 8) * _STACK_BYTES
        self._recent: deque[Usage] = deque(maxlen=_SAMPLES)
        self._loads = 0

    def follow(self) -> None:
        while True:
            self.adjust()
            time.sleep(_EVERY)

    def adjust(self, loads: int = 0) -> None:
        """`loads` is 1 when a load begins, and -1 when it ends."""
        with self._lock, suppress(OSError, ValueError, KeyError, MemoryError):  # the last limit stands
            self._loads += loads
            if loads < 0:
                self._recent.clear()
            self._recent.append(_usage())
            self._limit = next_limit(self._recent, self._limit, self._room(), self._spare)
            hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
            resource.setrlimit(resource.RLIMIT_DATA, (min(self._limit, self._operators, _finite(hard)), hard))

    def _room(self) -> int:
        import psutil

        total, free = memory.system_memory(memory.CGROUP, _FILE_CACHES)
        free = min(free, total - self._recent[-1].touched)
        if self._loads:
            return free + psutil.swap_memory().free + 2 * self._spare
        # Each worker sees the same free memory, and all may take it at once.
        return (free - max(_LEAST_RESERVE, int(total * _RESERVE_SHARE))) // self._workers


_limiter: _Limiter | None = None


def limit_allocations(workers: int) -> None:
    """From now on. It is for a process of our own, never a user's."""
    global _limiter
    if sys.platform == "linux":
        _limiter = _Limiter(workers)
        threading.Thread(target=_limiter.follow, name="salver-memory", daemon=True).start()


@contextmanager
def room_to_load() -> Iterator[None]:
    """A load may take all that the system would give it, and start TensorFlow's threads."""
    if _limiter is None:
        yield
        return
    _limiter.adjust(loads=1)
    try:
        yield
    finally:
        _limiter.adjust(loads=-1)


def _usage() -> Usage:
    fields = dict(line.split(b":", 1) for line in Path("/proc/self/status").read_bytes().splitlines())
    return Usage(*(int(fields[name].split()[0]) << 10 for name in (b"VmData", b"RssAnon")))


def _finite(limit: int) -> int:
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit
