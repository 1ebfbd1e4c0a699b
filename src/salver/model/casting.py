"""Values to arrays of a given dtype. A cast may round a float, and may lose nothing else."""

from numbers import Number
from typing import Any

import ml_dtypes
import numpy as np

from salver.errors import InvalidArgument, clip
from salver.wire.dtypes import BY_NUMPY, STRING, Array, DType, string_array
from salver.wire.proto.tensors import from_proto

_EXACT_IN_A_DOUBLE = 2**53


def is_message(value: Any, full_name: str) -> bool:
    """Whether `value` is this protobuf message, of TensorFlow's class or of ours."""
    return getattr(getattr(value, "DESCRIPTOR", None), "full_name", None) == full_name


def cast(value: Any, dtype: DType) -> Array:
    """The result may share memory with `value`."""
    if is_message(value, "tensorflow.TensorProto"):
        value = from_proto(value)
    if dtype is STRING:
        return _strings(value)
    array = natural_array(value)
    if array.dtype == dtype.numpy:
        return array
    if dtype.numpy.names:  # a quantized type is a record of one integer
        return cast(value, BY_NUMPY[dtype.numpy[0]]).view(dtype.numpy)
    # NumPy gives a list one type: text if it holds any, and doubles for integers that no one integer type can hold.
    coerced = array.dtype == object or not hasattr(value, "dtype")
    numbers = _numbers(natural_array(value, object) if array.dtype.kind in "SU" else array, dtype)
    if "float" in dtype.name or "complex" in dtype.name:
        return _rounded(numbers, dtype)
    if numbers.dtype.kind == "f" and coerced and array.dtype.kind != "c" and (abs(numbers) >= _EXACT_IN_A_DOUBLE).any():
        numbers = natural_array(value, object)
    return _whole(numbers, dtype)


def natural_array(value: Any, dtype: Any = None) -> Array:
    try:
        return np.asarray(value, dtype)
    except ValueError:
        raise _ragged() from None


def _ragged() -> InvalidArgument:
    return InvalidArgument("its rows differ in length. Pad them to one shape.")


def _strings(value: Any) -> Array:
    elements = natural_array(value, object)
    return string_array([_bytes(element) for element in elements.ravel()], elements.shape)


def _bytes(element: Any) -> bytes:
    if isinstance(element, bytes):
        return bytes(element)
    if isinstance(element, list | tuple | np.ndarray):
        raise _ragged()
    if not isinstance(element, str):
        raise InvalidArgument(f"it takes text or bytes, and {_quoted(element)} is neither.")
    try:
        return element.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise InvalidArgument(f"{_quoted(element)} is not valid Unicode. Pass bytes instead.") from None


def _numbers(array: Array, dtype: DType) -> Array:
    """`array` in one of NumPy's own numeric types, which every other can be cast from."""
    if array.dtype.names and array.dtype in BY_NUMPY:
        return array.view(array.dtype[0])
    if array.dtype.type.__module__ == ml_dtypes.__name__:
        return array.astype(np.float32)
    if array.dtype.kind == "c" and dtype.numpy.kind != "c":
        _refuse_any(array.imag != 0, array, dtype, "has an imaginary part")
        return array.real
    if array.dtype.kind in "biufc":
        return array
    elements = array.ravel().tolist() if array.dtype.kind in "OSUT" else list(array.ravel())
    for element in elements:
        if not isinstance(element, Number | np.bool_) or isinstance(element, np.timedelta64):
            raise InvalidArgument(f"it takes {dtype.name} values, and {_quoted(element)} is not a number.")
    try:
        return array.astype(np.complex128 if dtype.numpy.kind == "c" else np.float64)
    except (OverflowError, TypeError):
        raise InvalidArgument(f"it holds a number that does not fit in {dtype.name}.") from None


def _rounded(numbers: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        rounded = numbers.astype(dtype.numpy)
        finite = np.isfinite(rounded)
        if not finite.all():
            _refuse_any(np.isfinite(numbers) & ~finite, numbers, dtype, "is too large")
    return rounded


def _whole(numbers: Array, dtype: DType) -> Array:
    if numbers.dtype.kind in "fO":
        with np.errstate(invalid="ignore"):
            _refuse_any(numbers % 1 != 0, numbers, dtype, "is not a whole number")
    lowest, highest = _range(dtype)
    for extreme in (numbers.min(), numbers.max()) if numbers.size else ():
        if not lowest <= int(extreme) <= highest:
            raise InvalidArgument(
                f"it takes {dtype.name} values, from {lowest} to {highest}, and {extreme} is not one."
            )
    if numbers.dtype.kind in "fO":
        _refuse_any(_may_be_rounded(numbers), numbers, dtype, "is a float too large to have all its digits")
    return numbers.astype(dtype.numpy)


def _may_be_rounded(numbers: Array) -> Any:
    if numbers.dtype.kind == "f":
        return abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    floats = [isinstance(each, float) and abs(each) >= _EXACT_IN_A_DOUBLE for each in numbers.flat]
    return np.reshape(floats, numbers.shape)


def _range(dtype: DType) -> tuple[int, int]:
    if dtype.name == "bool":
        return 0, 1
    limits = ml_dtypes.iinfo(dtype.numpy)  # type: ignore[no-untyped-call]
    return int(limits.min), int(limits.max)


def _refuse_any(lost: Any, numbers: Array, dtype: DType, reason: str) -> None:
    if np.any(lost):
        raise InvalidArgument(f"it takes {dtype.name} values, and {numbers[np.asarray(lost, bool)][0]} {reason}.")


def _quoted(element: Any) -> str:
    if isinstance(element, str | bytes):
        return repr(element[:40])
    return clip(str(element), 40) if element is None or np.isscalar(element) else f"a {type(element).__name__}"
