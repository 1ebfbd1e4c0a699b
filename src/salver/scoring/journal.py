"""What a run has scored so far, kept in the cache so that the same run can go on from there."""

import fcntl
import hashlib
import os
import pickle
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import BinaryIO

from salver.errors import DataLoss
from salver.scoring.job import Job, Scored
from salver.scoring.pieces import Piece
from salver.system.cache import cache_folder
from salver.wire.tfrecord import frame_record, read_records

_KEPT_SECONDS = 7 * 24 * 60 * 60


class Journal:
    """One that cannot be opened or written costs only the chance to resume."""

    def __init__(self, job: Job, pieces: Sequence[Piece]) -> None:
        self._path, self._position = cache_folder() / "scoring" / _key(job, pieces), (0, 0)
        self._file: BinaryIO | None = None
        with suppress(OSError):
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            _sweep(self._path.parent)
            self._file = os.fdopen(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:  # the same run is going on elsewhere
                self._abandon()

    def replay(self) -> Iterator[Scored]:
        if (file := self._file) is None:
            return
        end = 0
        with suppress(DataLoss):  # it was killed in the middle of a record
            for record in read_records(file):
                scored: Scored = pickle.loads(record)
                self._position, end = scored.position, end + len(frame_record(b"")) + len(record)
                yield scored
        file.truncate(file.seek(end))

    def remaining(self, pieces: Sequence[Piece]) -> list[Piece]:
        """After `replay`."""
        number, chunks = self._position
        return [replace(pieces[number], chunks_done=chunks), *pieces[number + 1 :]]

    def recording(self, chunks: Iterable[Scored]) -> Iterator[Scored]:
        for scored in chunks:
            try:
                if self._file is not None:
                    self._file.write(frame_record(pickle.dumps(scored, pickle.HIGHEST_PROTOCOL)))
                    self._file.flush()
            except OSError:
                self.close(keep=False)
            yield scored

    def close(self, keep: bool) -> None:
        if self._file is not None and not keep:
            self._path.unlink(missing_ok=True)
        self._abandon()

    def _abandon(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.close()


def _key(job: Job, pieces: Sequence[Piece]) -> str:
    """Any change to the flags, the model's files or the input's makes it another run."""
    digest = hashlib.sha256(ascii((version("salver"), job)).encode())
    for path in sorted(job.model.rglob("*")):
        digest.update(_stamp(path))
    for piece in pieces:
        digest.update(b"".join(map(_stamp, piece.files)) + ascii((piece.format, piece.folder)).encode())
    return digest.hexdigest()


def _stamp(path: Path) -> bytes:
    with suppress(OSError):
        stat = path.stat()
        return ascii((str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode()
    return os.fsencode(path)


def _sweep(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                path.unlink()
