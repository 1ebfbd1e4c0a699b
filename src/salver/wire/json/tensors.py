"""One JSON value to one array. The dtype comes from the signature, and the shape from the JSON alone."""

from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from salver.errors import InvalidArgument, Unimplemented
from salver.wire.dtypes import FLOATS, STRING, Array, DType, string_array
from salver.wire.json.document import is_b64, quoted, string_bytes
from salver.wire.limits import MAX_RANK

_PYTHON_TYPES: dict[str, set[type]] = {"i": {int}, "u": {int}, "b": {bool}, "O": {str, dict}}
SEARCHED_AT_ONCE = 256  # items that are checked together, in the search for the first one at fault


def json_shape(value: Any) -> tuple[int, ...]:
    """Found by following first elements."""
    shape = []
    while type(value) is list:
        shape.append(len(value))
        value = value[0] if value else None
    if len(shape) > MAX_RANK:
        raise InvalidArgument(
            f"The lists are nested {len(shape)} deep, and the limit on a tensor's rank is {MAX_RANK}."
        )
    return tuple(shape)


def to_array(value: Any, dtype: DType) -> Array:
    if dtype is STRING and type(value) is list:
        with suppress(TypeError, UnicodeEncodeError):  # the commonest: a flat list of text
            return string_array([*map(str.encode, value)])
    shape = json_shape(value)
    elements = _sound_elements(value, shape, dtype)
    if elements is None:
        _raise_first_fault(value, shape, dtype)
    assert elements is not None
    if dtype is STRING:
        return string_array(list(map(string_bytes, elements)), shape)
    if dtype.numpy in FLOATS:
        return as_floats(elements, dtype).reshape(shape)
    return np.array(elements, dtype.numpy).reshape(shape)


def _sound_elements(value: Any, shape: tuple[int, ...], dtype: DType) -> list[Any] | None:
    """None if the lists are ragged, or an element is not of the dtype."""
    elements = _flattened(value, shape)
    if elements is None or not set(map(type, elements)) <= _python_types(dtype):
        return None
    if dtype is STRING and not all(is_b64(element) for element in elements if type(element) is dict):
        return None
    if elements and dtype.numpy.kind in "iu" and not fits(min(elements), max(elements), dtype):
        return None
    return elements


def as_floats(numbers: list[float], dtype: DType) -> Array:
    try:
        return narrowed(np.array(numbers, np.float64), dtype)
    except OverflowError:
        raise InvalidArgument("JSON Parse error: Number too big to be stored in double.") from None


@np.errstate(over="ignore", under="ignore")
def narrowed(doubles: Array, dtype: DType) -> Array:
    """Overflow gives infinity and underflow 0, as in TF Serving."""
    return doubles.astype(dtype.numpy, copy=False)


def fits(lowest: int, highest: int, dtype: DType) -> bool:
    limits = np.iinfo(dtype.numpy)
    return limits.min <= lowest and highest <= limits.max


def _python_types(dtype: DType) -> set[type]:
    return {int, float} if dtype.numpy in FLOATS else _PYTHON_TYPES.get(dtype.numpy.kind, set())


def _flattened(value: Any, shape: tuple[int, ...]) -> list[Any] | None:
    """None if the lists are ragged."""
    level = [value]
    for size in shape:
        if set(map(type, level)) != {list} or set(map(len, level)) != {size}:
            return None
        level = list(chain.from_iterable(level))
    return level


def _raise_first_fault(value: Any, shape: tuple[int, ...], dtype: DType, level: int = 0) -> None:
    ragged = "Every list at one level must have the same length; pad the short ones."
    if type(value) is not list:
        if level != len(shape):
            raise InvalidArgument(
                f"JSON Value: {quoted(value)} found at incorrect level: {level + 1} in the JSON DOM. "
                f"Expected a list of {shape[level]} there. {ragged}"
            )
        return _check_element(value, dtype)
    if level >= len(shape):
        raise InvalidArgument(f"Encountered list at unexpected level: {level}, where others have a value. {ragged}")
    if len(value) != shape[level]:
        raise InvalidArgument(
            f"Encountered list at unexpected size: {len(value)} at level: {level} expected size: {shape[level]}. "
            + ragged
        )
    for start in range(0, len(value), SEARCHED_AT_ONCE):
        items = value[start : start + SEARCHED_AT_ONCE]
        if _sound_elements(items, (len(items), *shape[level + 1 :]), dtype) is None:
            for item in items:
                _raise_first_fault(item, shape, dtype, level + 1)
    return None


def _check_element(value: Any, dtype: DType) -> None:
    allowed = _python_types(dtype)
    if not allowed:
        raise Unimplemented(f"Conversion of JSON Value: {quoted(value)} to type: {dtype.name}. Send it over gRPC.")
    if dtype is STRING and type(value) is dict and not is_b64(value):
        raise InvalidArgument(f'JSON Value: {quoted(value)} not formatted correctly for base64 data: {{"b64": "..."}}.')
    if type(value) not in allowed:
        hint = _hint(value, dtype)
    elif allowed == {int} and not fits(value, value, dtype):
        hint = f"It must be from {np.iinfo(dtype.numpy).min} to {np.iinfo(dtype.numpy).max}."
    else:
        return
    raise InvalidArgument(f"JSON Value: {quoted(value)} is not of expected type: {dtype.label}. {hint}")


def _hint(value: Any, dtype: DType) -> str:
    if dtype is STRING:
        return 'Send text in quotes, or bytes as {"b64": "..."}.'
    if dtype.numpy.kind == "b":
        return "Send true or false."
    if is_b64(value):
        return "This input takes numbers, not an encoded file: decode it first."
    if isinstance(value, float):
        return "Write an integer with no decimal point or exponent."
    return "Send a number, without quotes."
