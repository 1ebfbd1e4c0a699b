"""Predict requests of plain numbers, read by simdjson with no Python object for each number.

This path never decides that a request is wrong. At the first doubt it hands the body to the plain path, so the two
give the same results and the same errors. Only its lists of numbers, which take no memory here, are spared a limit.
"""

import math
import threading
from functools import lru_cache
from importlib.util import find_spec
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from salver.wire.dtypes import FLOATS, Array, DType
from salver.wire.json.predict import Expected, PlainPredictBody
from salver.wire.json.tensors import fits, narrowed
from salver.wire.limits import MAX_FILLED_BYTES, MAX_RANK, OBJECT_BYTES

DOUBTS = (ValueError, TypeError, LookupError, AttributeError, RuntimeError, OverflowError)
_LARGEST_KEPT_BYTES = 8 << 20  # a parser holds on to its memory: up to 15 times its largest document

HAS_SIMDJSON = find_spec("simdjson") is not None  # it has no wheel for the newest Pythons
if HAS_SIMDJSON:
    import simdjson

    _kept = simdjson.Parser()
# The parser counts as taken only once its result exists, and a garbage collection can switch threads just before that.
_parsing = threading.Lock()
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{},:"'))
_LAYOUTS = {
    (*before, form, *after): form
    for form in ("instances", "inputs")
    for before, after in (((), ()), (("signature_name",), ()), ((), ("signature_name",)))
}
_SMALL_TENSOR = 4096
_FEW_ROWS, _SHORT_ROW_BYTES = 16, 512
_LONGEST_COUNTED = 0xFFFFFF  # simdjson gives this as the length of any longer list


def parse_lazily(text: bytes) -> Any:
    """Lists and objects stay in the parser's memory, and are read through proxies. Raises one of `DOUBTS`."""
    if len(text) <= _LARGEST_KEPT_BYTES:
        try:
            with _parsing:
                return _kept.parse(text)
        except RuntimeError:  # it refuses while any proxy of its last document lives
            pass
    return simdjson.Parser().parse(text)


class FastPredictBody:
    __slots__ = ("_body", "_form", "_keys", "_limit", "_value", "in_rows", "signature_name")

    def __init__(self, body: bytes, max_filled_bytes: int = MAX_FILLED_BYTES) -> None:
        document, self._limit = parse_lazily(body), max_filled_bytes
        if len(document) > 2:
            raise ValueError
        keys = self._keys = tuple(document.keys())
        form = self._form = _LAYOUTS[keys]
        self._body, self._value, self.in_rows = body, document[form], form == "instances"
        self.signature_name: str = "" if len(keys) == 1 else document["signature_name"]
        if type(self.signature_name) is not str:
            raise TypeError

    def tensors(self, expected: Expected) -> dict[str, Array]:
        """simdjson flattens ragged lists without a word, so the brackets and commas must be those of the shapes."""
        body, value, self._value = self._body, self._value, None  # so that the parser is free once this returns
        try:
            if type(value) is simdjson.Array and not isinstance(value[0], simdjson.Object):
                [(alias, dtype)] = expected.dtypes.items()
                array = _numbers(value, dtype)
                # One row of numbers, the commonest request, only has to have no list after those that open it.
                if array.size == array.shape[-1] and body.count(b"[", 0, body.rfind(b"[")) == array.ndim - 1:
                    return {alias: array}
                arrays, outline = {alias: array}, _outline(array.shape, len(body))
            elif self.in_rows:
                arrays, outline = _named_rows(value, expected, len(body))
            else:
                arrays, outline = _named(value, expected, len(body))
            members = [outline if key == self._form else b'""' for key in self._keys]
            _require(body.translate(None, _NOT_STRUCTURE) == _object_outline(members))
        except DOUBTS:
            pass
        else:
            return arrays
        return PlainPredictBody(body, self._limit).tensors(expected)


def read_predict_body(body: bytes, max_filled_bytes: int = MAX_FILLED_BYTES) -> FastPredictBody | PlainPredictBody:
    try:
        most_quotes = 2 * max_filled_bytes // OBJECT_BYTES  # the plain path refuses more, and does so before it reads
        if HAS_SIMDJSON and (len(body) <= most_quotes or body.count(b'"') <= most_quotes):
            return FastPredictBody(body, max_filled_bytes)
    except DOUBTS:
        pass  # out here, the error no longer keeps simdjson's memory
    return PlainPredictBody(body, max_filled_bytes)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _named_rows(value: Any, expected: Expected, room: int) -> tuple[dict[str, Array], bytes]:
    _require(type(value) is simdjson.Array)
    room //= len(value) or 1
    _require(len(value) <= _FEW_ROWS or room >= _SHORT_ROW_BYTES)  # many short rows are quicker on the plain path
    rows, outlines = zip(*(_named(row, expected, room) for row in value), strict=True)
    _require(all(row.keys() == rows[0].keys() for row in rows))
    return {alias: np.stack([row[alias] for row in rows]) for alias in rows[0]}, b"[%b]" % b",".join(outlines)


def _named(members: Any, expected: Expected, room: int) -> tuple[dict[str, Array], bytes]:
    _require(type(members) is simdjson.Object and len(members) <= len(expected.dtypes))
    # A repeated key is read once, so the outline will not match.
    arrays = {alias: _numbers(members[alias], expected.dtypes[alias]) for alias in members}
    _require(bool(arrays) and all(alias in arrays for alias in expected.required))
    return arrays, _object_outline([_outline(array.shape, room) for array in arrays.values()])


def _numbers(value: Any, dtype: DType) -> Array:
    shape, first = [], value
    while type(first) is simdjson.Array:
        shape.append(size if (size := len(first)) < _LONGEST_COUNTED else -1)
        first = first[0]
    if not 0 < len(shape) < MAX_RANK:
        raise ValueError
    if dtype.numpy in FLOATS:
        return narrowed(np.frombuffer(value.as_buffer(of_type="d")), dtype).reshape(shape)
    _require(dtype.numpy.kind in "iu")
    integers = np.frombuffer(value.as_buffer(of_type="i"), np.int64)
    _require(fits(int(integers.min()), int(integers.max()), dtype))
    return integers.astype(dtype.numpy, copy=False).reshape(shape)


def _object_outline(members: list[bytes]) -> bytes:
    return b'{"":%b}' % b',"":'.join(members)


def _outline(shape: tuple[int, ...], room: int) -> bytes:
    """`room` is the most bytes that it can have, if it is right. One deep first element can imply far more."""
    if len(shape) > 4:
        _require(2 * sum(accumulate(shape[:-1], mul)) < room)
    return _remembered_outline(shape) if math.prod(shape) <= _SMALL_TENSOR else _list_outline(shape)


def _list_outline(shape: tuple[int, ...]) -> bytes:
    outline = b""
    for size in reversed(shape):
        outline = b"[%b%b]" % ((outline + b",") * (size - 1), outline)
    return outline


_remembered_outline = lru_cache(maxsize=256)(_list_outline)
