"""A PredictResponse's arrays, taken from its bytes where they lie.

Protobuf would copy a packed `float_val` into a message, and NumPy would copy it out again, although on the wire it is
the array's own memory. Whatever is not encoded in the usual way is left to protobuf.
"""

import math
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from salver.errors import SalverError
from salver.wire.dtypes import BY_NUMBER, Array
from salver.wire.limits import MAX_RANK
from salver.wire.proto.fields import field_head, read_varint
from salver.wire.proto.messages import Message, PredictResponse, TensorProto
from salver.wire.proto.tensors import from_proto

# Below this, protobuf's copies cost less than walking the fields in Python.
IN_PLACE_FROM = 128 << 10
_LONGEST_CACHED = 512  # bytes of a model spec, or of a dtype and shape

_OUTPUT_TAG = _KEY_TAG = 0x0A  # field 1, length-delimited
_MODEL_SPEC_TAG = _VALUE_TAG = _SHAPE_TAG = 0x12  # field 2, likewise
_DTYPE_TAG = 0x08  # field 1, a varint
_TENSOR_CONTENT = 4
_PACKED_FIELDS = {"float_val": 5, "double_val": 6, "scomplex_val": 9, "dcomplex_val": 12}


class Prediction(NamedTuple):
    outputs: dict[str, Array]  # writable
    version: int | None


class _Layout(NamedTuple):
    """How a tensor's elements must be encoded, to be used where they lie."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    block_heads: tuple[bytes, ...]  # the tag and length of each field that could hold them all
    length: int


class _Unusual(Exception):
    """An encoding that no server is known to write, or a broken one."""


def read_prediction(reply: bytes) -> Prediction:
    """Takes over `reply`, whose memory the arrays may go on using. Raises protobuf's DecodeError."""
    return read_in_place(reply) if len(reply) >= IN_PLACE_FROM else read_by_protobuf(reply)


def read_by_protobuf(reply: bytes) -> Prediction:
    response = PredictResponse.FromString(reply)
    return Prediction({alias: _copied(tensor) for alias, tensor in response.outputs.items()}, _version_in(response))


def read_in_place(reply: bytes) -> Prediction:
    outputs: dict[str, Array] = {}
    model_spec, position = b"", 0
    try:
        while position < len(reply):
            start, end = _payload(reply, position, len(reply))
            if reply[position] == _OUTPUT_TAG:
                _read_entry(reply, start, end, outputs)
            elif reply[position] == _MODEL_SPEC_TAG and not model_spec and end - start <= _LONGEST_CACHED:
                model_spec = reply[position:end]
            else:
                raise _Unusual
            position = end
    except (_Unusual, IndexError, UnicodeDecodeError, SalverError):
        return read_by_protobuf(reply)
    return Prediction(outputs, _version(model_spec))


def _payload(reply: bytes, tag_at: int, limit: int) -> tuple[int, int]:
    """Where the bytes of a length-delimited field with a one-byte tag start and end."""
    length, start = read_varint(reply, tag_at + 1)
    if start + length > limit or start - tag_at > 6:  # protobuf refuses a length of more than five bytes
        raise _Unusual
    return start, start + length


def _read_entry(reply: bytes, start: int, end: int, outputs: dict[str, Array]) -> None:
    key_start, key_end = _payload(reply, start, end)
    value_start, value_end = _payload(reply, key_end, end)
    alias = reply[key_start:key_end].decode()
    if reply[start] != _KEY_TAG or reply[key_end] != _VALUE_TAG or value_end != end or alias in outputs:
        raise _Unusual
    array = _view(reply, value_start, end)
    outputs[alias] = _copied(TensorProto.FromString(memoryview(reply)[value_start:end])) if array is None else array


def _view(reply: bytes, start: int, end: int) -> Array | None:
    """The array, if the tensor is a dtype, a shape, and then every element as it lies in memory."""
    if end - start < 4 or reply[start] != _DTYPE_TAG or reply[start + 1] > 127 or reply[start + 2] != _SHAPE_TAG:
        return None
    _, head_end = _payload(reply, start + 2, end)
    layout = _layout(reply[start:head_end]) if head_end - start <= _LONGEST_CACHED else None
    if layout is None or not 0 < end - layout.length - head_end <= 6:
        return None
    offset = end - layout.length
    if reply[head_end:offset] not in layout.block_heads:
        return None
    array: Array = np.ndarray(layout.shape, layout.dtype, _writable(reply), offset)
    return array if layout.length >= IN_PLACE_FROM else array.copy()  # a small array must not keep a large reply alive


@lru_cache(maxsize=256)
def _layout(head: bytes) -> _Layout | None:
    tensor = TensorProto.FromString(head)
    dtype, shape = BY_NUMBER.get(tensor.dtype), tuple(dim.size for dim in tensor.tensor_shape.dim)
    if dtype is None or dtype.number != tensor.dtype or dtype.numpy.kind not in "iufc":
        return None
    if tensor.tensor_shape.unknown_rank or len(shape) > MAX_RANK or min(shape, default=1) < 1:
        return None
    length = math.prod(shape) * dtype.numpy.itemsize
    numbers = (_TENSOR_CONTENT, _PACKED_FIELDS.get(dtype.field, _TENSOR_CONTENT))
    return _Layout(dtype.numpy, shape, tuple(field_head(number, length) for number in numbers), length)


def _writable(reply: bytes) -> Array:
    """Callers scale boxes and scores in place. Nobody else holds `reply`, so its memory is theirs to change."""
    interface = np.frombuffer(reply, np.uint8).__array_interface__
    interface["data"] = (interface["data"][0], False)
    return np.asarray(SimpleNamespace(owner=reply, __array_interface__=interface))


@lru_cache(maxsize=256)
def _version(model_spec_field: bytes) -> int | None:
    return _version_in(PredictResponse.FromString(model_spec_field))


def _version_in(response: Message) -> int | None:
    return response.model_spec.version.value if response.model_spec.HasField("version") else None


def _copied(tensor: Message) -> Array:
    array = from_proto(tensor)
    return array if array.flags.writeable else array.copy()
