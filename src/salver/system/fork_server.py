"""Children that start in milliseconds, since they are forked from a copy of this process that has its libraries."""

import gc
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from salver.system.children import ChildExit, deprioritize


class ForkServer:
    """Make it before any thread starts, and so before TensorFlow's first session: no thread survives a fork.

    `main` is to it what a module is to `run_child`. It runs once for each job, in a process of its own.
    """

    def __init__(self, main: Callable[[], None], environment: Mapping[str, str]) -> None:
        self._jobs, theirs = socket.socketpair()
        with theirs:
            self._pid = _fork(lambda: _serve(theirs, main, environment))

    def run(self, job: object) -> ChildExit:
        """From any thread. Raises an OSError if the server has been closed, or has died."""
        ours, theirs = socket.socketpair()
        with ours, ours.makefile("rb") as replies:
            with theirs:
                socket.send_fds(self._jobs, [b"\0"], [theirs.fileno()])
            ours.sendall(pickle.dumps(job))
            output, ended, status = replies.read().rpartition(b"\0")
        if not ended:
            raise ConnectionError("The fork server has gone.")
        return ChildExit(int(status), output.decode(errors="replace").strip())

    def close(self) -> None:
        """Jobs that have begun are finished."""
        self._jobs.shutdown(socket.SHUT_RDWR)
        threading.Thread(target=os.waitpid, args=(self._pid, 0), daemon=True).start()


def _fork(work: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


def _serve(jobs: socket.socket, main: Callable[[], None], environment: Mapping[str, str]) -> None:
    """Until the parent closes its end, or dies. It keeps none of the parent's ports, files or signal handlers."""
    gc.freeze()  # or the object of a closed file could close the next file to get its number
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    for descriptor in {int(link.name) for link in Path("/proc/self/fd").iterdir()} - {0, 1, 2, jobs.fileno()}:
        with suppress(OSError):  # that of the listing itself
            os.close(descriptor)
    os.environ.update(environment)
    while descriptors := socket.recv_fds(jobs, 1, 1)[1]:
        _fork(lambda: _report(descriptors[0], main))
        os.close(descriptors[0])
    with suppress(ChildProcessError):
        while True:
            os.wait()


def _report(connection: int, main: Callable[[], None]) -> None:
    """The job comes over `connection`. The child's output goes back, and then its status, which only a parent gets."""
    for standard in (0, 1, 2):
        os.dup2(connection, standard)
    sys.stdin = os.fdopen(0)
    pid = _fork(main)
    deprioritize(pid, background=False)
    os.write(connection, b"\0%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
