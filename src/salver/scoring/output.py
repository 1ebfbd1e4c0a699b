"""The output file, which appears whole or not at all."""

import os
import pickle
import secrets
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TypeAlias

from salver.errors import AlreadyExists, FailedPrecondition, InvalidArgument
from salver.scoring.job import Result
from salver.scoring.pieces import SUFFIXES, Piece
from salver.scoring.writers import write_csv, write_jsonl

Chunks: TypeAlias = Iterable[Sequence[Result]]
# It takes a row that was scored, to learn the columns from, and then all the rows.
Writer: TypeAlias = Callable[[BinaryIO, Result, Chunks], None]


def check_output(path: Path, source: Path, overwrite: bool) -> None:
    """Whatever would go wrong at the end of a long run, found at its start."""
    _writer_for(path)
    if path.resolve().is_relative_to(source.resolve()):
        raise InvalidArgument(f"{path} is the input, or lies inside it. Write the output somewhere else.")
    if path.exists() and not (overwrite and path.is_file()):
        raise AlreadyExists(f"{path} exists. {'Pass --overwrite' if path.is_file() else 'Name a file'} instead.")


def write_results(path: Path, chunks: Chunks, first_piece: Piece, may_replace: Callable[[], bool]) -> None:
    """Raises, and writes nothing, if no row was scored. `may_replace` is asked at the end, if a file is there then."""
    write = _writer_for(path, first_piece)
    try:
        target = path.resolve()
        with _whole_or_absent(target, may_replace) as stream, tempfile.TemporaryFile(dir=target.parent) as spool:
            write(stream, *_with_sample(iter(chunks), spool))
    except OSError as error:
        raise FailedPrecondition(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from None


def _writer_for(path: Path, piece: Piece | None = None) -> Writer:
    suffix = path.suffix.lower()
    if suffix in SUFFIXES["parquet"]:
        from salver.scoring.parquet import write_parquet

        return partial(write_parquet, source=piece.files[0] if piece and piece.format == "parquet" else None)
    if suffix in SUFFIXES["csv"]:
        return partial(write_csv, delimiter="\t" if suffix == ".tsv" else ",")
    if suffix in SUFFIXES["jsonl"]:
        return write_jsonl
    raise InvalidArgument(f"The name of {path} gives no output format. End it in .jsonl, .csv, .tsv or .parquet.")


@contextmanager
def _whole_or_absent(path: Path, may_replace: Callable[[], bool]) -> Iterator[BinaryIO]:
    """The draft is hidden and has another suffix, since SIGKILL leaves it behind."""
    draft = path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("xb") as stream:
            _inherit(path, stream.fileno())
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        try:
            path.touch(exist_ok=False)  # of two runs, only one gets the name
        except FileExistsError:
            if not may_replace():
                raise AlreadyExists(f"{path} has appeared meanwhile. Name another file, or pass --overwrite.") from None
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _inherit(path: Path, descriptor: int) -> None:
    """Before any result is written, so that none is ever more readable than the file that it replaces."""
    with suppress(FileNotFoundError):
        old = path.stat()
        with suppress(PermissionError):
            os.fchown(descriptor, -1, old.st_gid)
            os.fchown(descriptor, old.st_uid, -1)
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def _with_sample(chunks: Iterator[Sequence[Result]], spool: BinaryIO) -> tuple[Result, Chunks]:
    """The first row that was scored, and all the chunks. Those before it wait on disk, however many they are."""
    first, spooled = None, 0
    for results in chunks:
        sample = next((result for result in results if result.error is None), None)
        if sample is not None:
            spool.seek(0)
            return sample, chain((pickle.load(spool) for _ in range(spooled)), [results], chunks)
        first, spooled = first or results[0], spooled + 1
        pickle.dump(results, spool)
    if first is None:
        raise InvalidArgument("The input has no rows, so nothing was written.")
    raise InvalidArgument(f"Every row failed, so nothing was written. The first: {first.error}")
