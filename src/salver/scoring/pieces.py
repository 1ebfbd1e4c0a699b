"""An input, cut into pieces that can be read independently: files, Parquet row groups, or runs of images."""

import bz2
import gzip
import lzma
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote

from salver.errors import InvalidArgument, NotFound, listing
from salver.savedmodel.reader import unreadable
from salver.scoring.job import Cell, WholeCell

SUFFIXES = {
    "csv": (".csv", ".tsv"),
    "jsonl": (".jsonl", ".ndjson"),
    "parquet": (".parquet", ".pq"),
    "tfrecord": (".tfrecord", ".tfrecords"),
    "images": (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".avif", ".tif", ".tiff"),
}
_FORMATS = {suffix: name for name, suffixes in SUFFIXES.items() for suffix in suffixes}
DECOMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_IMAGES_A_PIECE = 1024
# Spark's unfinished work and its logs, and what an archive from macOS unpacks to.
_NOT_DATA = ("_temporary", "_delta_log", "_spark_metadata", "__MACOSX", "__pycache__")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True, slots=True)
class Piece:
    format: str
    files: tuple[Path, ...]  # several only for images
    size: float  # in any unit that the pieces of one input share
    folder: Path | None  # the input, if it is a folder
    row_group: int = 0
    rows_before: int = 0
    number: int = 0  # among the pieces of its input
    whole_partitions: frozenset[str] = frozenset()  # the names of those whose values are all whole numbers
    chunks_done: int = 0  # by an earlier run

    def partitions(self) -> dict[str, Cell | None]:
        """The columns that folders such as `city=Oslo` stand for."""
        folders = self.files[0].relative_to(self.folder).parts[:-1] if self.folder and self.format != "images" else ()
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
        return {
            name: None if value == _NULL_PARTITION else (WholeCell if name in self.whole_partitions else Cell)(value)
            for name, value in pairs
        }

    def place(self, file: Path) -> dict[str, str]:
        """A name can hold bytes that are not UTF-8, which no output format can."""
        name = file.relative_to(self.folder).as_posix() if self.folder else file.name
        shown = self.folder is not None or self.format == "images"
        return {"file": os.fsencode(name).decode(errors="backslashreplace")} if shown else {}


class Dataset(NamedTuple):
    pieces: list[Piece]
    skipped: list[Path]  # what else is in its folder


def format_of(path: Path) -> str | None:
    """`.gz` and a shard's number, as in `train.tfrecord-00000-of-00010`, are not part of the suffix."""
    compressed = path.suffix.lower() in DECOMPRESSORS
    return _FORMATS.get((Path(path.stem) if compressed else path).suffix.lower().partition("-")[0])


def dataset_at(source: Path, chosen: str | None = None) -> Dataset:
    """In the order of the files' names. `chosen` is the format, where the names do not tell it."""
    try:
        folder, skipped = source if source.is_dir() else None, list[Path]()
        if folder is None and not source.is_file():
            raise NotFound(f"There is no file or folder at {source}. Give a local path, not a pipe or a URI.")
        files = found = sorted(_files_under(folder, skipped)) if folder else [source]
        kind = chosen or _only_format(source, files)
        if folder is not None:
            files = [file for file in found if format_of(file) == kind] or [f for f in found if not format_of(f)]
        return Dataset(_numbered([*_pieces(kind, files, folder)]), sorted({*skipped, *found} - {*files}))
    except OSError as error:
        raise unreadable(error) from None


def _files_under(folder: Path, skipped: list[Path], above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Spark leaves `_SUCCESS` beside its data, and macOS `._cat.jpg`."""
    if (real := folder.resolve()) in above:  # a link that leads back up would repeat every row
        return
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name in _NOT_DATA:
            skipped.append(path)
        elif path.is_dir():
            yield from _files_under(path, skipped, (*above, real))
        elif path.name.startswith("_") and not format_of(path):
            skipped.append(path)
        else:
            yield path


def _numbered(pieces: list[Piece]) -> list[Piece]:
    values = {pair for piece in pieces for pair in piece.partitions().items()}
    texts = {name for name, value in values if value is not None and not re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value)}
    whole = frozenset(name for name, _ in values) - texts
    return [replace(piece, number=number, whole_partitions=whole) for number, piece in enumerate(pieces)]


def _only_format(source: Path, files: list[Path]) -> str:
    found = {kind for file in files if (kind := format_of(file))}
    if len(found) > 1:
        raise InvalidArgument(f"{source} holds several formats: {listing(found)}. Choose one with --format.")
    if not files:
        raise InvalidArgument(f"{source} is an empty folder.")
    if not found:
        raise InvalidArgument(f"Nothing in the name of {source} gives its format. Pass --format: {listing(SUFFIXES)}.")
    return found.pop()


def _pieces(kind: str, files: list[Path], folder: Path | None) -> Iterator[Piece]:
    if kind == "images":
        runs = (tuple(files[start : start + _IMAGES_A_PIECE]) for start in range(0, len(files), _IMAGES_A_PIECE))
        yield from (Piece(kind, run, len(run), folder) for run in runs)
    elif kind == "parquet":
        from salver.scoring.parquet import row_groups

        for file in files:
            for index, (before, count) in enumerate(row_groups(file)):
                yield Piece(kind, (file,), count, folder, index, before)
    else:
        yield from (Piece(kind, (file,), file.stat().st_size, folder) for file in files)
