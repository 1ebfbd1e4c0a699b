"""TensorProtos, judged by TensorFlow's own C++ parser."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from salver.errors import InvalidArgument, TooLarge
from salver.wire.dtypes import BY_NAME, string_array
from salver.wire.proto.messages import TensorProto
from salver.wire.proto.tensors import from_proto, to_proto

NUMERIC = ["bool", "complex64", "complex128", "float16", "float32", "float64"]
NUMERIC += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
SHAPES = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
TENSORS = st.sampled_from(NUMERIC).flatmap(lambda dtype: arrays(dtype, SHAPES)) | st.lists(st.binary()).map(
    string_array
)


def parsed_by_tensorflow(proto):
    dtype = tf.as_dtype(proto.dtype)
    return np.asarray(tf.io.parse_tensor(proto.SerializeToString(), dtype).numpy(), dtype.as_numpy_dtype)


def shaped(*sizes):
    return {"dim": [{"size": size} for size in sizes]}


@given(TENSORS, st.booleans())
def test_a_tensor_survives_the_wire(array, content):
    proto = to_proto(array, content=content)
    np.testing.assert_array_equal(from_proto(proto), array, strict=True)
    np.testing.assert_array_equal(parsed_by_tensorflow(proto), array, strict=True)


@given(TENSORS, SHAPES)
def test_too_few_or_too_many_values_are_read_as_tensorflow_reads_them(array, shape):
    proto = to_proto(array)
    proto.tensor_shape.CopyFrom(TensorProto(tensor_shape=shaped(*shape)).tensor_shape)
    np.testing.assert_array_equal(from_proto(proto), parsed_by_tensorflow(proto), strict=True)


@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": 1, "tensor_shape": shaped(-1)},
        {"dtype": 1, "tensor_shape": shaped(-2, -2), "float_val": [1]},
        {"dtype": 1, "tensor_shape": shaped(*[1] * 300)},
        {"dtype": 1, "tensor_shape": {"unknown_rank": True}},
        {"dtype": 1, "tensor_shape": shaped(2), "tensor_content": b"1234"},
        {"dtype": 7, "tensor_shape": shaped(2), "tensor_content": b"\x05a"},
        {"dtype": 0},
        {"dtype": 20},
        {"dtype": 101},
    ],
)
def test_a_malformed_tensor_is_refused(fields):
    with pytest.raises(InvalidArgument, match="tensor parsing error"):
        from_proto(TensorProto(**fields))


@pytest.mark.parametrize("shape", [(10**9,), (2**40, 2**40, 0), (2**62, 2**62)])
def test_a_few_bytes_cannot_ask_for_a_huge_tensor(shape):
    with pytest.raises(TooLarge, match="limit"):
        from_proto(TensorProto(dtype=BY_NAME["float32"].number, tensor_shape=shaped(*shape), float_val=[1]))
