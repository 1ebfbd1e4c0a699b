"""PredictRequests that differ from an earlier one only in their numbers, read without being parsed.

A client sends the same model name, input names, dtypes and shapes again and again. Once one such request has been
parsed, the next is recognised by the bytes around its numbers, and its arrays are taken from where they lie.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from salver.wire.dtypes import BY_NUMPY, Array
from salver.wire.proto.fields import read_varint

Meaning = TypeVar("Meaning")
_INPUTS, _KEY, _VALUE = 2, 1, 2
_DTYPE, _SHAPE, _TENSOR_CONTENT = 1, 2, 4
_PACKED_FIELDS = {"float_val": 5, "double_val": 6}  # on the wire these are the array's own bytes
_MAX_LENGTHS, _MAX_PER_LENGTH, _MAX_FIXED_BYTES = 256, 4, 4096


class _Hole(NamedTuple):
    offset: int
    alias: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class RequestTemplates(Generic[Meaning]):
    def __init__(self) -> None:
        self._by_length: dict[int, list[tuple[list[tuple[bytes, int]], list[_Hole], Meaning]]] = {}

    def match(self, data: bytes) -> tuple[Meaning, dict[str, Array]] | None:
        """What the rest of the earlier request meant, and this one's inputs. They are read-only."""
        for fixed, holes, meaning in self._by_length.get(len(data), ()):
            for piece, offset in fixed:
                if not data.startswith(piece, offset):
                    break
            else:
                return meaning, {alias: np.ndarray(shape, dtype, data, at) for at, alias, shape, dtype in holes}
        return None

    def learn(self, data: bytes, inputs: Mapping[str, Array], meaning: Meaning) -> None:
        """From a request that parsed to `inputs`. Unless each is one block of numbers, nothing is learnt."""
        blocks = sum(array.nbytes for array in inputs.values() if array.dtype.kind in "iuf")
        if not blocks or not 0 < len(data) - blocks <= _MAX_FIXED_BYTES:
            return
        try:
            entries = [(start, end) for number, start, end in _fields(data, 0, len(data)) if number == _INPUTS]
            holes = [_hole(data, start, end, inputs) for start, end in entries]
        except (ValueError, LookupError):
            return
        if len(holes) != len(inputs):
            return
        starts = [0, *(hole.offset + inputs[hole.alias].nbytes for hole in holes)]
        ends = [*(hole.offset for hole in holes), len(data)]
        fixed = [(data[start:end], start) for start, end in zip(starts, ends, strict=True) if start < end]
        if len(self._by_length) >= _MAX_LENGTHS:
            self._by_length.clear()
        known = self._by_length.get(len(data), [])
        self._by_length[len(data)] = [(fixed, holes, meaning), *known[: _MAX_PER_LENGTH - 1]]


def _hole(data: bytes, start: int, end: int, inputs: Mapping[str, Array]) -> _Hole:
    """Raises ValueError unless the entry is a name, then a tensor of a dtype, a shape and one whole block."""
    (key, *name), (value, *tensor) = _fields(data, start, end)
    (first, *_), (second, *_), (third, offset, block_end) = _fields(data, *tensor)
    alias = data[slice(*name)].decode()
    array = inputs[alias]
    holders = (_TENSOR_CONTENT, _PACKED_FIELDS.get(BY_NUMPY[array.dtype].field))
    plain = (key, value, first, second) == (_KEY, _VALUE, _DTYPE, _SHAPE) and array.dtype.kind in "iuf"
    if not plain or third not in holders or block_end - offset != array.nbytes or not array.size:
        raise ValueError
    return _Hole(offset, alias, array.shape, array.dtype)


def _fields(data: bytes, position: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Each field's number, and where its bytes start and end. A varint counts as having none."""
    while position < end:
        tag, position = read_varint(data, position)
        if tag & 7 not in (0, 2):
            raise ValueError
        value, start = read_varint(data, position)
        position = start + (value if tag & 7 else 0)
        yield tag >> 3, start, position
