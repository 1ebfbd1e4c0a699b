"""An input, cut into pieces that can be read independently: files, Parquet row groups, or runs of images."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from salver.errors import InvalidArgument, NotFound, listing
from salver.savedmodel.reader import unreadable

SUFFIXES = {
    "csv": (".csv", ".tsv"),
    "jsonl": (".jsonl", ".ndjson"),
    "parquet": (".parquet", ".pq"),
    "tfrecord": (".tfrecord", ".tfrecords"),
    "images": (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff"),
}
_FORMATS = {suffix: name for name, suffixes in SUFFIXES.items() for suffix in suffixes}
_IMAGES_A_PIECE = 1024


@dataclass(frozen=True, slots=True)
class Piece:
    format: str
    files: tuple[Path, ...]  # several only for images
    size: float  # in any unit that the pieces of one input share
    folder: Path | None  # the input, if it is a folder
    row_group: int = 0
    rows_before: int = 0

    def place(self, file: Path) -> dict[str, str]:
        """A name can hold bytes that are not UTF-8, which no output format can."""
        name = file.relative_to(self.folder).as_posix() if self.folder else file.name
        shown = self.folder is not None or self.format == "images"
        return {"file": os.fsencode(name).decode(errors="backslashreplace")} if shown else {}


def format_of(path: Path) -> str | None:
    """`.gz` and a shard's number, as in `train.tfrecord-00000-of-00010`, are not part of the suffix."""
    return _FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix.partition("-")[0])


def pieces_of(source: Path, chosen: str | None = None) -> list[Piece]:
    """In the order of the files' names. `chosen` is the format, where the names do not tell it."""
    try:
        folder = source if source.is_dir() else None
        if folder is None and not source.is_file():
            raise NotFound(f"There is no file or folder at {source}. Give a local path, not a pipe or a URI.")
        files = sorted(_files_under(folder)) if folder else [source]
        kind = chosen or _only_format(source, files)
        if folder is not None:
            files = [file for file in files if format_of(file) == kind] or [f for f in files if not format_of(f)]
        return list(_pieces(kind, files, folder))
    except OSError as error:
        raise unreadable(error) from None


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Spark leaves `_SUCCESS` beside its data, and macOS `._cat.jpg`."""
    if (real := folder.resolve()) in above:  # a link that leads back up would repeat every row
        return
    for path in folder.iterdir():
        if not path.name.startswith(".") and (not path.name.startswith("_") or format_of(path)):
            yield from _files_under(path, (*above, real)) if path.is_dir() else [path]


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
