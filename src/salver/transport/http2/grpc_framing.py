"""gRPC over HTTP/2: message frames, and the headers that carry a timeout and a status."""

import re
import struct
from urllib.parse import quote

from salver.errors import InvalidArgument, Unimplemented, clip
from salver.wire.compression import inflate

PREFIX = struct.Struct(">BI")  # compressed or not, and the length
ENCODINGS = b"identity,gzip,deflate"
_TIMEOUT = re.compile(rb"(\d{1,12})([HMSmun])")
_SECONDS = {b"H": 3600.0, b"M": 60.0, b"S": 1.0, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")


def frame(message: bytes) -> bytes:
    return PREFIX.pack(0, len(message)) + message


def unframe(body: bytes, encoding: bytes, max_inflated_bytes: int) -> bytes:
    """The one message in `body`."""
    if len(body) < PREFIX.size or PREFIX.unpack_from(body)[1] != len(body) - PREFIX.size:
        raise InvalidArgument("The call must hold exactly one whole gRPC message.")
    if not body[0]:
        return body[PREFIX.size :]
    if encoding not in (b"gzip", b"deflate"):
        raise Unimplemented(f"Compression '{clip(encoding.decode('latin-1'))}' is not supported. Use gzip or none.")
    return inflate(body[PREFIX.size :], max_inflated_bytes)


def timeout_seconds(header: bytes) -> float | None:
    match = _TIMEOUT.fullmatch(header)
    return int(match[1]) * _SECONDS[match[2]] if match else None


def escaped_message(text: str) -> bytes:
    return quote(text, safe=_UNESCAPED).encode()
