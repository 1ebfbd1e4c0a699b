"""The server's log: one plain line an event on stderr, and the access log on stdout."""

import io
import logging
import os
import sys
from typing import TextIO


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        """Names and paths come from users. They must not forge a line, or drive a terminal."""
        line = super().formatMessage(record).rstrip()
        return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def _buffered(stream: TextIO) -> TextIO:
    """With PYTHONUNBUFFERED, a write that only half fits on the disk would lose the rest of its line."""
    if not isinstance(getattr(stream, "buffer", None), io.RawIOBase):
        return stream
    return open(stream.fileno(), "w", encoding=stream.encoding, errors="backslashreplace", closefd=False)


def start_logging(worker: int | None = None) -> None:
    source = "" if worker is None else f"[worker {worker}] "
    events = logging.StreamHandler(_buffered(sys.stderr))
    events.setFormatter(_OneLine(f"%(asctime)s %(levelname)s {source}%(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[events], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # a closed pipe must not cost a traceback for each request
    logging.getLogger("salver").setLevel(logging.INFO)

    access = logging.getLogger("salver.access")
    access.handlers, access.propagate = [logging.StreamHandler(_buffered(sys.stdout))], False
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
