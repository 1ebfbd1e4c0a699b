"""The Open Inference Protocol's tensors: its datatypes, and the raw form that gRPC and REST share."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from salver.errors import InvalidArgument, Unimplemented, clip
from salver.wire.dtypes import BY_NAME, BY_NUMPY, FLOATS, STRING, Array, DType, describe, shape_text, string_array
from salver.wire.limits import MAX_RANK, OBJECT_BYTES, Allowance
from salver.wire.proto.fields import joined

DTYPE_OF = {
    "BOOL": BY_NAME["bool"],
    **{f"{sign}INT{bits}": BY_NAME[f"{sign.lower()}int{bits}"] for sign in ("U", "") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": BY_NAME[f"float{bits}"] for bits in (16, 32, 64)},
    "BF16": BY_NAME["bfloat16"],
    "BYTES": STRING,
}
DATATYPE_OF = {dtype.name: datatype for datatype, dtype in DTYPE_OF.items()}
_LENGTH = struct.Struct("<I")  # before each element of a BYTES tensor


def dtype_for(datatype: Any) -> DType:
    if type(datatype) is not str or datatype not in DTYPE_OF:
        sent = f"'{clip(datatype)}' is not a datatype" if type(datatype) is str else "It has no datatype"
        raise InvalidArgument(f"{sent}. Give one of {', '.join(DTYPE_OF)}.")
    return DTYPE_OF[datatype]


def datatype_for(name: str, output: Array) -> str:
    datatype = DATATYPE_OF.get(BY_NUMPY[output.dtype].name)
    if datatype is None:
        raise Unimplemented(
            f"Output '{clip(name)}' is {describe(output)}, and this protocol has no such datatype. "
            "Name the other outputs in the request, or use TF Serving's gRPC API."
        )
    return datatype


def checked_shape(dims: Sequence[Any]) -> tuple[int, ...]:
    if len(dims) > MAX_RANK:
        raise InvalidArgument(f"Its shape has {len(dims):,} dims, and the limit on a tensor's rank is {MAX_RANK}.")
    shape = tuple(dims)
    for size in shape:
        if type(size) is not int or not 0 <= size < 2**63:
            raise InvalidArgument("Its shape must give the real size of every dim, as a whole number: not -1.")
    return shape


def shaped(values: Array, shape: tuple[int, ...], allowance: Allowance) -> Array:
    """Nothing is filled in, so a shape cannot ask for more memory than its values take."""
    count = math.prod(shape)
    if values.size != count:
        raise InvalidArgument(f"Shape {shape_text(shape)} takes {count:,} values, but {values.size:,} were sent.")
    if not count:  # ops still allocate and loop by the other dims
        size = math.prod(filter(None, shape)) * values.itemsize
        allowance.spend(size, f"Even with no values, shape {shape_text(shape)}", "Make its other dims smaller.")
    return values.reshape(shape)


def from_raw(raw: bytes | memoryview, dtype: DType, shape: tuple[int, ...], allowance: Allowance) -> Array:
    """The array may be a read-only view of `raw`."""
    count = math.prod(shape)
    if dtype is STRING:
        return shaped(_strings_in(bytes(raw), count, allowance), shape, allowance)
    if len(raw) != (needed := count * dtype.numpy.itemsize):
        raise InvalidArgument(
            f"{DATATYPE_OF[dtype.name]} of shape {shape_text(shape)} takes {needed:,} bytes, but {len(raw):,} were "
            "sent. Check its shape and datatype."
        )
    if dtype.numpy.kind == "b":  # C++ leaves a bool that is neither 0 nor 1 undefined
        return shaped(np.frombuffer(raw, np.uint8).astype(bool), shape, allowance)
    values = np.frombuffer(raw, dtype.numpy)
    return shaped(values if values.flags.aligned else values.copy(), shape, allowance)


def _strings_in(raw: bytes, count: int, allowance: Allowance) -> Array:
    most = min(count, len(raw) // _LENGTH.size)
    allowance.spend(most * OBJECT_BYTES, f"{most:,} strings", "Send fewer rows at once.")
    elements: list[bytes] = []
    end = 0
    while len(elements) < count and (start := end + _LENGTH.size) <= len(raw):
        end = start + _LENGTH.unpack_from(raw, end)[0]
        elements.append(raw[start:end])
    if len(elements) != count or end != len(raw):
        raise InvalidArgument(
            f"Its {len(raw):,} bytes do not hold exactly {count:,} BYTES elements. "
            "Put each element's length before it, as 4 bytes, little-endian."
        )
    return string_array(elements)


def to_raw(array: Array) -> bytes:
    if array.dtype.hasobject:
        return joined([_LENGTH.pack(len(element)) + element for element in array.ravel().tolist()])
    return array.tobytes()


def top_classes(name: str, output: Array, count: int) -> Array:
    """Triton's classification extension: `value:index` for the largest values of each row, or of a lone vector."""
    floats = output.dtype in FLOATS
    if not floats and output.dtype.kind not in "iu":
        raise InvalidArgument(f"Output '{clip(name)}' is {describe(output)}, and only numbers can be classified.")
    batch = output.shape[:1] if output.ndim > 1 else ()
    rows = output.reshape(math.prod(batch), math.prod(output.shape[len(batch) :]))
    if floats:
        with np.errstate(invalid="ignore"):  # a signalling NaN
            rows = rows.astype(np.float64)
    # `~` reverses the order of integers with no overflow. Ties go to the lower index, and NaN comes last.
    order = np.argsort(-rows if floats else ~rows, axis=1, kind="stable")[:, :count]
    pairs = zip(np.take_along_axis(rows, order, 1).ravel().tolist(), order.ravel().tolist(), strict=True)
    form = b"%f:%d" if floats else b"%d:%d"
    return string_array([form % pair for pair in pairs], (*batch, order.shape[1]))
