"""A protobuf request's number of fields, checked before it is parsed: two bytes can become a hundred times as many."""

import re
from functools import cache
from typing import cast

import numpy as np
from google.protobuf.descriptor import Descriptor

from salver.errors import InvalidArgument
from salver.wire.limits import MAX_FILLED_BYTES, OBJECT_BYTES, too_many
from salver.wire.proto.fields import DELIMITED, read_field
from salver.wire.proto.messages import Message

_MESSAGE_BYTES = 4096  # more than one takes, since each costs time too, and real requests have few
_MOST_GROWTH = 512  # of any request, as it is parsed
_RUN = 256
_INTEGER_BYTES = 8  # once parsed, where it may have been one


def check_fields(data: bytes, message_class: type[Message], max_filled_bytes: int = MAX_FILLED_BYTES) -> None:
    """A packed field of floats counts once, however many it holds. Packed integers have a count of their own."""
    if len(data) * _MOST_GROWTH <= max_filled_bytes:
        return
    try:
        _FieldCounter(data, max_filled_bytes).count(cast(Descriptor, message_class.DESCRIPTOR), 0, len(data))
    except (LookupError, RecursionError):
        raise InvalidArgument("The request does not parse as protobuf. Check the client's stubs.") from None


class _FieldCounter:
    def __init__(self, data: bytes, limit: int) -> None:
        self._data, self._limit = data, limit
        self._fields_left, self._messages_left = limit // OBJECT_BYTES, limit // _MESSAGE_BYTES
        self._integers_left = limit // _INTEGER_BYTES

    def count(self, descriptor: Descriptor, position: int, end: int) -> None:
        """Raises LookupError for a field that is cut short, or is a group, which no request has."""
        data, children, integers, seen = self._data, _children(descriptor), _packed_integers(descriptor), 0
        while position < end:
            tag_at, count = position, 1
            tag, start, position = read_field(data, position)
            if position > end:
                raise IndexError
            if tag in children:
                self._messages_left -= 1
                if self._messages_left < 0:
                    raise too_many("inputs, dims, tasks and other messages", self._limit, _MESSAGE_BYTES)
                self.count(children[tag], start, position)
            elif tag in integers:
                self._count_integers(start, position)
            elif (seen := seen + 1) >= _RUN:
                if run := _run_of_short_fields().match(data, tag_at, end):
                    position, count = run.end(), _RUN
                else:
                    seen = 0
            self._fields_left -= count
            if self._fields_left < 0:
                raise too_many("strings, examples and other fields", self._limit)

    def _count_integers(self, start: int, end: int) -> None:
        """A varint ends with its only byte that is under 128."""
        self._integers_left -= int(np.count_nonzero(np.frombuffer(self._data, np.uint8, end - start, start) < 128))
        if self._integers_left < 0:
            raise too_many("integers in typed fields", self._limit, _INTEGER_BYTES)


@cache
def _packed_integers(descriptor: Descriptor) -> set[int]:
    """The tags of repeated integers, when they are packed."""
    return {
        field.number << 3 | DELIMITED
        for field in descriptor.fields
        if field.is_repeated
        and field.type in (field.TYPE_INT32, field.TYPE_INT64, field.TYPE_UINT32, field.TYPE_UINT64)
    }


@cache
def _children(descriptor: Descriptor) -> dict[int, Descriptor]:
    """The fields that are messages, by their tags."""
    return {field.number << 3 | DELIMITED: field.message_type for field in descriptor.fields if field.message_type}


@cache
def _run_of_short_fields() -> re.Pattern[bytes]:
    """So many fields with one tag. Stepping over a million short strings in Python would cost more than their run."""
    tags = re.escape(bytes(range(DELIMITED, 128, 8)))
    payload = b"|".join(b"%b.{%d}" % (re.escape(bytes([size])), size) for size in range(128))
    return re.compile(rb"(?=([%b]))(?:\1(?:%b)){%d}+" % (tags, payload, _RUN), re.DOTALL)
