"""Work on a model that could crash is done in a child process. This is both ends of that."""

import os
import pickle
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

_CHECK_EVERY = 0.05  # seconds


class ChildExit(NamedTuple):
    status: int  # negative for a signal
    output: str


def run_child(
    module: str, job: object, environment: Mapping[str, str], background: bool = False,
    give_up: Callable[[], bool] = lambda: False,
) -> ChildExit:  # fmt: skip
    """Run `module`, which begins with `take_job`. It is killed if `give_up` comes to hold."""
    command, environment = [sys.executable, "-P", "-m", module], {**os.environ, **environment}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment) as child,
    ):
        deprioritize(child.pid, background)
        assert child.stdin is not None
        child.stdin.write(pickle.dumps(job))
        child.stdin.flush()
        while child.poll() is None and not give_up():
            time.sleep(_CHECK_EVERY)
        child.kill()
        status = child.wait()
        log.seek(0)
        return ChildExit(status, log.read().decode(errors="replace").strip())


def take_job() -> Any:
    """For the child. From now on it ends when its parent does."""
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    resource.setrlimit(resource.RLIMIT_DATA, (hard, hard))  # the soft limit was cut to fit the parent
    job = pickle.load(sys.stdin.buffer)  # from our own parent
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    return job


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
    os._exit(1)


def deprioritize(pid: int, background: bool) -> None:
    """A child is the first to go if memory runs out. In the background it gets a fair share, but interrupts no one."""
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
    if background and sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))
