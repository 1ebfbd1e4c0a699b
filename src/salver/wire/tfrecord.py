"""TFRecord framing: a length, its checksum, the data, its checksum."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

from google_crc32c import value as crc32c

from salver.errors import DataLoss

_HEAD = struct.Struct("<Q4s")
_MAX_RECORD_BYTES = 2**31 - 1  # protobuf's own limit


def _checksum(data: bytes) -> bytes:
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame_record(data: bytes) -> bytes:
    length = struct.pack("<Q", len(data))
    return b"".join((length, _checksum(length), data, _checksum(data)))


def read_records(stream: BinaryIO) -> Iterator[bytes]:
    """Each record's data. Raises DataLoss at the first one that is damaged or cut short."""
    offset = 0
    while head := stream.read(_HEAD.size):
        if len(head) < _HEAD.size:
            raise DataLoss(f"truncated record at byte {offset}")
        length, length_checksum = _HEAD.unpack(head)
        if length_checksum != _checksum(head[:8]) or length > _MAX_RECORD_BYTES:
            raise DataLoss(f"corrupted record at byte {offset}")
        data = stream.read(length)
        if stream.read(4) != _checksum(data):
            raise DataLoss(f"{'truncated' if len(data) < length else 'corrupted'} record at byte {offset}")
        offset += _HEAD.size + length + 4
        yield data
