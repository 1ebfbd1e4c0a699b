"""TensorFlow is the judge of make_tensor_proto and make_ndarray."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import salver
from salver.errors import InvalidArgument
from salver.wire.dtypes import DTYPES, STRING, string_array

SHAPES = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)


def arrays_of(dtype):
    if dtype is STRING:
        return arrays(object, SHAPES, elements=st.binary(max_size=3))
    if dtype.numpy.type.__module__ == "numpy" and not dtype.numpy.names:
        return arrays(dtype.numpy, SHAPES)
    return arrays(np.int8, SHAPES, elements=st.integers(0, 1) | st.integers(1, 100)).map(
        lambda it: it.astype(dtype.numpy)
    )


def assert_same_proto(ours, theirs):
    assert ours.SerializeToString() == theirs.SerializeToString(), (ours, theirs)


def assert_same_array(ours, theirs):
    assert (ours.dtype, ours.shape, ours.flags.writeable) == (theirs.dtype, theirs.shape, True)
    assert ours.tolist() == theirs.tolist() if ours.dtype == object else ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.name)
@settings(max_examples=20)
@given(st.data())
def test_every_dtype_both_ways(dtype, data):
    array = data.draw(arrays_of(dtype))
    theirs = tf.make_tensor_proto(array)
    assert_same_proto(salver.make_tensor_proto(array), theirs)
    assert_same_array(salver.make_ndarray(theirs), tf.make_ndarray(theirs))
    assert_same_array(tf.make_ndarray(salver.make_tensor_proto(array)), tf.make_ndarray(theirs))


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (1.5, {}),
        ([[1, 2], [3, 4]], {}),
        ([2**40, 1], {}),
        ([1, 2.5], {}),
        ([True, False], {}),
        ([1j], {}),
        ([], {}),
        (["é", b"a\x00"], {}),
        (np.array(["a", "bc"]), {}),
        (np.float64(2), {}),
        (np.arange(4, dtype=">i4"), {}),
        (np.arange(6.0).reshape(2, 3).T, {}),
        ([1, 2], {"dtype": tf.float64}),
        ([1, 2], {"dtype": "uint8"}),
        ([1, 2], {"dtype": np.int64}),
        ([1, 2], {"dtype": 1}),
        (np.int8([1, 2]), {"dtype": tf.qint8}),
        ("a", {"dtype": tf.string, "shape": [1]}),
        (np.array([1.5, 2.5]), {"dtype": tf.int32}),
        (np.arange(4.0), {"shape": [1, 4]}),
        ([1.0, 2.0], {"shape": [2, 3]}),
        (7, {"shape": []}),
        ([], {"dtype": tf.int32, "shape": [0, 3]}),
        (tf.constant([1.0, 2.0]), {}),
    ],
)
def test_python_values_and_options(values, options):
    theirs = tf.make_tensor_proto(values, **options)
    ours = salver.make_tensor_proto(values, **options)
    assert_same_proto(ours, theirs)
    assert_same_array(salver.make_ndarray(ours), tf.make_ndarray(theirs))


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (None, {}),
        ([[1], [2, 3]], {}),
        ([1.5], {"dtype": "int32"}),
        ([1], {"dtype": "no such type"}),
        ([1, 2, 3], {"shape": [2]}),
        ([1, 2], {"shape": [1, 2], "verify_shape": True}),
    ],
)
def test_what_tensorflow_refuses_is_refused(values, options):
    with pytest.raises((TypeError, ValueError)):
        tf.make_tensor_proto(values, **options)
    with pytest.raises(InvalidArgument):
        salver.make_tensor_proto(values, **options)


def test_a_tensor_proto_passes_through_and_nothing_else_is_read():
    proto = tf.make_tensor_proto(string_array([b"a"]))
    assert salver.make_tensor_proto(proto) is proto
    with pytest.raises(InvalidArgument, match="not a list"):
        salver.make_ndarray([1])
