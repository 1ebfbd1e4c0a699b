"""gRPC's frames and headers: a message is what the standard library inflates it to, and never over the limit."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote_to_bytes

from fuzz.harness import fuzz
from salver.errors import SalverError
from salver.transport.http2.grpc import PREFIX, escaped_message, frame, timeout_seconds, unframe

_LIMIT = 5000


def seeds() -> Iterator[bytes]:
    packed = gzip.compress(b"message" * 600, mtime=0)
    yield from (frame(b"message"), b"100m", packed, packed * 2, zlib.compress(b"message"))


def check(data: bytes) -> None:
    assert unframe(frame(data), b"", 0) == data
    assert (timeout_seconds(data) or 0) >= 0
    text = data.decode(errors="replace")
    assert unquote_to_bytes(escaped_message(text)).decode() == text
    with suppress(SalverError):
        assert len(unframe(data, data[-4:], _LIMIT)) <= max(_LIMIT, len(data))
    try:
        message = unframe(PREFIX.pack(1, len(data)) + data, b"gzip", _LIMIT)
    except SalverError:
        return
    assert len(message) <= _LIMIT
    assert message == _inflated(data)


def _inflated(data: bytes) -> bytes:
    message = b""
    while data:
        inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
        message, data = message + inflater.decompress(data), inflater.unused_data
        assert inflater.eof
    return message


if __name__ == "__main__":
    fuzz(check, seeds)
