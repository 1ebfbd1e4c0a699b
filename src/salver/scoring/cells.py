"""A cell's text, as the value that its input takes."""

import ast
import math
import re
from contextlib import suppress
from typing import Any

from salver.errors import InvalidArgument, clip
from salver.model.files import exact_number, parse_json
from salver.savedmodel.specs import TensorSpec

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE | re.ASCII)
_INTEGER = re.compile(r"[-+]?\d{1,20}", re.ASCII)
_WORDS = {"true": True, "false": False, **dict.fromkeys(("", "na", "n/a", "#n/a", "null", "\\n"))}
_QUOTED = r"""b?(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_QUOTED_LIST = re.compile(rf"\[\s*+(?:{_QUOTED}\s*+,?\s*+)*+\]")  # as Python or NumPy prints one
_SHOWN_SHORTENED = 1e11  # from here on, a spreadsheet writes six digits and an exponent


def has_batch(spec: TensorSpec) -> bool:
    return spec.shape is None or spec.shape[:1] in ((-1,), (1,))


def row_size(spec: TensorSpec) -> int | None:
    row = (spec.shape or ())[1:] if has_batch(spec) else spec.shape or ()
    return None if -1 in row or spec.layout else math.prod(row)


def cell_value(cell: str, column: str, spec: TensorSpec) -> Any:
    """None for a number that is missing."""
    text = cell.strip()
    if spec.dtype == "string":
        is_list = text[:1] + text[-1:] == "[]" and (spec.shape is None or row_size(spec) != 1)
        return _strings(text, column) if is_list else str(cell)
    if _NUMBER.fullmatch(text):
        return int(text) if _INTEGER.fullmatch(text) else _whole(text, column) if "int" in spec.dtype else float(text)
    if text.startswith("["):
        return parse_json(text, f"Column '{clip(column)}'")
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    raise InvalidArgument(
        f"Column '{clip(column)}' has '{clip(text, 40)}', which is not a number such as 1234.5, nor a JSON list."
    )


def _whole(text: str, column: str) -> float:
    if isinstance(number := exact_number(text), float) and "e" in text.lower() and abs(number) >= _SHOWN_SHORTENED:
        raise InvalidArgument(
            f"Column '{clip(column)}' has {clip(text, 40)}, whose last digits are lost. Export that column as text."
        )
    return number


def _strings(text: str, column: str) -> Any:
    with suppress(InvalidArgument):
        if _holds_only_text(value := parse_json(text, "")):
            return value
    with suppress(SyntaxError, ValueError):
        if _QUOTED_LIST.fullmatch(text):
            return [*map(ast.literal_eval, re.findall(_QUOTED, text))]
    if re.search(r"""^\[\s*['"[]|,""", text):
        raise InvalidArgument(f"""Column '{clip(column)}' has '{clip(text, 40)}'. Write a list as ["a", "b"].""")
    return text  # such as "[deleted]"


def _holds_only_text(value: Any) -> bool:
    return all(map(_holds_only_text, value)) if isinstance(value, list) else isinstance(value, str | bytes)
