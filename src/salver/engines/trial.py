"""Trying a graph in a child process, before a server that has callers loads it.

Variables have checksums, but a graph has none, and one wrong bit in it can make TensorFlow abort the process.
"""

import hashlib
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from salver.engines.children import free_memory, run_child
from salver.engines.settings import EngineSettings
from salver.errors import DataLoss, clip

# Not SIGKILL, which says nothing about the model: the child is the first to go when memory is short.
_CRASHES = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV, signal.SIGTRAP)
_BASE_BYTES, _COPIES_OF_THE_MODEL = 400 << 20, 4
_MAX_REMEMBERED = 10_000
_passed: set[bytes] = set()  # digests of graphs; a retrained model often has the graph of the last
_servers: set[object] = set()  # those in this process that have callers


def require_trials(server: object) -> None:
    """Of every load in this process. Until there are callers to lose, a trial would only delay the start."""
    _servers.add(server)


def waive_trials(server: object) -> None:
    _servers.discard(server)


def passed_graphs() -> set[bytes]:
    return set(_passed)


def accept_graphs(digests: set[bytes]) -> None:
    """Those that have passed in another process with the same settings."""
    _passed.update(digests)


@contextmanager
def tried_first(folder: Path, settings: EngineSettings) -> Iterator[None]:
    """For around the real load, which reports any fault but a crash. A graph that has loaded here needs no trial."""
    digest = None
    with suppress(OSError):  # a machine with no room for a child must still be able to load
        digest = _graph_digest(folder)
        if _servers and digest not in _passed and _bytes_needed(folder) <= free_memory() and _passes(folder, settings):
            _remember(digest)  # even if the real load fails, and is retried
    yield
    _remember(digest)


def _remember(digest: bytes | None) -> None:
    if digest is not None and len(_passed) < _MAX_REMEMBERED:
        _passed.add(digest)


def _passes(folder: Path, settings: EngineSettings) -> bool:
    """Raises if the model crashes."""
    # The GPU's memory is the server's.
    status, output = run_child("salver.engines.trial_run", (folder, settings), {"CUDA_VISIBLE_DEVICES": ""})
    if -status in _CRASHES:
        fatal = next((line.partition("] ")[2] for line in output.splitlines() if line.startswith("F")), "")
        raise DataLoss(
            f"{folder} crashed TensorFlow in a trial process ({clip(fatal, 300) or signal.Signals(-status).name}). "
            "Its graph is probably damaged: copy or export it again."
        )
    return status == 0


def _bytes_needed(folder: Path) -> int:
    """A container that runs out of memory may be killed whole, which is worse than a load with no trial."""
    files = (*folder.glob("saved_model.pb*"), *folder.glob("variables/*"))
    return _BASE_BYTES + _COPIES_OF_THE_MODEL * sum(path.stat().st_size for path in files)


def _graph_digest(folder: Path) -> bytes:
    binary = folder / "saved_model.pb"
    with (binary if binary.is_file() else folder / "saved_model.pbtxt").open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
