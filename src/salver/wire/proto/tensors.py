"""Arrays to TensorProtos and back, by TensorFlow's rules."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from salver.errors import InvalidArgument
from salver.wire.dtypes import BY_NUMBER, BY_NUMPY, STRING, Array, DType, shape_text, string_array
from salver.wire.limits import MAX_FILLED_BYTES as MAX_FILLED_BYTES
from salver.wire.limits import MAX_RANK as MAX_RANK
from salver.wire.limits import OBJECT_BYTES, Allowance
from salver.wire.proto.fields import (
    DELIMITED,
    field,
    field_head,
    joined,
    packed_values,
    read_fields,
    read_varint,
    varint,
)
from salver.wire.proto.messages import TensorProto

Piece: TypeAlias = bytes | memoryview
_FIELD_NUMBERS = {descriptor.name: descriptor.number for descriptor in TensorProto.DESCRIPTOR.fields}
# On the wire these fields are the array's own bytes.
_BLOCK_FIELDS = frozenset({"float_val", "double_val", "scomplex_val", "dcomplex_val", "bool_val", "float8_val"})
_COMPLEX_PARTS = {"scomplex_val": np.float32, "dcomplex_val": np.float64}
_VALUES_AT_ONCE = 1 << 16  # as Python objects, while a large array is written
_LARGE_BYTES = 256 << 10
_ENTRY_TAGS = (0x0A, 0x12, 0x08, 0x12)  # of a map entry's key and value, and of that tensor's dtype and shape
_LONGEST_LAYOUT = 512  # bytes of a dtype and a shape, which are cached


class Block(NamedTuple):
    """A tensor of numbers whose elements lie in a serialized message just as they would in an array."""

    alias: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    start: int
    end: int


def from_proto(proto: TensorProto, allowance: Allowance | None = None) -> Array:
    """The array that a TensorProto holds. It may be read-only. The tensors of one request share an `allowance`."""
    dtype = BY_NUMBER.get(proto.dtype)
    if dtype is None or dtype.number != proto.dtype:
        raise _unparsable(f"dtype {proto.dtype} is not a type that a tensor can be sent in")
    dims = proto.tensor_shape.dim
    if len(dims) > MAX_RANK:
        raise _unparsable(f"rank {len(dims)} is over the limit of {MAX_RANK}")
    shape = [dim.size for dim in dims]
    count = math.prod(shape)
    if count <= 0 or min(shape, default=0) < 0 or proto.tensor_shape.unknown_rank:
        return _empty(shape, proto.tensor_shape.unknown_rank, dtype, allowance)
    if content := proto.tensor_content:
        return _from_content(content, dtype, count, allowance).reshape(shape)
    values = _typed_values(proto, dtype)
    return (values if len(values) == count else _filled(values, count, dtype, allowance)).reshape(shape)


def _unparsable(reason: str) -> InvalidArgument:
    return InvalidArgument(f"tensor parsing error: {reason}")


def _empty(shape: list[int], unknown_rank: bool, dtype: DType, allowance: Allowance | None) -> Array:
    if unknown_rank or min(shape) < 0:
        raise _unparsable(f"shape {shape_text(None if unknown_rank else shape)} must give the real size of every dim")
    # Even with no elements, ops allocate and loop by the other dims.
    _spend_on_filling(math.prod(filter(None, shape)), dtype, dtype.numpy.itemsize, allowance)
    return np.empty(shape, dtype.numpy)


def _spend_on_filling(count: int, dtype: DType, bytes_each: int, allowance: Allowance | None) -> None:
    purpose = f"The shape asks for {count:,} {dtype.name} values, more than were sent. Filling it"
    (allowance or Allowance()).spend(count * bytes_each, purpose, "Check tensor_shape, or send every value.")


def _from_content(content: bytes, dtype: DType, count: int, allowance: Allowance | None) -> Array:
    if dtype is STRING:
        if allowance is not None and count <= len(content):
            allowance.spend(count * OBJECT_BYTES, f"{count:,} strings", "Send fewer rows at once.")
        return _strings_from_content(content, count)
    needed = count * dtype.numpy.itemsize
    if len(content) != needed:
        raise _unparsable(f"tensor_content has {len(content)} bytes, but {count} {dtype.name} values take {needed}")
    if dtype.field == "bool_val":  # C++ leaves a bool that is neither 0 nor 1 undefined
        return np.frombuffer(content, np.uint8).astype(bool)
    return np.frombuffer(content, dtype.numpy)


def _strings_from_content(content: bytes, count: int) -> Array:
    """Every element's length as a varint, then all their bytes."""
    mismatch = _unparsable(f"tensor_content does not hold {count} strings; send them in string_val")
    if count > len(content):
        raise mismatch
    lengths, position = [], 0
    try:
        for _ in range(count):
            length, position = read_varint(content, position)
            lengths.append(length)
    except IndexError:
        raise mismatch from None
    if position + sum(lengths) != len(content):
        raise mismatch
    return string_array([content[position : (position := position + length)] for length in lengths])


def _typed_values(proto: TensorProto, dtype: DType) -> Array:
    values = getattr(proto, dtype.field)
    match dtype.field:
        case "string_val":
            return string_array(values[:])
        case "float8_val":
            return np.frombuffer(values, dtype.numpy)
        case "half_val":
            return np.asarray(values, np.int32).astype(np.uint16).view(dtype.numpy)
        case "int_val":
            return np.asarray(values, np.int32).astype(dtype.numpy, copy=False)
        case "scomplex_val" | "dcomplex_val":
            return np.asarray(values, _COMPLEX_PARTS[dtype.field])[: len(values) & ~1].view(dtype.numpy)
    return np.asarray(values, dtype.numpy)


