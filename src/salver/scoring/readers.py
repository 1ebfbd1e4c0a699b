"""A piece of the input, as chunks of rows. A row that cannot be read carries its error, and reading goes on."""

import io
import lzma
import zlib
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, BinaryIO, TextIO, TypeAlias, cast

from salver.errors import DataLoss, InvalidArgument
from salver.model.files import parse_json
from salver.savedmodel.reader import unreadable
from salver.scoring.columns import Columns
from salver.scoring.csv_lines import NOT_UTF8, UNDECODED
from salver.scoring.csv_table import CsvTable
from salver.scoring.job import IMAGE_COLUMN, Chunk, Job, Record, Row
from salver.scoring.pieces import DECOMPRESSORS, Piece
from salver.wire.text import ENCODING
from salver.wire.tfrecord import read_records

_Batch: TypeAlias = tuple[list[Row], Sequence[str] | None, float]  # with its header and its progress


def read_chunks(piece: Piece, job: Job, columns: Columns) -> Iterator[Chunk]:
    """Raises if the file is so damaged that rows would go missing."""
    notes, number = Counter[str](), 0
    for number, (rows, header, progress) in zip(count(1), _read(piece, job, columns, notes)):
        if number > piece.chunks_done:
            yield Chunk(
                rows,
                header and [*dict.fromkeys([*header, *piece.partitions()])],
                progress,
                (piece.number, number),
                +notes,
            )
        notes.clear()
    if +notes and number >= piece.chunks_done:  # on what followed the last row
        yield Chunk([], None, 0, (piece.number, number + 1), +notes)


def _read(piece: Piece, job: Job, columns: Columns, notes: Counter[str]) -> Iterator[_Batch]:
    rows: Iterator[Row]
    if piece.format == "images":
        rows = (Row(piece.place(file), {IMAGE_COLUMN: file}) for file in piece.files)
        yield from ((batch, [IMAGE_COLUMN], len(batch)) for batch in _batches(rows, job.batch_size))
    elif piece.format == "parquet":
        from salver.scoring.parquet import read_row_group

        header, values = read_row_group(piece.files[0], piece.row_group, job.batch_size)
        rows = _numbered(piece, ((row, None) for row in values))
        yield from ((batch, header, len(batch)) for batch in _batches(rows, job.batch_size))
    else:
        try:
            yield from _streamed(piece, job, columns, notes)
        except (DataLoss, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if isinstance(error, OSError) and error.errno:  # a decompressor's has none
                raise unreadable(error) from None
            raise DataLoss(f"{piece.files[0]} is damaged, or is not {piece.format}: {error}. Copy it again.") from None


def _streamed(piece: Piece, job: Job, columns: Columns, notes: Counter[str]) -> Iterator[_Batch]:
    (path,) = piece.files
    with path.open("rb") as raw, _as_text(raw, path) as text:
        header: Sequence[str] | None = None
        records: Iterator[Record]
        if piece.format == "csv":
            table = CsvTable(path, partial(_opened, path), job.csv, columns, [*piece.partitions()], notes)
            header, records = table.header, table.records(text)
        elif piece.format == "jsonl":
            records = (_json_line(line, number) for number, line in enumerate(text, 1) if line.strip())
        else:
            records = ((record, None) for record in read_records(text.buffer))
        reported = 0
        for batch in _batches(_numbered(piece, records), job.batch_size):
            before, reported = reported, raw.tell()
            yield batch, header, reported - before


def _as_text(raw: BinaryIO, path: Path) -> TextIO:
    decompress = DECOMPRESSORS.get(path.suffix.lower())
    return io.TextIOWrapper(decompress(raw) if decompress else raw, ENCODING, "surrogateescape", newline="")


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    with path.open("rb") as raw, _as_text(raw, path) as text:
        yield text


def _numbered(piece: Piece, records: Iterable[Record]) -> Iterator[Row]:
    place, partitions = piece.place(piece.files[0]), piece.partitions()
    for number, (values, error) in enumerate(records, piece.rows_before + 1):
        if partitions and not isinstance(values, bytes):
            values = ChainMap(cast(dict[str, Any], values), partitions)
        yield Row({**place, "row": number}, values, error)


def _batches(rows: Iterator[Row], size: int) -> Iterator[list[Row]]:
    while batch := list(islice(rows, size)):
        yield batch


def _json_line(line: str, number: int) -> Record:
    if UNDECODED.search(line):
        return {}, f"Line {number} {NOT_UTF8}"
    try:
        value = parse_json(line.strip(), f"Line {number}")
    except InvalidArgument as error:
        return {}, f"{error} Write one whole object on each line."
    if not isinstance(value, dict):
        return {}, f'Line {number} is not a JSON object. Write each row as {{"column": value}}, on a line of its own.'
    return value, None
