"""Predict requests of plain numbers, read by simdjson with no Python object for each number.

This path never decides that a request is wrong. At the first doubt it hands the body to the plain path, so the two
give the same results and the same errors.
"""

import math
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, cast

import numpy as np

from salver.wire.dtypes import FLOATS, Array, DType
from salver.wire.json_predict import Expected, PlainPredictBody
from salver.wire.json_tensors import fits, narrowed
from salver.wire.tensors import MAX_RANK

_HAS_SIMDJSON = find_spec("simdjson") is not None  # it has no wheel for the newest Pythons
if _HAS_SIMDJSON:
    import simdjson

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{},:"'))
_DOUBTS = (ValueError, TypeError, LookupError, RuntimeError, OverflowError)
_LAYOUTS = {
    (*before, form, *after): form
    for form in ("instances", "inputs")
    for before, after in (((), ()), (("signature_name",), ()), ((), ("signature_name",)))
}
_SMALL_TENSOR = 4096
_BLOCK_BYTES = 128 << 10


class FastPredictBody:
    def __init__(self, body: bytes) -> None:
        self._body = body
        self._document = cast(Any, simdjson.Parser().parse(body))
        _require(type(self._document) is simdjson.Object)
        self._keys = tuple(self._document.keys())
        self._form = _LAYOUTS[self._keys]
        self.in_rows = self._form == "instances"
        self.signature_name: str = self._document["signature_name"] if len(self._keys) == 2 else ""
        _require(type(self.signature_name) is str)

    def tensors(self, expected: Expected) -> dict[str, Array]:
        try:
            arrays, outline = self._read(self._document[self._form], expected)
            # simdjson flattens ragged lists without a word, so the brackets and commas must be those of the shapes.
            members = [outline if key == self._form else b'""' for key in self._keys]
            _require(_structure(self._body) == _object_outline(members))
        except _DOUBTS:
            return PlainPredictBody(self._body).tensors(expected)
        return arrays

    def _read(self, value: Any, expected: Expected) -> tuple[dict[str, Array], bytes]:
        if not self.in_rows and type(value) is simdjson.Object:
            return _named(value, expected)
        _require(type(value) is simdjson.Array)
        if self.in_rows and type(value[0]) is simdjson.Object:
            rows, outlines = zip(*(_named(row, expected) for row in value), strict=True)
            _require(all(row.keys() == rows[0].keys() for row in rows))
            arrays = {alias: np.stack([row[alias] for row in rows]) for alias in rows[0]}
            return arrays, b"[%b]" % b",".join(outlines)
        [(alias, dtype)] = expected.dtypes.items()
        array = _numbers(value, dtype)
        return {alias: array}, _outline(array.shape)


def read_predict_body(body: bytes) -> FastPredictBody | PlainPredictBody:
    try:
        _require(_HAS_SIMDJSON)
        return FastPredictBody(body)
    except _DOUBTS:
        return PlainPredictBody(body)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _named(members: Any, expected: Expected) -> tuple[dict[str, Array], bytes]:
    _require(type(members) is simdjson.Object and len(members) <= len(expected.dtypes))
    # A repeated key is read once, so the outline will not match.
    arrays = {alias: _numbers(members[alias], expected.dtypes[alias]) for alias in members}
    _require(bool(arrays) and all(alias in arrays for alias in expected.required))
    return arrays, _object_outline([_outline(array.shape) for array in arrays.values()])


def _numbers(value: Any, dtype: DType) -> Array:
    shape, first = [], value
    while type(first) is simdjson.Array:
        shape.append(len(first))
        first = first[0]
    _require(0 < len(shape) < MAX_RANK)
    if dtype.numpy in FLOATS:
        return narrowed(np.frombuffer(value.as_buffer(of_type="d"), np.float64), dtype).reshape(shape)
    _require(dtype.numpy.kind in "iu")
    integers = np.frombuffer(value.as_buffer(of_type="i"), np.int64)
    _require(fits(int(integers.min()), int(integers.max()), dtype))
    return integers.astype(dtype.numpy, copy=False).reshape(shape)


def _structure(body: bytes) -> bytes:
    """The body's brackets, braces, commas, colons and quotes."""
    if len(body) < _BLOCK_BYTES:
        return body.translate(None, _NOT_STRUCTURE)
    text, pieces = np.frombuffer(body, np.uint8), []
    for start in range(0, len(text), _BLOCK_BYTES):  # twice as fast on a large body, in blocks that fit the cache
        block = text[start : start + _BLOCK_BYTES]
        folded = block | 0x20  # a square bracket becomes a brace
        marks = (folded == ord("{")) | (folded == ord("}")) | (block == ord(",")) | (block == ord(":")) | (block == 34)
        pieces.append(block.take(marks.nonzero()[0]).tobytes())
    return b"".join(pieces)


def _object_outline(members: list[bytes]) -> bytes:
    return b'{"":%b}' % b',"":'.join(members)


def _outline(shape: tuple[int, ...]) -> bytes:
    return _remembered_outline(shape) if math.prod(shape) <= _SMALL_TENSOR else _list_outline(shape)


def _list_outline(shape: tuple[int, ...]) -> bytes:
    outline = b""
    for size in reversed(shape):
        outline = b"[%b%b]" % ((outline + b",") * (size - 1), outline)
    return outline


_remembered_outline = lru_cache(maxsize=256)(_list_outline)
