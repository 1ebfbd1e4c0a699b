"""TensorFlow's data types, as one table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

# A string tensor is an array of dtype `object` whose elements are `bytes`.
Array: TypeAlias = npt.NDArray[Any]


@dataclass(frozen=True, slots=True, eq=False)
class DType:
    number: int  # in the DataType enum
    name: str  # as Python's TensorFlow spells it
    label: str  # as TF Serving's errors spell it
    numpy: np.dtype[Any]
    field: str  # of TensorProto


def _row(number: int, numpy: Any, field: str, label: str = "", name: str = "") -> DType:
    name = name or np.dtype(numpy).name
    return DType(number, name, label or name, np.dtype(numpy), field)


def _quantized(number: int, name: str, storage: Any) -> DType:
    return _row(number, [(name, storage)], "int_val", name=name)


FLOAT32 = _row(1, np.float32, "float_val", label="float")
INT64 = _row(9, np.int64, "int64_val")
STRING = _row(7, object, "string_val", name="string")

DTYPES = (
    FLOAT32,
    _row(2, np.float64, "double_val", label="double"),
    _row(3, np.int32, "int_val"),
    _row(4, np.uint8, "int_val"),
    _row(5, np.int16, "int_val"),
    _row(6, np.int8, "int_val"),
    STRING,
    _row(8, np.complex64, "scomplex_val"),
    INT64,
    _row(10, np.bool_, "bool_val"),
    _quantized(11, "qint8", np.int8),
    _quantized(12, "quint8", np.uint8),
    _quantized(13, "qint32", np.int32),
    _row(14, ml_dtypes.bfloat16, "half_val"),
    _quantized(15, "qint16", np.int16),
    _quantized(16, "quint16", np.uint16),
    _row(17, np.uint16, "int_val"),
    _row(18, np.complex128, "dcomplex_val"),
    _row(19, np.float16, "half_val", label="half"),
    _row(22, np.uint32, "uint32_val"),
    _row(23, np.uint64, "uint64_val"),
    _row(24, ml_dtypes.float8_e5m2, "float8_val"),
    _row(25, ml_dtypes.float8_e4m3fn, "float8_val"),
    _row(26, ml_dtypes.float8_e4m3fnuz, "float8_val"),
    _row(27, ml_dtypes.float8_e4m3b11fnuz, "float8_val"),
    _row(28, ml_dtypes.float8_e5m2fnuz, "float8_val"),
    _row(29, ml_dtypes.int4, "int_val"),
    _row(30, ml_dtypes.uint4, "int_val"),
    _row(31, ml_dtypes.int2, "int_val"),
    _row(32, ml_dtypes.uint2, "int_val"),
    _row(33, ml_dtypes.float4_e2m1fn, "float8_val"),
)

# Old graphs describe a variable's tensor by its type's number plus 100 (DT_FLOAT_REF).
_REFERENCE_OFFSET = 100
BY_NUMBER = {dtype.number + offset: dtype for dtype in DTYPES for offset in (0, _REFERENCE_OFFSET)}
BY_NAME = {dtype.name: dtype for dtype in DTYPES}
BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES}
FLOATS = frozenset(BY_NAME[name].numpy for name in ("float16", "bfloat16", "float32", "float64"))


def string_array(elements: Sequence[bytes], shape: Sequence[int] = (-1,)) -> Array:
    return np.fromiter(elements, object, len(elements)).reshape(shape)


def shape_text(shape: Sequence[int] | None) -> str:
    return "[any shape]" if shape is None else f"[{','.join(map(str, shape))}]"


def describe(array: Array) -> str:
    """An array's type and shape, never its values: `float32[1,784]`."""
    return BY_NUMPY[array.dtype].name + shape_text(array.shape)


def bytes_in(array: Array) -> int:
    """With the strings that it refers to."""
    return array.nbytes + (sum(map(len, array.ravel().tolist())) if array.dtype.hasobject else 0)
