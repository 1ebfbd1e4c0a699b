"""One life of a step's process."""

import os
import signal
import socket
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from time import monotonic

import psutil

from salver.formats.python.channel import Channel
from salver.system.children import deprioritize
from salver.system.memory import system_memory

_CHILD = "salver.steps.child"
_LEAST_LEAK_BYTES, _LEAK_SHARE = 512 << 20, 8  # or an eighth of the memory, if that is less
_CHECK_EVERY = 0.05  # seconds
_TOKENS = ("SALVER_AUTH_TOKEN", "SALVER_ADMIN_TOKEN")


class StepProcess:
    """It is killed once nothing refers to it, so one that has been replaced first ends the calls that it has."""

    def __init__(self, folder: Path) -> None:
        self._control, theirs = socket.socketpair()
        total = system_memory().total
        environment = {name: value for name, value in os.environ.items() if name not in _TOKENS}
        with theirs:
            arguments = str(theirs.fileno()), folder.absolute(), str(total // 2)
            # With -B it writes nothing into the version. What it prints must not mix with a command's own output.
            self._child = subprocess.Popen(
                [sys.executable, "-B", "-P", "-u", "-m", _CHILD, *arguments],
                stdin=subprocess.DEVNULL, stdout=2, pass_fds=[theirs.fileno()], env=environment,
                start_new_session=True,
            )  # fmt: skip
        deprioritize(self._child.pid, background=False)
        self._idle: list[Channel] = []
        self.kill = weakref.finalize(self, _end, self._child, self._control, self._idle)
        self._allowance = min(_LEAST_LEAK_BYTES, total // _LEAK_SHARE)
        self._usual_bytes, self._checked, self._opening = 0, 0.0, threading.Lock()

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def take(self) -> Channel:
        """To a thread of its own in the process, so that a call which waits for another model holds up no other."""
        with suppress(IndexError):
            return self._idle.pop()
        ours, theirs = socket.socketpair()
        with self._opening, theirs:
            socket.send_fds(self._control, [b"\0"], [theirs.fileno()])
        return Channel(ours)

    def give_back(self, channel: Channel) -> None:
        self._idle.append(channel)

    def leaked_bytes(self) -> int:
        """After a call. 0 until it holds over twice what it did after its first, and a fair amount more."""
        if (now := monotonic()) - self._checked < _CHECK_EVERY:
            return 0
        with suppress(psutil.Error):
            self._checked, resident = now, psutil.Process(self._child.pid).memory_info().rss
            self._usual_bytes = self._usual_bytes or resident
            if (growth := resident - self._usual_bytes) > max(self._usual_bytes, self._allowance):
                return int(growth)
        return 0

    def cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(1)
        self.kill()
        status = self._child.wait()
        return f"exited with status {status}" if status >= 0 else f"was ended by {signal.Signals(-status).name}"


def _end(child: subprocess.Popen[bytes], control: socket.socket, channels: list[Channel]) -> None:
    with suppress(OSError):
        os.killpg(child.pid, signal.SIGKILL)  # with whatever it has started
    child.wait()
    control.close()
    for each in channels:
        each.close()
