"""Protobuf's length-delimited fields, written by hand where a message object would cost a copy of every element."""

_ONE_BYTE = [bytes([value]) for value in range(128)]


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
