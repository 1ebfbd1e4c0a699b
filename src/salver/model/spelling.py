"""Names that people mean alike, and names that they have mistyped."""

import re
import unicodedata
from collections.abc import Collection
from difflib import get_close_matches

_SEPARATORS, _DIGITS = re.compile(r"[\s_.\ufeff-]+"), re.compile(r"\d+")


def folded(name: str) -> str:
    """The same for `Unit Count`, `unit_count` and `UnitCount`."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold()) or name


def meant(name: str, names: Collection[str]) -> str | None:
    """The one that it is a slip for. `pixel2` is no slip for `pixel1`."""
    numbers = _DIGITS.findall(name)
    candidates = {folded(each): each for each in names if _DIGITS.findall(each) == numbers}
    return next((candidates[each] for each in get_close_matches(folded(name), candidates, 1, 0.82)), None)
