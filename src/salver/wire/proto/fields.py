"""Protobuf's length-delimited fields, written by hand where a message object would cost a copy of every element."""

_ONE_BYTE = [bytes([value]) for value in range(128)]
_JOINED_AT_ONCE = 1 << 14
FIXED_SIZES = {1: 8, 5: 4}  # of a field's value, by its wire type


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


def field_head(number: int, length: int) -> bytes:
    return varint(number << 3 | 2) + varint(length)


def field(number: int, payload: bytes) -> bytes:
    return field_head(number, len(payload)) + payload


def packed_values(packed_field: bytes) -> bytes:
    """What follows the field's tag and length."""
    _, after_tag = read_varint(packed_field, 0)
    return packed_field[read_varint(packed_field, after_tag)[1] :]


def joined(pieces: list[bytes]) -> bytes:
    """As `b"".join`, which by itself takes 80 bytes of scratch memory for each piece."""
    if len(pieces) <= _JOINED_AT_ONCE:
        return b"".join(pieces)
    return b"".join([b"".join(pieces[at : at + _JOINED_AT_ONCE]) for at in range(0, len(pieces), _JOINED_AT_ONCE)])
