"""The server's log: one plain line an event on stderr, and the access log on stdout."""

import logging
import os
import sys


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        """Names and paths come from users. They must not forge a line, or drive a terminal."""
        line = super().formatMessage(record).rstrip()
        return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def start_logging(worker: int | None = None) -> None:
    source = "" if worker is None else f"[worker {worker}] "
    events = logging.StreamHandler(sys.stderr)
    events.setFormatter(_OneLine(f"%(asctime)s %(levelname)s {source}%(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[events], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # a closed pipe must not cost a traceback for each request
    logging.getLogger("salver").setLevel(logging.INFO)

    access = logging.getLogger("salver.access")
    access.handlers, access.propagate = [logging.StreamHandler(sys.stdout)], False
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
