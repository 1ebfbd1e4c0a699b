"""The bodies of REST replies."""

import base64
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate, chain, takewhile
from operator import mul
from typing import Any, TypeAlias

import numpy as np
import orjson
from google.protobuf import json_format

from salver.errors import InvalidArgument, TooLarge, clip, encodable
from salver.wire.dtypes import BY_NUMPY, FLOATS, Array, describe
from salver.wire.labels import row_templates
from salver.wire.limits import MAX_FILLED_BYTES, OBJECT_BYTES
from salver.wire.proto.messages import Message
from salver.wire.proto.pool import POOL
from salver.wire.uneven import Ragged

_Writer: TypeAlias = Callable[[Array], Any]
_NON_FINITE = {"nan": b"NaN", "inf": b"Infinity", "-inf": b"-Infinity"}
_WRITTEN_AS_THEY_ARE = frozenset(map(np.dtype, ("float32", "float64", "int32", "int64")))
_USE_COLUMNS = "Ask with 'inputs' in place of 'instances'."
_SURELY_HELD_VALUES = 1 << 16
# What orjson 3.13 was seen to reserve, which is far more than it writes. Its buffer doubles as it grows.
_PER_NUMBER, _PER_LIST, _PER_STRING, _PER_BYTE, _PER_BYTE_OF_THE_LONGEST = 64, 256, 256, 4, 16
_SURELY_HELD_BYTES = _SURELY_HELD_VALUES * _PER_NUMBER
_FEW_VALUES = 1 << 12  # to count their lists would only slow a small reply
_orjson_dumps = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)
_untouched = partial(np.empty, dtype=np.uint8)


def predict_reply(outputs: Mapping[str, Array], in_rows: bool) -> bytes:
    key = "predictions" if in_rows else "outputs"
    if len(outputs) == 1:  # the commonest reply, one tensor of finite numbers, needs none of the care below
        [array] = outputs.values()
        small = 0 < array.size * array.ndim < _SURELY_HELD_VALUES
        if small and array.dtype in _WRITTEN_AS_THEY_ARE and array.flags.c_contiguous:
            text = orjson.dumps({key: array}, option=orjson.OPT_SERIALIZE_NUMPY)
            if b"null" not in text:
                return text
    if in_rows:
        _check_rows(outputs)
    arrays = {alias: _writable(alias, array) for alias, array in outputs.items()}
    if len(arrays) == 1:
        [array] = arrays.values()
        return _dumps(lambda write: {key: write(array)}, outputs.values())
    if not in_rows or not arrays:
        return _dumps(lambda write: {key: {alias: write(array) for alias, array in arrays.items()}}, outputs.values())
    rows = range(len(next(iter(arrays.values()))))
    return _dumps(
        lambda write: {key: [{name: write(each[row, ...]) for name, each in arrays.items()} for row in rows]},
        outputs.values(),
        len(rows),
    )


def uneven_reply(outputs: Mapping[str, Array | Ragged], in_rows: bool) -> bytes:
    parts = {alias: each if isinstance(each, Ragged) else Ragged(each, ()) for alias, each in outputs.items()}
    if in_rows:
        _check_rows({alias: each.splits[0][1:] if each.splits else each.values for alias, each in parts.items()})
    parts = {alias: Ragged(_writable(alias, each.values), each.splits) for alias, each in parts.items()}

    def build(write: _Writer) -> Any:
        columns = {
            alias: [write(each.values[row, ...]) for row in range(len(each.values))]
            if in_rows and not each.splits else each.rows(write)
            for alias, each in parts.items()
        }  # fmt: skip
        if len(columns) == 1:
            return next(iter(columns.values()))
        return (
            [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
            if in_rows
            else columns
        )

    lists = sum(len(splits) for each in parts.values() for splits in each.splits)
    key = "predictions" if in_rows else "outputs"
    return _dumps(lambda write: {key: build(write)}, [each.values for each in parts.values()], 2 * lists)


def classify_reply(labels: Array, scores: Array) -> bytes:
    numbers = _dumps(lambda write: write(scores.ravel()), [scores])[1:-1].split(b",") if scores.size else []
    return b'{"results":[%b]}' % (b",".join(row_templates(labels, _pairs_template)) % tuple(numbers))


def _pairs_template(labels: Sequence[bytes]) -> bytes:
    return b"[%b]" % b",".join([b"[%b,%%b]" % orjson.dumps(_text(label)).replace(b"%", b"%%") for label in labels])


def regress_reply(values: Array) -> bytes:
    return _dumps(lambda write: {"results": write(np.ascontiguousarray(values))}, [values])


def error_reply(message: str) -> bytes:
    return orjson.dumps({"error": encodable(message)})


def message_as_json(message: Message) -> dict[str, Any]:
    """Protobuf's JSON, with the proto's own names and empty fields written out."""
    return json_format.MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True, descriptor_pool=POOL
    )


