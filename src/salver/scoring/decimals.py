"""Numbers with a decimal point or a decimal comma, and perhaps with their thousands grouped."""

import re
from collections.abc import Iterable

_SPACES = " \u00a0\u202f'\u2019"


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)"
    return re.compile(rf"\s*[-+\u2212]?(?=[{mark}]?\d){whole}(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?\s*", re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_CLEANERS = {
    mark: str.maketrans({mark: ".", "\u2212": "-", **dict.fromkeys(group + _SPACES)}) for mark, group in (".,", ",.")
}
# A cell that needs more than to be read as it stands, if the mark may be either.
DOUBTFUL = re.compile(rf"^[^[\n]*?(?:,|\u2212|\d[{_SPACES}]\d|(?<![\d.])[1-9]\d{{0,2}}\.\d{{3}}(?!\d))", re.MULTILINE)


def marks_for(cell: str) -> str:
    """The decimal marks under which it is a number. Both, for `1.234` and for `12`."""
    return "".join(mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(cell))


def is_ambiguous(cell: str) -> bool:
    return ("." in cell or "," in cell) and len(marks_for(cell)) == 2


def marks_shown_by(cells: Iterable[str]) -> set[str]:
    return {marks for cell in cells if ("." in cell or "," in cell) and len(marks := marks_for(cell)) == 1}


def plain(cell: str, mark: str) -> str | None:
    """As in 1234.5. None if it is no number under this mark."""
    return cell.translate(_CLEANERS[mark]) if _PATTERNS[mark].fullmatch(cell) else None
