"""Starting the race's process, and waiting for it."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from salver.engines.onednn import VARIABLE
from salver.engines.race.store import Entry, model_files
from salver.engines.race.verdict import Verdict
from salver.engines.settings import EngineSettings
from salver.errors import Aborted, Cancelled, ResourceExhausted, clip

_MAX_SECONDS = 3600  # in the background of a busy server, it gets little CPU
_BASE_BYTES, _COPIES_OF_THE_MODEL = 600 << 20, 10
_CGROUP_MEMORY = (("memory.max", "memory.current"), ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"))


def run_race(
    folder: Path, settings: EngineSettings, entry: Entry, onednn: str, background: bool,
    abandoned: Callable[[], bool] = lambda: False,
) -> dict[str, Verdict]:  # fmt: skip
    needed = _BASE_BYTES + _COPIES_OF_THE_MODEL * sum(path.stat().st_size for path in model_files(folder))
    if needed > (free := free_memory(Path("/sys/fs/cgroup"))):
        raise ResourceExhausted(f"racing it may take {needed >> 20} MiB of memory, and {free >> 20} MiB are free")
    if abandoned():
        raise Cancelled("The model was unloaded.")
    command = [sys.executable, "-P", "-m", "salver.engines.race.contest"]
    environment = os.environ | {VARIABLE: onednn}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment) as child,
    ):
        if background:
            _step_back(child.pid)
        assert child.stdin is not None
        child.stdin.write(pickle.dumps((folder, settings, entry.folder)))
        child.stdin.flush()
        give_up = time.monotonic() + _MAX_SECONDS
        while child.poll() is None and not abandoned() and time.monotonic() < give_up:
            time.sleep(0.1)
        child.kill()
        if child.wait() == 0 and (verdicts := entry.read()) is not None:
            return verdicts
        log.seek(0)
        last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise Aborted(f"the race's process ended with status {child.returncode}. {clip(last_words, 300)}".strip())


def _step_back(pid: int) -> None:
    """The child gets only the CPU time that nothing else wants, and is the first to go if memory runs out."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, pid, 19)
        if sys.platform == "linux":
            os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


def free_memory(cgroup: Path) -> int:
    free = [psutil.virtual_memory().available]
    for names in _CGROUP_MEMORY:
        with suppress(OSError, ValueError):  # no such file, or "max"
            limit, used = (int((cgroup / name).read_text()) for name in names)
            free.append(limit - used)
    return min(free)
