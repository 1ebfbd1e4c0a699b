"""The files of a request log. Each has one writer, holds only whole records, and is short enough to warm up from."""

import glob
import secrets
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path

from salver.errors import NotFound
from salver.savedmodel.warmup import MAX_WARMUP_RECORDS, WARMUP_FILE
from salver.wire.tfrecord import frame_record


def files_with_prefix(prefix: Path) -> list[Path]:
    """Oldest first. The time must follow the prefix, or `digits` would find the log `digits-large` too."""
    return sorted(prefix.parent.glob(f"{glob.escape(prefix.name)}-????????T??????Z-*.tfrecord"))


def log_files_at(path: Path) -> list[Path]:
    """For a log's prefix, its folder, or one of its files."""
    if not path.is_dir():
        return [path] if path.exists() else files_with_prefix(path) or [path]
    if found := [*sorted(path.glob("*.tfrecord")), *path.glob(WARMUP_FILE.name)]:
        return found
    raise NotFound(f"{path} holds no .tfrecord file. Name the request log's folder, or one of its files.")


class LogFiles:
    """Its methods block, and are for one thread at a time."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._file: FileIO | None = None
        self._records = 0

    def append(self, record: bytes) -> None:
        """Raises OSError, and then leaves no part of the record behind."""
        if self._file is None or self._records == MAX_WARMUP_RECORDS or not Path(self._file.name).exists():
            self.close()
            self._file, self._records = self._create(), 0
        start, rest = self._file.tell(), memoryview(frame_record(record))
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            self._file.seek(start)
            self._file.truncate()
            raise
        self._records += 1

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.close()

    def _create(self) -> FileIO:
        """Other processes, on other machines too, may have the same prefix."""
        name = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(4)}.tfrecord"
        path = Path(self._prefix + name if self._prefix.endswith("/") else f"{self._prefix}-{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileIO(path, "x")
