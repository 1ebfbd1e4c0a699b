"""The in-place reader of Predict replies gives what protobuf gives, on any bytes."""

import gc

import numpy as np
from google.protobuf.message import DecodeError
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from salver.errors import SalverError
from salver.wire.dtypes import DTYPES, STRING, string_array
from salver.wire.proto.fields import field
from salver.wire.proto.messages import ModelSpec
from salver.wire.proto.replies import read_by_protobuf, read_in_place, read_prediction
from salver.wire.proto.tensors import tensor_map, to_proto

SPEC = field(2, ModelSpec(name="m", version={"value": 7}).SerializeToString())
# Legal additions: an unpacked float, a second packed run, content, another dtype, another dim, and unknown fields.
KNOWN = [b"\x2d\0\0\x80\x3f", field(5, bytes(4)), field(4, bytes(4)), b"\x08\x02", field(2, field(2, b"\x08\x01"))]
UNKNOWN = [b"\xf8\x01\x05", field(99, b"?"), b"\xf9\x01" + bytes(8), b"\xfb\x01\xfc\x01"]
RARELY = st.sampled_from([b""] * 40 + KNOWN + UNKNOWN)


@st.composite
def tensors(draw):
    dtype = draw(st.sampled_from(DTYPES[:2]) | st.sampled_from(DTYPES))
    shape = draw(array_shapes(min_dims=0, min_side=0, max_side=3))
    count = int(np.prod(shape))
    if dtype is STRING:
        array = string_array(draw(st.lists(st.binary(max_size=3), min_size=count, max_size=count)), shape)
    elif dtype.name == "bool":
        array = draw(arrays(bool, shape))
    else:
        size = count * dtype.numpy.itemsize
        array = np.frombuffer(draw(st.binary(min_size=size, max_size=size)), dtype.numpy).reshape(shape)
    return draw(RARELY) + to_proto(array, content=draw(st.booleans())).SerializeToString() + draw(RARELY)


@st.composite
def replies(draw):
    pieces = [SPEC, draw(RARELY)]
    for alias in draw(st.lists(st.sampled_from(["a", "b", "é", ""]), max_size=3)):
        parts = [field(1, alias.encode()), field(2, draw(tensors())), draw(RARELY)]
        pieces.append(field(1, b"".join(draw(st.just(parts) | st.permutations(parts)))))
    return b"".join(draw(st.permutations(pieces)))


def outcome(read, reply):
    try:
        outputs, version = read(reply)
    except (DecodeError, SalverError):
        return "refused"
    assert all(array.flags.writeable for array in outputs.values())
    return version, {
        alias: (array.dtype, array.shape, array.tolist() if array.dtype == object else array.tobytes())
        for alias, array in outputs.items()
    }


@settings(max_examples=200)
@given(replies())
@example(field(1, field(1, b"a") + field(2, b"")) + b"".join(tensor_map(1, {"a": np.float32([1])})))  # the last wins
def test_any_encoding_reads_as_protobuf_reads_it(reply):
    assert outcome(read_in_place, reply) == outcome(read_by_protobuf, reply)


@settings(max_examples=200)
@given(replies(), st.data())
def test_so_does_a_damaged_one(reply, data):
    position = data.draw(st.integers(0, len(reply) - 1))
    damaged = reply[:position] + data.draw(st.binary(max_size=2)) + reply[position + 1 :] * data.draw(st.booleans())
    assert outcome(read_in_place, damaged) == outcome(read_by_protobuf, damaged)


def test_a_large_array_uses_the_reply_s_memory_and_keeps_it_alive():
    large, small = np.arange(100_000, dtype=np.float32), np.float32([1, 2])
    reply = b"".join([*tensor_map(1, {"large": large, "small": small}), SPEC])
    outputs, version = read_prediction(reply)
    assert np.shares_memory(outputs["large"], np.frombuffer(reply, np.uint8))
    assert not np.shares_memory(outputs["small"], np.frombuffer(reply, np.uint8))
    del reply
    gc.collect()
    outputs["large"] /= 2
    assert_array_equal(outputs["large"], large / 2, strict=True)
    assert version == 7
