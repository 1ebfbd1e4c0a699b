"""A PredictResponse's arrays, taken from its bytes where they lie.

Protobuf would copy a packed `float_val` into a message, and NumPy would copy it out again, although on the wire it is
the array's own memory. Whatever is not encoded in the usual way is left to protobuf.
"""

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from salver.wire.dtypes import BY_NUMBER, Array
from salver.wire.fields import read_varint
from salver.wire.messages import Message, PredictResponse, TensorProto
from salver.wire.tensors import MAX_RANK, from_proto

# Below this, protobuf's copies cost less than walking the fields in Python.
IN_PLACE_FROM = 128 << 10

_VARINT, _DELIMITED = 0, 2
_OUTPUTS, _KEY, _VALUE = 1, 1, 2
_HEAD_FIELDS = (1, 2, 3)  # a TensorProto's dtype, shape and version
_TENSOR_CONTENT = 4
_PACKED_FIELDS = {"float_val": 5, "double_val": 6, "scomplex_val": 9, "dcomplex_val": 12}


class Prediction(NamedTuple):
    outputs: dict[str, Array]  # writable
    model_spec: Message


class _Field(NamedTuple):
    number: int
    delimited: bool
    tag_at: int
    start: int
    end: int


class _Unusual(Exception):
    """An encoding that no server is known to write, or a broken one."""


def read_prediction(reply: bytes) -> Prediction:
    """Takes over `reply`, whose memory the arrays may go on using. Raises protobuf's DecodeError."""
    return read_in_place(reply) if len(reply) >= IN_PLACE_FROM else read_by_protobuf(reply)


def read_by_protobuf(reply: bytes) -> Prediction:
    response = PredictResponse.FromString(reply)
    return Prediction({alias: _copied(tensor) for alias, tensor in response.outputs.items()}, response.model_spec)


def read_in_place(reply: bytes) -> Prediction:
    try:
        fields = list(_fields(reply, 0, len(reply)))
        entries = [_entry(reply, field) for field in fields if field.number == _OUTPUTS]
        if len(dict(entries)) < len(entries):
            raise _Unusual
        outputs = {alias: _array(reply, tensor) for alias, tensor in entries}
    except (_Unusual, IndexError, UnicodeDecodeError):
        return read_by_protobuf(reply)
    rest = b"".join(reply[field.tag_at : field.end] for field in fields if field.number != _OUTPUTS)
    return Prediction(outputs, PredictResponse.FromString(rest).model_spec)


def _fields(data: bytes, position: int, end: int) -> Iterator[_Field]:
    while position < end:
        tag, start = read_varint(data, position)
        value, after = read_varint(data, start)
        if tag & 7 == _DELIMITED:
            start, after = after, after + value
        elif tag & 7 != _VARINT:
            raise _Unusual
        if after > end:
            raise _Unusual
        yield _Field(tag >> 3, tag & 7 == _DELIMITED, position, start, after)
        position = after


def _entry(reply: bytes, entry: _Field) -> tuple[str, _Field]:
    fields = list(_fields(reply, entry.start, entry.end)) if entry.delimited else []
    if [(field.number, field.delimited) for field in fields] != [(_KEY, True), (_VALUE, True)]:
        raise _Unusual
    key, value = fields
    return reply[key.start : key.end].decode(), value


def _array(reply: bytes, tensor: _Field) -> Array:
    fields = _fields(reply, tensor.start, tensor.end)
    block = next((field for field in fields if field.number not in _HEAD_FIELDS), None)
    if block and block.delimited and block.end == tensor.end:
        array = _view(reply, TensorProto.FromString(reply[tensor.start : block.tag_at]), block)
        if array is not None:
            return array
    return _copied(TensorProto.FromString(memoryview(reply)[tensor.start : tensor.end]))


def _view(reply: bytes, head: Message, block: _Field) -> Array | None:
    """The array, if `block` is every one of its elements as they lie in memory."""
    dtype = BY_NUMBER.get(head.dtype)
    if dtype is None or dtype.number != head.dtype or dtype.numpy.kind not in "iufc":
        return None
    if block.number not in (_TENSOR_CONTENT, _PACKED_FIELDS.get(dtype.field)):
        return None
    shape = [dim.size for dim in head.tensor_shape.dim]
    if head.tensor_shape.unknown_rank or len(shape) > MAX_RANK or min(shape, default=1) < 1:
        return None
    if block.end - block.start != math.prod(shape) * dtype.numpy.itemsize:
        return None
    array = _writable(reply)[block.start : block.end].view(dtype.numpy).reshape(shape)
    return array if array.nbytes >= IN_PLACE_FROM else array.copy()  # a small array must not keep a large reply alive


def _writable(reply: bytes) -> Array:
    """Callers scale boxes and scores in place. Nobody else holds `reply`, so its memory is theirs to change."""
    interface = dict(np.frombuffer(reply, np.uint8).__array_interface__)
    interface["data"] = (interface["data"][0], False)
    return np.asarray(SimpleNamespace(owner=reply, __array_interface__=interface))


def _copied(tensor: Message) -> Array:
    array = from_proto(tensor)
    return array if array.flags.writeable else array.copy()
