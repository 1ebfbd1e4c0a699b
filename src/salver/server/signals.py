"""Stopping. This imports little, so that a signal is handled from a command's first moments."""

import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def exit_at_a_signal() -> None:
    """Until the event loop takes the signals over, there is nothing to finish."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: os._exit(0))


def exit_now(status: int) -> NoReturn:
    """An ordinary exit would wait for a thread that is inside TensorFlow, which nothing can interrupt."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(status)
