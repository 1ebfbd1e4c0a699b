"""Holds, kept in the cache so that they outlast a restart. These calls block."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from salver.engines.cache import cache_folder
from salver.wire.admin import RolloutReport
from salver.wire.messages import Message

log = logging.getLogger("salver")


def recall(fingerprint: str) -> Message | None:
    with suppress(OSError, DecodeError):
        report = RolloutReport.FromString(_path(fingerprint).read_bytes())
        return report if report.outcome == report.HELD and report.problems else None
    return None


def remember(fingerprint: str, report: Message) -> None:
    """Only a hold is kept. Any other outcome removes it."""
    path = _path(fingerprint)
    try:
        if report.outcome != report.HELD:
            with suppress(FileNotFoundError, NotADirectoryError):
                path.unlink()
            return
        stored = RolloutReport.FromString(report.SerializeToString())
        # What follows a colon is TensorFlow's error. It can quote a request, and no request may reach the disk.
        stored.problems[:] = [problem.partition(": ")[0] for problem in report.problems]
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(stored.SerializeToString())
        draft.replace(path)
    except OSError as error:
        log.warning("A restart will forget this verdict: cannot write in %s: %s.", path.parent, error.strerror)


def _path(fingerprint: str) -> Path:
    return cache_folder() / "holds" / fingerprint
