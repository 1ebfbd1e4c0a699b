"""A CSV file's lines, as cells. The `csv` module splits them, and this decides what a stray quote means."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from salver.errors import InvalidArgument

UNDECODED = re.compile("[\udc80-\udcff\0]")  # what other encodings leave behind
NOT_UTF8 = "is not UTF-8 text. Save the file as UTF-8."
_DIGITS = re.compile(r"[-+]?[\d.]+")


class Line(NamedTuple):
    number: int
    cells: list[str]
    problem: str | None = None
    spans: bool = False  # several lines of the file


class Dialect(NamedTuple):
    delimiter: str
    width: int  # of the header
    quotes: str | None = None  # "csv" or "none", if the user has said


def split(lines: Iterable[str], delimiter: str, quoted: bool = True, strict: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(2**31 - 1)  # a cell can hold a whole tensor
    return csv.reader(
        lines, delimiter=delimiter, strict=strict, skipinitialspace=True, quotechar='"' if quoted else None
    )


def lines_of(text: Iterable[str], dialect: Dialect, path: Path, first: int) -> Iterator[Line]:
    """`first` is the number of the first line. Raises where rows would be lost."""
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in text:
            taken.append(line)
            yield line

    reader = split(taking(), dialect.delimiter, dialect.quotes != "none", strict=True)
    while True:
        first, fault = first + len(taken), None
        taken.clear()
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error as error:
            cells, fault = [], f"Line {first} is not valid CSV: {error}."
        if fault is None and (len(taken) == 1 or dialect.quotes):
            yield _checked(Line(first, _trimmed(cells, "".join(taken), dialect), None, len(taken) > 1))
        else:
            yield from map(_checked, _with_a_quote(Line(first, cells, fault, len(taken) > 1), taken, dialect, path))


def _trimmed(cells: list[str], text: str, dialect: Dialect) -> list[str]:
    """The reader skips the spaces before a cell. Those after it are padding too, unless they are inside its quotes."""
    if f" {dialect.delimiter}" not in text and not text.rstrip("\r\n").endswith(" "):
        return cells
    return [cell if '"{}"'.format(cell.replace('"', '""')) in text else cell.rstrip(" ") for cell in cells]


def _with_a_quote(record: Line, taken: Sequence[str], dialect: Dialect, path: Path) -> list[Line]:
    """For a record that is malformed or has several lines. Many programs write tab-separated text with no quoting."""
    rows = enumerate(split(taken, dialect.delimiter, quoted=False), record.number)
    literal = [Line(number, cells) for number, cells in rows if cells]
    each_is_a_row = (
        dialect.width > 1 and not dialect.quotes and all(len(each.cells) == dialect.width for each in literal)
    )
    if each_is_a_row and dialect.delimiter == "\t":
        return literal
    if record.spans and (record.problem or (each_is_a_row and _look_alike(literal))):
        raise InvalidArgument(
            f"A quote on line {record.number} of {path} swallows later rows. Close it, or pass --quotes none if quotes "
            "are plain text in this file." + " If those lines are one cell, pass --quotes csv." * (not record.problem)
        )
    return [record]


def _look_alike(lines: Sequence[Line]) -> bool:
    """Two lines of one text may each hold a comma by chance."""
    columns = zip(*(line.cells for line in lines), strict=True)
    return len(lines) > 2 or any(all(map(_DIGITS.fullmatch, column)) for column in columns)


def _checked(line: Line) -> Line:
    return line._replace(problem=f"Line {line.number} {NOT_UTF8}") if UNDECODED.search("".join(line.cells)) else line
