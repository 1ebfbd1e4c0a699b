"""Protobuf's wire format, read and written by hand where a message object would cost too much time or memory."""

from collections.abc import Iterator

VARINT, DELIMITED = 0, 2  # wire types, which are a tag's last three bits
_ONE_BYTE = [bytes([value]) for value in range(128)]
_JOINED_AT_ONCE = 1 << 14
_FIXED_SIZES = {1: 8, 5: 4}  # of a field's value, by its wire type
_LONGEST_HEAD = 6  # a tag and a length. Protobuf refuses a length of more than five bytes


def varint(value: int) -> bytes:
    """`value` must not be negative: mask a signed one to 64 bits first."""
    if value < 128:
        return _ONE_BYTE[value]
    encoded = bytearray()
    while value >= 128:
        encoded.append(value & 127 | 128)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def read_varint(data: bytes | memoryview, position: int) -> tuple[int, int]:
    """The value at `position`, and the position after it. Raises IndexError where there is none."""
    value = 0
    for offset in range(10):
        byte = data[position + offset]
        value |= (byte & 127) << 7 * offset
        if byte < 128:
            return value, position + offset + 1
    raise IndexError("a varint of more than ten bytes")


def read_field(data: bytes, position: int) -> tuple[int, int, int]:
    """The tag at `position`, and where its value starts and claims to end, which may be past the end of `data`.

    Raises LookupError where there is no field, or a group, which none of our messages has.
    """
    tag, start = data[position], position + 1
    if tag > 127:
        tag, start = read_varint(data, position)
    if tag & 7 not in (VARINT, DELIMITED):
        return tag, start, start + _FIXED_SIZES[tag & 7]
    value, after = data[start], start + 1
    if value > 127:
        value, after = read_varint(data, start)
    return (tag, after, after + value) if tag & 7 else (tag, start, after)


def read_fields(data: bytes, position: int, end: int) -> Iterator[tuple[int, int, int]]:
    """`read_field` for each field of the message that lies there. Raises LookupError for one that is malformed."""
    while position < end:
        tag, start, stop = read_field(data, position)
        if stop > end or start - position > _LONGEST_HEAD:
            raise IndexError("a field with a false length")
        yield tag, start, stop
        position = stop


def field_head(number: int, length: int) -> bytes:
    return varint(number << 3 | DELIMITED) + varint(length)


def field(number: int, payload: bytes) -> bytes:
    return field_head(number, len(payload)) + payload


def packed_values(packed_field: bytes) -> bytes:
    """What follows the field's tag and length."""
    return packed_field[read_field(packed_field, 0)[1] :]


def joined(pieces: list[bytes]) -> bytes:
    """As `b"".join`, which by itself takes 80 bytes of scratch memory for each piece."""
    if len(pieces) <= _JOINED_AT_ONCE:
        return b"".join(pieces)
    return b"".join([b"".join(pieces[at : at + _JOINED_AT_ONCE]) for at in range(0, len(pieces), _JOINED_AT_ONCE)])