def _filled(values: Array, count: int, dtype: DType, allowance: Allowance | None) -> Array:
    """Surplus values are dropped. With too few the last one repeats, and with none the tensor is zeros."""
    if len(values) > count:
        return values[:count]
    if len(values) == 0:
        values = string_array([b""]) if dtype is STRING else np.zeros(1, dtype.numpy)
    # TensorFlow copies a repeated string.
    bytes_each = OBJECT_BYTES + len(values[-1]) if dtype is STRING else dtype.numpy.itemsize
    _spend_on_filling(count, dtype, bytes_each, allowance)
    filled = np.empty(count, dtype.numpy)
    filled[: len(values)] = values
    filled[len(values) :] = values[-1:]
    return filled


def find_block(data: bytes, start: int, end: int) -> Block | None:
    """For the `map<string, TensorProto>` entry that lies there, if it is a name, a dtype, a shape and every element."""
    try:
        (key_tag, key_start, key_end), (value_tag, tensor_start, _) = read_fields(data, start, end)
        (dtype_tag, _, _), (shape_tag, _, shape_end), (tag, block_start, _) = read_fields(data, tensor_start, end)
        alias = data[key_start:key_end].decode()
    except (LookupError, ValueError):
        return None
    if (key_tag, value_tag, dtype_tag, shape_tag) != _ENTRY_TAGS or shape_end - tensor_start > _LONGEST_LAYOUT:
        return None
    layout = _layout(data[tensor_start:shape_end], tag, end - block_start)
    return layout and Block(alias, *layout, block_start, end)


@lru_cache(maxsize=256)
def _layout(head: bytes, tag: int, length: int) -> tuple[tuple[int, ...], np.dtype[Any]] | None:
    """The shape and dtype that `head` gives, if a field of this tag and length is the whole of such an array."""
    tensor = TensorProto.FromString(head)
    dtype, shape = BY_NUMBER.get(tensor.dtype), tuple(dim.size for dim in tensor.tensor_shape.dim)
    if dtype is None or dtype.number != tensor.dtype or dtype.numpy.kind not in "iufc":
        return None
    if tensor.tensor_shape.unknown_rank or len(shape) > MAX_RANK or min(shape, default=1) < 1:
        return None
    tags = [_FIELD_NUMBERS[name] << 3 | DELIMITED for name in ("tensor_content", *_BLOCK_FIELDS & {dtype.field})]
    return (shape, dtype.numpy) if tag in tags and length == math.prod(shape) * dtype.numpy.itemsize else None


def to_proto(array: Array, *, content: bool = False) -> TensorProto:
    """A TensorProto with every element in its typed field or, on request, in `tensor_content`."""
    return TensorProto.FromString(to_bytes(array, content=content))


def to_bytes(array: Array, *, content: bool = False) -> bytes:
    """That TensorProto, serialized."""
    return b"".join(_serialized(array, content))


def tensor_map(number: int, arrays: Mapping[str, Array], *, content: bool = False) -> list[Piece]:
    """The pieces of a serialized `map<string, TensorProto>` field, for the caller to join once."""
    pieces: list[Piece] = []
    for alias, array in arrays.items():
        head, values = _serialized(array, content)
        pieces += (_entry_head(number, alias, len(head) + len(values)), head, values)
    return pieces


@lru_cache(maxsize=1024)
def _entry_head(number: int, alias: str, tensor_length: int) -> bytes:
    inside = field(1, alias.encode()) + field_head(2, tensor_length)
    return field_head(number, len(inside) + tensor_length) + inside


def _serialized(array: Array, content: bool) -> tuple[bytes, Piece]:
    dtype = BY_NUMPY[array.dtype]
    if content or dtype.field in _BLOCK_FIELDS:
        block = _string_content(array.ravel().tolist()) if dtype is STRING else _own_bytes(array)
        return _head(dtype, array.shape, "tensor_content" if content else dtype.field, len(block)), block
    flat = array.ravel()
    if len(flat) <= _VALUES_AT_ONCE:
        return _head(dtype, array.shape, dtype.field, 0), _typed_field(flat, dtype)
    parts = (_typed_field(flat[at : at + _VALUES_AT_ONCE], dtype) for at in range(0, len(flat), _VALUES_AT_ONCE))
    if dtype is STRING:
        return _head(dtype, array.shape, dtype.field, 0), b"".join(parts)
    block = b"".join(map(packed_values, parts))
    return _head(dtype, array.shape, dtype.field, len(block)), block


def _own_bytes(array: Array) -> Piece:
    """A large array is not copied, since its pieces are about to be."""
    return array.tobytes() if array.nbytes < _LARGE_BYTES else array.ravel().view(np.uint8).data


def _typed_field(flat: Array, dtype: DType) -> bytes:
    return TensorProto(**{dtype.field: _as_list(flat, dtype)}).SerializeToString()


@lru_cache(maxsize=1024)
def _head(dtype: DType, shape: tuple[int, ...], block_field: str, block_length: int) -> bytes:
    proto = TensorProto(dtype=dtype.number, tensor_shape={"dim": [{"size": size} for size in shape]})
    head = proto.SerializeToString()
    return head + field_head(_FIELD_NUMBERS[block_field], block_length) if block_length else head


def _string_content(elements: list[bytes]) -> bytes:
    return joined([*map(varint, map(len, elements)), *elements])


def _as_list(flat: Array, dtype: DType) -> Any:
    if dtype.field == "half_val":
        return flat.view(np.uint16).tolist()
    return (flat.astype(np.int32) if dtype.numpy.kind == "V" else flat).tolist()
