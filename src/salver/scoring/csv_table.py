"""A CSV file as people save it. Its header is the line that has the names which the model needs."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import TextIO

from salver.errors import InvalidArgument, clip, listing
from salver.model.spelling import folded
from salver.scoring import decimals
from salver.scoring.columns import Columns
from salver.scoring.csv_lines import NOT_UTF8, UNDECODED, Dialect, Line, lines_of, split
from salver.scoring.job import Cell, CsvOptions, Record

_DELIMITERS, _NO_DELIMITER = ",;\t|", "\x1f"
_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel's first line
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_TITLE_LINES, _TITLE_CHARACTERS, _SURVEYED_ROWS = 30, 1 << 20, 100_000


class CsvTable:
    def __init__(
        self, path: Path, opener: Callable[[], AbstractContextManager[TextIO]], options: CsvOptions, columns: Columns,
        beside: Sequence[str], notes: Counter[str],
    ) -> None:  # fmt: skip
        """`beside` are the columns that come from the file's path."""
        self._path, self._opener, self._options, self._notes = path, opener, options, notes
        with opener() as text:
            start = _first_lines(text)
        declared = _DECLARED.fullmatch(start[0]) if start else None
        usual = "\t" if ".tsv" in path.name.lower() else ","
        delimiters = options.delimiter or (declared[1] if declared else usual + _DELIMITERS)
        self._skipped, delimiter, self.header = _header(start, delimiters, columns, bool(declared))
        if titles := sum(bool(line.strip(f"{_DELIMITERS} \r\n")) for line in start[bool(declared) : self._skipped - 1]):
            notes["Lines skipped above a header"] += titles
        self._check_header()
        self._dialect = Dialect(delimiter if len(self.header) > 1 else _NO_DELIMITER, len(self.header), options.quotes)
        numeric = columns.numeric([*dict.fromkeys([*self.header, *beside])]) if any(self.header) else ()
        self._numeric = [index for index, name in enumerate(self.header) if name in numeric]
        self._folded = [*map(folded, self.header)]

    def _check_header(self) -> None:
        if UNDECODED.search("".join(self.header)):
            raise InvalidArgument(f"The header of {self._path} {NOT_UTF8}")
        if repeated := [name for name, count in Counter(self.header).items() if name and count > 1]:
            raise InvalidArgument(f"The header of {self._path} repeats {listing(repeated)}. Give each column one name.")

    def records(self, text: TextIO) -> Iterator[Record]:
        for line, following in pairwise(chain(self._rows(text), [None])):
            assert line is not None
            if following is None and len(line.cells) > 1 and _TOTAL.fullmatch(next(filter(None, line.cells), "")):
                self._notes["Rows of totals skipped"] += 1
            else:
                self._notes["Rows that span several lines"] += line.spans
                yield self._record(line)

    def _rows(self, text: TextIO) -> Iterator[Line]:
        for line in self._lines(text):
            if self._is_header(line.cells):
                self._notes["Repeated headers skipped"] += 1
            # A line with nothing in it is a row only where one empty cell can be.
            elif line.problem or any(map(str.strip, line.cells)) or (line.cells and len(self.header) == 1):
                yield line

    def _lines(self, text: TextIO) -> Iterator[Line]:
        return lines_of(islice(text, self._skipped, None), self._dialect, self._path, self._skipped + 1)

    def _is_header(self, cells: list[str]) -> bool:
        if len(cells) != len(self.header) or not cells or len(cells[0]) > 2 * len(self.header[0]) + 4:
            return False
        names = (cell.removeprefix("\ufeff").strip('" ') for cell in cells)
        return [*names] == self.header if len(cells) == 1 else all(map(str.__eq__, map(folded, names), self._folded))

    def _record(self, line: Line) -> Record:
        cells, width = line.cells, len(self.header)
        if line.problem:
            return {}, line.problem
        if any(self.header[len(cells) :]) or any(map(str.strip, cells[width:])):
            problem = f"The row has {len(cells)} cells, and the header {width}. Quote any that hold a delimiter."
            return dict(zip(self.header, map(Cell, cells), strict=False)), problem
        cells += [""] * (width - len(cells))
        numbers = "\n".join([cells[index] for index in self._numeric])
        doubtful = decimals.DOUBTFUL.search(numbers) or ("." in numbers and self._options.decimal == ",")
        fault = self._make_plain(line) if doubtful else None
        return dict(zip(self.header, map(Cell, cells), strict=False)), fault

    def _make_plain(self, line: Line) -> str | None:
        """Rewrites its numbers as in 1234.5. Gives the problem with one that is written the other way."""
        for index in self._numeric:
            cell = line.cells[index]
            if not (marks := decimals.marks_for(cell)):
                continue
            if (mark := self._mark) is None and decimals.is_ambiguous(cell):
                if "," in cell or self._dialect.delimiter == ";":
                    raise InvalidArgument(
                        f"Line {line.number} of {self._path} has {clip(cell)}, and nothing shows whether that is "
                        "thousands or a fraction. Pass --decimal=, or --decimal=. for this file's decimal mark."
                    )
                mark = "."
            if (number := decimals.plain(cell, mark or marks[0])) is None:
                return f"Column '{clip(self.header[index])}' has '{clip(cell)}', and the decimal mark is '{mark}'."
            line.cells[index] = number
        return None

    @cached_property
    def _mark(self) -> str | None:
        """The one that the model's columns show, or else the others. None if they show neither, or both."""
        if self._options.decimal:
            return self._options.decimal
        own, others = set[str](), set[str]()
        with self._opener() as text:
            for line in islice(self._lines(text), _SURVEYED_ROWS):
                own |= decimals.marks_shown_by(line.cells[index] for index in self._numeric if index < len(line.cells))
                others |= set() if own else decimals.marks_shown_by(line.cells)
                if "." in own and self._dialect.delimiter == ",":
                    return "."
        # Beside commas, "1,2" in another column is more likely a list than a number.
        shown = own or (others if self._dialect.delimiter != "," else others - {","})
        return shown.pop() if len(shown) == 1 else None


def _first_lines(text: TextIO) -> list[str]:
    lines, size = list[str](), 0
    while len(lines) < _TITLE_LINES and size < _TITLE_CHARACTERS and (line := text.readline()):
        lines.append(line)
        size += len(line)
    return lines


def _header(start: list[str], delimiters: str, columns: Columns, skips_one: bool) -> tuple[int, str, list[str]]:
    """The lines up to its end, its delimiter and its names. Of rows that fit alike, the first and the widest wins."""
    candidates = [*chain.from_iterable(_candidates(start, each, skips_one) for each in dict.fromkeys(delimiters))]
    return max(
        candidates, default=(0, delimiters[0], []),
        key=lambda row: (found := columns.recognized(row[2]), -row[0], 0 if found else len(row[2])),
    )  # fmt: skip


def _candidates(start: list[str], delimiter: str, skips_one: bool) -> Iterator[tuple[int, str, list[str]]]:
    lines = iter(enumerate(start[skips_one:], 1 + skips_one))
    last = 0

    def counted() -> Iterator[str]:
        nonlocal last
        for last, line in lines:  # noqa: B007
            yield line

    with suppress(csv.Error):
        for cells in split(counted(), delimiter):
            if any(names := [cell.strip() for cell in cells]):
                yield last, delimiter, names
