"""How much memory this process may have, how much of that is free, and giving freed memory back to the system."""

import ctypes
import gc
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from time import monotonic, thread_time
from typing import NamedTuple

CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
# For cgroup v2, then v1: the controller, the files of the limit and the use, and the prefix of `memory.stat`'s lines.
_LAYOUTS = (
    ("", "memory.max", "memory.current", ""),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_COLLECTING_SHARE = 0.05  # of the time; a thousand models that load at once must not each walk all the others
_next_full_collection = 0.0


class Memory(NamedTuple):
    total: int
    free: int


def free_memory(cgroup: Path = CGROUP) -> int:
    """What can be taken without evicting files that are in use."""
    return system_memory(cgroup).free


def system_memory(cgroup: Path = CGROUP, caches: Collection[str] = ("inactive_file",)) -> Memory:
    """A container's use includes the files that it has read, and so creeps up to its limit. `caches` count as free."""
    import psutil  # only with the server extra, and only here

    machine = psutil.virtual_memory()
    totals, frees = zip((machine.total, machine.available), *_cgroup_memory(cgroup, caches), strict=True)
    return Memory(min(totals), min(frees))


def _cgroup_memory(cgroup: Path, caches: Collection[str]) -> Iterator[Memory]:
    for controller, *names, prefix in _LAYOUTS:
        own = _own_group(controller)
        for group in (own, *own.parents):  # a container sees its group as the root; a systemd unit's lies deeper
            folder = cgroup / controller / group
            with suppress(OSError, ValueError):  # no such file, or "max"
                limit, used = (int((folder / name).read_text()) for name in names)
                cached = _statistics(folder / "memory.stat", [prefix + name for name in caches])
                yield Memory(limit, limit - used + cached)


def _own_group(controller: str) -> Path:
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                return Path(path.lstrip("/"))
    return Path()


def _statistics(path: Path, names: Collection[str]) -> int:
    with suppress(OSError, ValueError):
        return sum(int(value) for name, value in map(str.split, path.read_text().splitlines()) if name in names)
    return 0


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