def _check_rows(outputs: Mapping[str, Array]) -> None:
    count = None
    for alias, array in outputs.items():
        if array.ndim == 0:
            raise InvalidArgument(
                f"Tensor name: {clip(alias)} has no shape information: it has no rows. {_USE_COLUMNS}"
            )
        if count not in (None, len(array)):
            raise InvalidArgument(
                f"Tensor name: {clip(alias)} has inconsistent batch size: {len(array)} expecting: {count}. "
                + _USE_COLUMNS
            )
        count = len(array)


def _writable(alias: str, array: Array) -> Array:
    """The array in a dtype that orjson writes, or of objects that it writes."""
    kind = array.dtype.kind
    if not array.size and math.prod(takewhile(bool, array.shape)) * OBJECT_BYTES > MAX_FILLED_BYTES:
        raise TooLarge(f"Output '{clip(alias)}' is {describe(array)}: too many empty lists. Ask for it over gRPC.")
    if kind == "O":
        elements = array.ravel().tolist()
        forms = {element: (b64_object if alias.endswith("_bytes") else _text)(element) for element in set(elements)}
        return np.array([forms[element] for element in elements], object).reshape(array.shape)
    if array.dtype in FLOATS and array.itemsize == 2:
        return array.astype(np.float32, order="C")
    if kind not in "iub" and array.dtype not in FLOATS:
        raise InvalidArgument(
            f"Failed to write JSON value for tensor type: DT_{BY_NUMPY[array.dtype].name.upper()}. "
            f"Output '{clip(alias)}' is {describe(array)}; ask for it over gRPC."
        )
    return np.asarray(array, order="C")


def b64_object(element: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(element).decode()}


def _text(element: bytes) -> str | dict[str, str]:
    try:
        return element.decode()
    except UnicodeDecodeError:  # TF Serving writes these raw, which is not JSON
        return b64_object(element)


def _dumps(build: Callable[[_Writer], Any], arrays: Collection[Array], rows: int = 0) -> bytes:
    """orjson writes NaN and infinity as null. Only if a null appears is the reply built again, with more care."""
    text = dumps_with_room(build(_as_it_is), arrays, rows)
    return dumps_with_room(build(_with_non_finite), arrays, rows) if b"null" in text else text


def _as_it_is(array: Array) -> Any:
    if array.dtype.kind == "O" or array.size == 0:
        return array.tolist()
    return array if array.ndim else array[()]


def _with_non_finite(array: Array) -> Any:
    if array.dtype.kind != "f":
        return _as_it_is(array)
    *pieces, last = dumps_with_room(_as_it_is(array), [array]).split(b"null")
    words = [_NON_FINITE[str(value)] for value in array[~np.isfinite(array)].tolist()]
    return orjson.Fragment(b"".join(piece + word for piece, word in zip(pieces, words, strict=True)) + last)


def dumps_with_room(value: Any, arrays: Iterable[Array], rows: int = 0) -> bytes:
    """Raises MemoryError where there is too little memory, since orjson crashes when an allocation fails.

    `value` holds the elements of `arrays`, and so many `rows` that are objects.
    """
    size = sum(map(_most_bytes, arrays), rows * _PER_LIST)
    if size <= _SURELY_HELD_BYTES:
        return _orjson_dumps(value)
    # No bytecode runs between the two steps, so no other Python thread can take the memory that the first has found.
    steps: list[Any] = list(chain(map(len, map(_untouched, [size])), map(_orjson_dumps, [value])))
    return bytes(steps[-1])


def _most_bytes(array: Array) -> int:
    size, few = array.size, 0 < array.size * array.ndim < _FEW_VALUES
    lists = 0 if few else sum(accumulate(array.shape[:-1], mul)) * _PER_LIST
    if not array.dtype.hasobject:
        return lists + size * _PER_NUMBER
    lengths = [0, *map(len, array.ravel().tolist())]
    return lists + size * _PER_STRING + sum(lengths) * _PER_BYTE + max(lengths) * _PER_BYTE_OF_THE_LONGEST
