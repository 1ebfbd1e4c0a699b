"""A piece of the input, as chunks of rows. A row that cannot be read carries its error, and reading goes on."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, cast

from salver.errors import DataLoss, InvalidArgument, listing
from salver.model.files import parse_json
from salver.savedmodel.reader import unreadable
from salver.scoring.job import IMAGE_COLUMN, Cell, Chunk, Job, Row
from salver.scoring.pieces import Piece
from salver.wire.text import ENCODING
from salver.wire.tfrecord import read_records

# A row's values, and why they cannot be used.
_Record: TypeAlias = tuple[Mapping[str, Any] | bytes, str | None]
_UNDECODED = re.compile("[\udc80-\udcff\0]")  # what other encodings leave behind
_NOT_UTF8 = "is not UTF-8 text. Save the file as UTF-8."


def read_chunks(piece: Piece, job: Job) -> Iterator[Chunk]:
    """Raises if the file is so damaged that rows would go missing."""
    rows: Iterator[Row]
    if piece.format == "images":
        rows = (Row(piece.place(file), {IMAGE_COLUMN: file}) for file in piece.files)
        yield from (Chunk(batch, [IMAGE_COLUMN], len(batch)) for batch in _batches(rows, job.batch_size))
    elif piece.format == "parquet":
        from salver.scoring.parquet import read_row_group

        header, values = read_row_group(piece.files[0], piece.row_group, job.batch_size)
        rows = _numbered(piece, ((row, None) for row in values))
        yield from (Chunk(batch, header, len(batch)) for batch in _batches(rows, job.batch_size))
    else:
        try:
            yield from _streamed(piece, job)
        except (DataLoss, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataLoss(f"{piece.files[0]} is damaged, or is not {piece.format}: {error}. Copy it again.") from None
        except OSError as error:
            raise unreadable(error) from None


def _streamed(piece: Piece, job: Job) -> Iterator[Chunk]:
    (path,) = piece.files
    with path.open("rb") as raw:
        stream = cast(BinaryIO, gzip.GzipFile(fileobj=raw)) if path.suffix.lower() == ".gz" else raw
        with io.TextIOWrapper(stream, ENCODING, "surrogateescape", newline="") as text:
            header: Sequence[str] | None = None
            records: Iterator[_Record]
            if piece.format == "csv":
                header, records = _csv(text, path, job.delimiter or ("\t" if ".tsv" in path.name.lower() else ","))
            elif piece.format == "jsonl":
                records = (_json_line(line, number) for number, line in enumerate(text, 1) if line.strip())
            else:
                records = ((record, None) for record in read_records(stream))
            reported = 0
            for batch in _batches(_numbered(piece, records), job.batch_size):
                before, reported = reported, raw.tell()
                yield Chunk(batch, header, reported - before)


def _numbered(piece: Piece, records: Iterable[_Record]) -> Iterator[Row]:
    place = piece.place(piece.files[0])
    return (Row({**place, "row": number}, *record) for number, record in enumerate(records, piece.rows_before + 1))


def _batches(rows: Iterator[Row], size: int) -> Iterator[list[Row]]:
    while batch := list(islice(rows, size)):
        yield batch


def _json_line(line: str, number: int) -> _Record:
    if _UNDECODED.search(line):
        return {}, f"Line {number} {_NOT_UTF8}"
    try:
        value = parse_json(line.strip(), f"Line {number}")
    except InvalidArgument as error:
        return {}, f"{error} Write one whole object on each line."
    if not isinstance(value, dict):
        return {}, f'Line {number} is not a JSON object. Write each row as {{"column": value}}, on a line of its own.'
    return value, None


def _csv(text: Iterable[str], path: Path, delimiter: str) -> tuple[list[str], Iterator[_Record]]:
    csv.field_size_limit(2**31 - 1)  # a cell can hold a whole tensor
    lines = _csv_lines(csv.reader(text, delimiter=delimiter, strict=True, skipinitialspace=True), path)
    cells, problem = next(lines, ([], None))
    if problem:
        raise InvalidArgument(f"The header of {path} cannot be read. {problem}")
    header = [name.strip() for name in cells]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InvalidArgument(
            f"The header of {path} repeats {listing(repeated)}. Its first line must name the columns."
        )
    # A line of spaces is a row only where one empty cell can be.
    return header, (_csv_record(header, *line) for line in lines if line[0] != [""] or len(header) == 1)


def _csv_lines(reader: Any, path: Path) -> Iterator[tuple[list[str], str | None]]:
    while True:
        first = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if reader.line_num > first:
                raise InvalidArgument(f"A quote on line {first} of {path} swallows later rows. Close it.") from None
            yield [], f"Line {first} is not valid CSV: {error}."
        else:
            if cells:
                yield cells, f"Line {first} {_NOT_UTF8}" if _UNDECODED.search("".join(cells)) else None


def _csv_record(header: list[str], cells: list[str], problem: str | None) -> _Record:
    if problem:
        return {}, problem
    values = dict(zip(header, map(Cell, cells), strict=False))
    if len(cells) != len(header):
        return values, f"The row has {len(cells)} cells, and the header {len(header)}. Quote any that hold a delimiter."
    return values, None
