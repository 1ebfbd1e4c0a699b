"""Trying a graph in a child process, before a server loads it.

Variables have checksums, but a graph has none, and one wrong bit in it can make TensorFlow abort the process.
"""

import hashlib
import json
import signal
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from salver.engines.settings import EngineSettings
from salver.engines.tensorflow.onednn import decide_onednn
from salver.engines.tensorflow.session import registered_ops
from salver.errors import DataLoss, clip
from salver.formats.format import Defect, Format
from salver.formats.table import format_of
from salver.savedmodel.warmup import WARMUP_FILE
from salver.system.cache import cache_folder
from salver.system.children import ChildExit, run_child
from salver.system.cpu import cpu_family
from salver.system.fork_server import ForkServer
from salver.system.memory import free_memory

DEFECTIVE, DAMAGED = 3, 4  # the child's exit status, when its last line is a Defect, or a DataLoss's message
_CHILD = "salver.formats.trials.child"
_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": ""}  # the GPU's memory is the server's
# Not SIGKILL, which says nothing about the model: the child is the first to go when memory is short.
_CRASHES = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV, signal.SIGTRAP)
_PASSES = (0, -signal.SIGALRM)  # to be slow is no fault
_BASE_BYTES, _COPIES_OF_THE_MODEL = 200 << 20, 4
_servers: set[object] = set()  # those in this process
_fork_server: ForkServer | None = None
_REVISION = 1  # raise it when a trial learns to catch more
_MAX_REMEMBERED = 10_000
_passed: set[str] = set()


class Trial(NamedTuple):
    finished: bool
    defect: Defect | None = None


def require_trials(server: object) -> None:
    """Of every load in this process."""
    _servers.add(server)


def waive_trials(server: object) -> None:
    _servers.discard(server)


def trials_required() -> bool:
    return bool(_servers)


def start_fork_server(with_tensorflow: bool) -> None:
    """For a process of our own that has no threads yet. Its first trials then need not load TensorFlow again."""
    global _fork_server
    if sys.platform == "linux":  # macOS's own libraries do not survive a fork
        with suppress(OSError):
            decide_onednn()
            if with_tensorflow:
                registered_ops()
            _fork_server = ForkServer(import_module(_CHILD).main, _ENVIRONMENT)


def stop_fork_server() -> None:
    """Once the first models have loaded, its memory is worth more than a second of each later trial."""
    global _fork_server
    server, _fork_server = _fork_server, None
    if server is not None:
        server.close()


def try_in_child(folder: Path, settings: EngineSettings) -> Trial:
    """Raises if the model crashes or is damaged. Any other failure is left for the real load to report."""
    model_format = format_of(folder, settings)
    try:
        digest = trial_digest(folder, model_format, settings)
        if has_passed(digest):
            return Trial(finished=True)
        # At start-up a trial takes no more than the load that follows it.
        if _fork_server is None and _bytes_needed(folder, model_format) > free_memory():
            return Trial(finished=False)
        status, output = _run((folder, settings))
    except OSError:  # a machine with no room for a child must still be able to load
        return Trial(finished=False)
    if -status in _CRASHES:
        fatal = next((line.partition("] ")[2] for line in output.splitlines() if line.startswith("F")), "")
        raise DataLoss(
            f"{folder} crashed {model_format.library} in a trial process "
            f"({clip(fatal, 300) or signal.Signals(-status).name}). "
            "Its graph is probably damaged: copy or export it again."
        )
    last_line = output.rpartition("\n")[2]
    if status == DAMAGED:  # a read out of bounds may fail one load and crash the next
        raise DataLoss(json.loads(last_line))
    if status == DEFECTIVE:
        return Trial(finished=True, defect=Defect(*json.loads(last_line)))
    if status in _PASSES:
        remember_pass(digest)
    return Trial(finished=status in _PASSES)


def _run(job: object) -> ChildExit:
    if (server := _fork_server) is not None:
        with suppress(OSError):
            return server.run(job)
    return run_child(_CHILD, job, _ENVIRONMENT)


def _bytes_needed(folder: Path, model_format: Format) -> int:
    """A container that runs out of memory may be killed whole, which is worse than a load with no trial."""
    patterns = (*model_format.graphs, *model_format.tried, *(f"{name}/*" for name in model_format.weights))
    files = (path for pattern in patterns for path in folder.glob(pattern))
    return _BASE_BYTES + _COPIES_OF_THE_MODEL * sum(path.stat().st_size for path in files)


def trial_digest(folder: Path, model_format: Format, settings: EngineSettings) -> str:
    """Of what a trial runs, and with what. Not of the variables: a retrained model often has the graph of the last."""
    contents = [_content(folder / name) for name in (*model_format.graphs, *model_format.tried, str(WARMUP_FILE))]
    libraries = [_installed(name) for name in (model_format.package, *settings.op_libraries)]
    setup = (_REVISION, cpu_family(), decide_onednn(), settings.tags, settings.session_config)
    return hashlib.sha256(ascii((contents, libraries, setup)).encode()).hexdigest()


def has_passed(digest: str) -> bool:
    with suppress(OSError):
        return digest in _passed or (_folder() / digest).exists()
    return False


def remember_pass(digest: str) -> None:
    if len(_passed) < _MAX_REMEMBERED:
        _passed.add(digest)
    with suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True)
        for surplus in list(_folder().iterdir())[_MAX_REMEMBERED - 1 :]:
            surplus.unlink()
        (_folder() / digest).touch()


def _folder() -> Path:
    return cache_folder() / "trials"


def _content(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _installed(source: str) -> tuple[str, int]:
    """A library's file, or a package, and when it was put there."""
    name = source.replace("-", "_")
    spec = find_spec(name) if name.isidentifier() else None
    path = Path(spec.origin if spec and spec.origin else source)
    return str(path), path.stat().st_mtime_ns if path.exists() else 0
