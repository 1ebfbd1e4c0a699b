"""The checks that come before parsing are exact, and what is done in pieces to save memory gives the same bytes."""

import gzip
import json
import zlib
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from salver.errors import InvalidArgument, TooLarge
from salver.wire.compression import inflate
from salver.wire.dtypes import BY_NAME, string_array
from salver.wire.json import limits as json_limits
from salver.wire.json.examples import ExamplesBody
from salver.wire.json.fast import read_predict_body
from salver.wire.json.predict import Expected, PlainPredictBody
from salver.wire.limits import MAX_JSON_DEPTH, OBJECT_BYTES
from salver.wire.proto.examples import check_example_lengths, serialize_example
from salver.wire.proto.fields import field, joined, varint
from salver.wire.proto.limits import check_fields
from salver.wire.proto.messages import Example, ExamplesRequestView, TensorProto
from salver.wire.proto.tensors import from_proto, to_bytes

TEXTS = st.text('[]{}"\\a', max_size=6)
DOCUMENTS = st.recursive(
    TEXTS | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=10
)
ONE_INPUT = Expected({"x": BY_NAME["int32"]}, ["x"])


def depth_and_objects(value):
    if not isinstance(value, list | dict):
        return 0, isinstance(value, str)
    inner = [depth_and_objects(each) for each in ([*value, *value.values()] if isinstance(value, dict) else value)]
    return 1 + max((depth for depth, _ in inner), default=0), 1 + sum(objects for _, objects in inner)


@given(DOCUMENTS, st.integers(1, 9), st.sampled_from([b"", b'"', b"[" * 20]))
def test_depth_and_objects_are_counted_exactly_wherever_a_block_ends(value, block_bytes, trailing):
    body, (depth, objects) = json.dumps([value]).encode() + trailing, depth_and_objects([value])

    def check(most_depth, most_objects):
        with patch.multiple(json_limits, _BLOCK_BYTES=block_bytes, MAX_JSON_DEPTH=most_depth):
            json_limits.check_json(body, most_objects * OBJECT_BYTES)

    check(depth, objects)
    with pytest.raises(InvalidArgument, match="limit on depth"):
        check(depth - 1, objects)
    with pytest.raises(TooLarge, match="--max_filled_bytes"):
        check(depth, objects - 1)


@pytest.mark.parametrize("leaf", ["1", "NaN", "Inf"], ids=["by orjson", "by Python", "by Python twice"])
@pytest.mark.parametrize("brackets", [("[", "]"), ('{"k":', "}")])
@pytest.mark.parametrize(
    "read",
    [
        lambda body: read_predict_body(body).tensors(ONE_INPUT),
        lambda body: PlainPredictBody(body).tensors(ONE_INPUT),
        lambda body: ExamplesBody(body).examples(),
    ],
)
def test_every_reader_has_the_same_limit_on_depth(read, brackets, leaf):
    def body(depth):
        opening, closing = (bracket * (depth - 1) for bracket in brackets)
        return f'{{"inputs": [1], "examples": [{{}}], "other": {opening}{leaf}{closing}}}'.encode()

    assert len(read(body(MAX_JSON_DEPTH))) == 1
    with pytest.raises(InvalidArgument, match="limit on depth, which is 512"):
        read(body(MAX_JSON_DEPTH + 1))


@pytest.mark.parametrize("position", [1, 255, 256, 257, 999])
@pytest.mark.parametrize("key", ["instances", "inputs"])
def test_of_many_rows_the_first_at_fault_is_named(key, position):
    rows = [[1, 2]] * position + [[1, "first"]] + [[1, 2]] * 300 + [[1, "second"]]
    where = f"element: {position} .*" if key == "instances" else ""
    with pytest.raises(InvalidArgument, match=f'{where}"first"'):
        read_predict_body(json.dumps({key: rows}).encode()).tensors(ONE_INPUT)


@pytest.mark.parametrize("sizes", [[0], [5, 127], [0] * 300 + [200]])
def test_fields_are_counted_exactly_however_they_are_stepped_over(sizes):
    listed = b"".join(field(1, b"\x0a" * sizes[index % len(sizes)]) for index in range(1000))
    request, fields = field(2, field(1, listed)), 1002
    check_fields(request, ExamplesRequestView, fields * OBJECT_BYTES)
    with pytest.raises(TooLarge, match="over 1,001 strings"):
        check_fields(request, ExamplesRequestView, (fields - 1) * OBJECT_BYTES)


@given(st.lists(st.tuples(st.integers(0, 150_000), st.sampled_from([gzip.compress, zlib.compress])), max_size=3))
def test_members_inflate_up_to_the_limit_exactly(members):
    plain = [np.random.default_rng(size).bytes(size) for size, _ in members]
    packed = b"".join(compress(part, 0) for part, (_, compress) in zip(plain, members, strict=True))
    whole = b"".join(plain)
    assert inflate(packed, len(whole)) == whole
    if whole:
        with pytest.raises(TooLarge, match="--max_inflated_bytes"):
            inflate(packed, len(whole) - 1)
        with pytest.raises(InvalidArgument, match="cut short"):
            inflate(packed[:-1], len(whole))


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint32", "string"])
def test_a_tensor_written_in_pieces_is_what_protobuf_writes(dtype):
    numbers = np.arange(-70_000, 70_000)
    array = string_array([b"%d" % each for each in numbers]) if dtype == "string" else numbers.astype(dtype)
    proto = TensorProto.FromString(to_bytes(array))
    assert proto.SerializeToString() == to_bytes(array)
    np.testing.assert_array_equal(from_proto(proto), array, strict=True)


def test_many_pieces_are_joined_in_order():
    pieces = [b"%d," % number for number in range(40_000)]
    assert joined(pieces) == b"".join(pieces)


def overstating(kind, length, before=b""):
    return before + field(1, field(1, field(1, b"tag") + field(2, field(kind, b"\x0a" + varint(length) + b"abcd"))))


@pytest.mark.parametrize("length", [2**21, 2**31, 2**32 - 1, 2**64 - 1])
@pytest.mark.parametrize("kind", [1, 2], ids=["bytes", "floats"])
@pytest.mark.parametrize(
    "before",
    [
        b"",
        b"\x10\x01\x1d1234",
        b"\x12" + varint(2**31),
        field(1, field(1, field(1, b"unused") + field(2, b"\xff\xff"))),
    ],
    ids=["first", "after unknown fields", "after a negative length", "after a broken feature"],
)
def test_an_example_that_overstates_a_length_is_refused(before, kind, length):
    with pytest.raises(InvalidArgument, match="example input 1"):
        check_example_lengths(string_array([b"", overstating(kind, length, before)]))


def test_sound_examples_and_strings_that_are_no_examples_pass():
    look_alike = b"\x0a\xff\xff\xff\xff\x0f"
    example = serialize_example({"i": ("int64_list", [-1]), "b": ("bytes_list", [look_alike, bytes(3 << 20)])})
    noise = np.random.default_rng(0).bytes
    strings = [example, field(1, example), *(noise(300) + look_alike for _ in range(300))]
    assert check_example_lengths(string_array(strings)) is None


def test_a_features_name_is_always_utf_8():
    [example] = ExamplesBody(b'{"examples": [{"caf\xe9": 1}]}').examples()
    assert list(Example.FromString(example).features.feature) == ["caf\ufffd"]
