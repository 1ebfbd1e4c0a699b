"""HTTP/2's header compression (HPACK, RFC 7541).

The tables and the Huffman code are the `hpack` package's. Its decoder is not used, because it takes longer over one
call's headers than a small model takes to answer.
"""

import re
from collections import deque
from collections.abc import Iterable, Mapping
from functools import lru_cache

from hpack import HPACKDecodingError
from hpack.huffman_table import decode_huffman
from hpack.table import HeaderTable

from salver.wire.proto.fields import varint

MAX_HEADER_BYTES = 64 << 10
# Tells the peer that our blocks use no dynamic table, so that nothing it sets later needs an answer.
NO_DYNAMIC_TABLE = b"\x20"
_STATIC = HeaderTable.STATIC_TABLE
_TABLE_BYTES, _ENTRY_OVERHEAD = 4096, 32
_REMEMBERED_BYTES = 16 << 10  # of blocks and their headers, for each connection
_NAME = re.compile(rb"[!-9;-@\[-~]+")
_REQUIRED = (b":method", b":scheme", b":path")
_PSEUDO = {*_REQUIRED, b":authority"}
_OF_HTTP1 = {b"connection", b"proxy-connection", b"keep-alive", b"transfer-encoding", b"upgrade"}


class HeaderDecoder:
    """For one connection. Raises ValueError for a block that is malformed or over the limit."""

    def __init__(self) -> None:
        self._table: deque[tuple[bytes, bytes]] = deque()  # newest first
        self._size, self._capacity = 0, _TABLE_BYTES
        self._known: dict[bytes, dict[bytes, bytes]] = {}  # blocks seen since the table last changed
        self._known_bytes = 0

    def decode(self, block: bytes) -> dict[bytes, bytes]:
        """Of a repeated ordinary name, the last value counts. The caller must not change the result."""
        headers = self._known.get(block)
        if headers is None:
            headers = self._known[block] = {}  # a block that changes the table forgets itself too
            try:
                self._known_bytes += self._read(block, headers) + len(block) + _ENTRY_OVERHEAD
            except (IndexError, HPACKDecodingError):
                raise ValueError("malformed header block") from None
            if self._known_bytes > _REMEMBERED_BYTES:
                self._known.clear()
                self._known_bytes = 0
        return headers

    def _read(self, block: bytes, headers: dict[bytes, bytes]) -> int:
        """Gives the size of the headers, as HPACK counts it."""
        position, size = 0, 0
        while position < len(block):
            first = block[position]
            if first & 0x80:
                index, position = (first & 0x7F, position + 1) if first < 0xFF else _integer(block, position, 0x7F)
                name, value = self._entry(index)
            elif first & 0xE0 == 0x20:
                self._capacity, position = _integer(block, position, 0x1F)
                if self._capacity > _TABLE_BYTES or headers:
                    raise ValueError("a table size that is too large, or comes after a header")
                self._evict()
                continue
            else:
                index, position = _integer(block, position, 0x3F if first & 0x40 else 0x0F)
                name, position = (self._entry(index)[0], position) if index else _string(block, position)
                value, position = _string(block, position)
                if first & 0x40:
                    self._table.appendleft((name, value))
                    self._size += len(name) + len(value) + _ENTRY_OVERHEAD
                    self._evict()
            if name in headers and name in _PSEUDO:
                name = b":repeated"  # which no request may have
            headers[name] = value
            size += len(name) + len(value) + _ENTRY_OVERHEAD
            if size > MAX_HEADER_BYTES:
                raise ValueError(f"headers over the limit of {MAX_HEADER_BYTES} bytes")
        return size

    def _entry(self, index: int) -> tuple[bytes, bytes]:
        if index == 0:
            raise IndexError(index)
        return _STATIC[index - 1] if index <= len(_STATIC) else self._table[index - 1 - len(_STATIC)]

    def _evict(self) -> None:
        self._known.clear()
        while self._size > self._capacity:
            name, value = self._table.pop()
            self._size -= len(name) + len(value) + _ENTRY_OVERHEAD


def _integer(block: bytes, position: int, mask: int) -> tuple[int, int]:
    value = block[position] & mask
    if value < mask:
        return value, position + 1
    for offset in range(1, 6):
        value += (block[position + offset] & 0x7F) << 7 * (offset - 1)
        if block[position + offset] < 0x80:
            return value, position + offset + 1
    raise IndexError("an integer of more than 35 bits")


def _string(block: bytes, position: int) -> tuple[bytes, int]:
    length, start = _integer(block, position, 0x7F)
    if start + length > len(block):
        raise IndexError("a string that runs past its block")
    text = block[start : start + length]
    return decode_huffman(text) if block[position] & 0x80 else text, start + length


def is_request(headers: Mapping[bytes, bytes]) -> bool:
    """Whether they can open a stream (RFC 9113, sections 8.2 and 8.3)."""
    return _are_request_names(tuple(headers)) and bool(headers[b":path"]) and headers.get(b"te") in (None, b"trailers")


@lru_cache(maxsize=32)
def _are_request_names(names: tuple[bytes, ...]) -> bool:
    ordinary = names[len(_PSEUDO.intersection(names)) :]
    well_formed = all(map(_NAME.fullmatch, ordinary)) and _OF_HTTP1.isdisjoint(ordinary)
    return well_formed and all(name in names for name in _REQUIRED)


def encode_headers(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    """As literals, which leave both sides' tables alone. So a block can be made once and sent on any connection."""
    return b"".join(b"\0" + _literal(name) + _literal(value) for name, value in headers)


def _literal(text: bytes) -> bytes:
    return (bytes([len(text)]) if len(text) < 0x7F else b"\x7f" + varint(len(text) - 0x7F)) + text
