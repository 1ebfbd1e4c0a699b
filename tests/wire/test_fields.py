"""The one reader of protobuf's fields finds what protobuf finds."""

import struct

import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from hypothesis import given
from hypothesis import strategies as st

from salver.wire.proto.fields import field, read_fields, read_varint, varint

NUMBERS = st.integers(1, 2**20)
FIELDS = st.one_of(
    st.builds(lambda number, value: varint(number << 3) + varint(value), NUMBERS, st.integers(0, 2**64 - 1)),
    st.builds(lambda number, value: varint(number << 3 | 1) + struct.pack("<Q", value), NUMBERS, NUMBERS),
    st.builds(lambda number, value: varint(number << 3 | 5) + struct.pack("<I", value), NUMBERS, NUMBERS),
    st.builds(lambda number, size: field(number, b"x" * size), NUMBERS, st.integers(0, 300)),
)


def value_of(tag, data):
    return data if tag & 7 == 2 else int.from_bytes(data, "little") if tag & 7 else read_varint(data, 0)[0]


@given(st.lists(FIELDS, min_size=1, max_size=5).map(b"".join))
def test_fields_are_those_that_protobuf_reads_and_one_cut_short_is_refused(data):
    found = [(tag >> 3, tag & 7, value_of(tag, data[start:end])) for tag, start, end in read_fields(data, 0, len(data))]
    assert found == [(each.field_number, each.wire_type, each.data) for each in UnknownFieldSet(Empty.FromString(data))]
    with pytest.raises(LookupError):
        list(read_fields(data, 0, len(data) - 1))
