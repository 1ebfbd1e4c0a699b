"""`tf.make_tensor_proto` and `tf.make_ndarray`, without TensorFlow."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from salver.errors import InvalidArgument, clip
from salver.model.casting import cast, is_message, natural_array
from salver.wire.dtypes import BY_NAME, BY_NUMBER, BY_NUMPY, STRING, Array, DType, shape_text
from salver.wire.proto.messages import TensorProto
from salver.wire.proto.tensors import from_proto, to_proto

# TensorFlow writes these in their typed fields, however many elements there are.
_NEVER_AS_CONTENT = {"string", "bool", "uint16", "complex64", "complex128", "int4", "uint4", "int2", "uint2"}


def make_tensor_proto(
    values: Any, dtype: Any = None, shape: Sequence[int] | None = None, verify_shape: bool = False
) -> TensorProto:
    """The TensorProto that TensorFlow's function of this name makes, byte for byte.

    `dtype` is a name, a NumPy or TensorFlow dtype, or a number of the DataType enum. Without one, Python's floats
    become float32, and its integers int32 where they fit. With too few values for `shape`, the last one repeats.
    """
    if is_message(values, "tensorflow.TensorProto"):
        given: TensorProto = values  # or of TensorFlow's class, which has the same fields
        return given
    try:
        array = _array(values, None if dtype is None else _dtype(dtype))
    except InvalidArgument as error:
        raise InvalidArgument(f"Cannot make a tensor: {error}") from None
    sizes = array.shape if shape is None else tuple(int(size) for size in shape)
    if min(sizes, default=0) < 0 or array.size > math.prod(sizes) or (verify_shape and sizes != array.shape):
        raise InvalidArgument(f"Values of shape {shape_text(array.shape)} do not fit the shape {shape_text(sizes)}.")
    kind, tensor_shape = BY_NUMPY[array.dtype], {"dim": [{"size": size} for size in sizes]}
    if array.size == math.prod(sizes) > 1 and kind.name not in _NEVER_AS_CONTENT:
        return TensorProto(dtype=kind.number, tensor_shape=tensor_shape, tensor_content=array.tobytes())
    proto = to_proto(array.ravel())
    proto.tensor_shape.CopyFrom(TensorProto(tensor_shape=tensor_shape).tensor_shape)
    return proto


def make_ndarray(tensor: TensorProto) -> Array:
    """A new array from a TensorProto, TensorFlow's or ours. Strings are `bytes` in an array of dtype `object`."""
    if not is_message(tensor, "tensorflow.TensorProto"):
        raise InvalidArgument(f"make_ndarray takes a TensorProto, not a {type(tensor).__name__}.")
    array = from_proto(tensor)
    return array if array.flags.writeable else array.copy()


def _dtype(given: Any) -> DType:
    key = getattr(given, "as_datatype_enum", given)
    found = BY_NUMBER.get(key) if isinstance(key, int) else BY_NAME.get(key) if isinstance(key, str) else None
    try:
        found = found or _dtype_of(np.dtype(key))
    except (TypeError, ValueError):
        raise InvalidArgument(f"{clip(repr(given))} is not a dtype.") from None
    return found


def _dtype_of(numpy: np.dtype[Any]) -> DType:
    found = STRING if numpy.kind in "OSUT" else BY_NUMPY.get(numpy if numpy.isnative else numpy.newbyteorder())
    if found is None:
        raise InvalidArgument(f"TensorFlow has no type for {numpy}.")
    return found


def _array(values: Any, dtype: DType | None) -> Array:
    array = natural_array(values)
    if not hasattr(values, "__array__"):
        return cast(values, dtype or _default_dtype(array))
    dtype = dtype or _dtype_of(array.dtype)
    if dtype is STRING or array.dtype.kind in "OSUT":
        return cast(array, dtype)
    return array.astype(dtype.numpy, copy=False)  # TensorFlow casts an array whatever that loses


def _default_dtype(array: Array) -> DType:
    if array.dtype == np.int64 and np.array_equal(array, array.astype(np.int32)):
        return BY_NAME["int32"]
    return BY_NAME["float32"] if array.dtype == np.float64 else _dtype_of(array.dtype)
