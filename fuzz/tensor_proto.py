"""TensorProtos: whatever Salver reads, TensorFlow's C++ parser reads as the same array."""

from collections.abc import Iterator

import numpy as np
from google.protobuf.message import DecodeError

from fuzz.harness import fuzz
from salver.engines.tensorflow.native import api, buffer_of, checked
from salver.engines.tensorflow.tensors import from_native, to_native
from salver.errors import SalverError
from salver.wire.dtypes import BY_NUMPY, DTYPES, FLOAT32, STRING, Array, DType, string_array
from salver.wire.proto.messages import TensorProto
from salver.wire.proto.tensors import from_proto, to_bytes

_LARGEST_COMPARED = 10_000


def seeds() -> Iterator[bytes]:
    for dtype in DTYPES:
        array = string_array([b"a", b"long" * 9], (1, 2)) if dtype is STRING else np.ones((1, 2), dtype.numpy)
        yield from (to_bytes(array), to_bytes(array, content=True))


def check(data: bytes) -> None:
    try:
        proto = TensorProto.FromString(data)
        ours = from_proto(proto)
    except (DecodeError, SalverError):
        return
    if ours.size > _LARGEST_COMPARED:
        return
    assert _exactly(from_proto(TensorProto.FromString(to_bytes(ours)))) == _exactly(ours)
    if ours.dtype == bool and max(proto.tensor_content, default=0) > 1:  # Salver reads it as true; TensorFlow refuses
        return
    proto.DiscardUnknownFields()  # our proto leaves out those of resources and variants
    assert _exactly(_read_by_tensorflow(proto.SerializeToString(), BY_NUMPY[ours.dtype])) == _exactly(ours)


def _read_by_tensorflow(serialized: bytes, dtype: DType) -> Array:
    tensor, _ = to_native(np.empty(0, np.float32), FLOAT32)
    try:
        with buffer_of(serialized) as buffer, checked() as status:
            api().TensorFromProto(buffer, tensor, status)
        return from_native(tensor, dtype)
    finally:
        api().DeleteTensor(tensor)


def _exactly(array: Array) -> object:
    return array.dtype, array.shape, repr(array.ravel().tolist())


if __name__ == "__main__":
    fuzz(check, seeds)
