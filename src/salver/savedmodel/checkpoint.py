"""How long each file of a model's variables must be, according to `variables.index`.

The index is an uncompressed LevelDB table, from each tensor's name to a BundleEntryProto (tensor_bundle.proto).
"""

import struct
from collections.abc import Iterator

from salver.wire.proto.fields import VARINT, read_fields, read_varint

_FOOTER_BYTES = 48
_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_NUM_SHARDS = 1  # of the header, which is the table's first value
_SHARD_ID, _OFFSET, _SIZE = 3, 4, 5


def is_whole_index(index: bytes) -> bool:
    return len(index) >= _FOOTER_BYTES and index.endswith(_MAGIC)


def shard_sizes(index: bytes) -> dict[str, int]:
    """The least size of each data file, by name. Empty for a damaged index, which is TensorFlow's to report."""
    try:
        _, _, offset, size = _varints(index[-_FOOTER_BYTES:], 0, 4)[0]
        handles = [_varints(handle, 0, 2)[0] for handle in _values(index[offset : offset + size])]
        header, *entries = (_integers(value) for at, length in handles for value in _values(index[at : at + length]))
    except (LookupError, ValueError, struct.error):
        return {}
    sizes: dict[str, int] = {}
    for entry in entries:
        name = f"variables.data-{entry.get(_SHARD_ID, 0):05}-of-{header.get(_NUM_SHARDS, 0):05}"
        sizes[name] = max(sizes.get(name, 0), entry.get(_OFFSET, 0) + entry.get(_SIZE, 0))
    return sizes


def _varints(data: bytes, position: int, count: int) -> tuple[list[int], int]:
    values = []
    for _ in range(count):
        value, position = read_varint(data, position)
        values.append(value)
    return values, position


def _values(block: bytes) -> Iterator[bytes]:
    """A block is its entries, then a 32-bit offset for each of its restart points, then how many those are."""
    (restarts,) = struct.unpack("<I", block[-4:])
    position, end = 0, len(block) - 4 * (restarts + 1)
    while position < end:
        (_, key_length, value_length), position = _varints(block, position, 3)
        position += key_length + value_length
        yield block[position - value_length : position]


def _integers(message: bytes) -> dict[int, int]:
    """The varint fields of a protobuf message, by number."""
    fields = read_fields(message, 0, len(message))
    return {tag >> 3: read_varint(message, start)[0] for tag, start, _ in fields if tag & 7 == VARINT}
