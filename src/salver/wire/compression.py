"""Inflating a request, within a limit."""

import zlib

from salver.errors import InvalidArgument, TooLarge

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def inflate(data: bytes, limit: int) -> bytes:
    """A gzip file may be several members, one after another."""
    parts: list[bytes] = []
    room = limit + 1
    try:
        while data and len(parts) < 1000:
            inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            parts.append(inflater.decompress(data, room))
            room -= len(parts[-1])
            if room <= 0:
                raise TooLarge(
                    f"The request inflates to more than {limit:,} bytes, the limit (--max_inflated_bytes). "
                    "Send it uncompressed, or send less."
                )
            if not inflater.eof:
                raise zlib.error("it is cut short")
            data = inflater.unused_data
        if data:
            raise zlib.error("it has over 1,000 members")
    except zlib.error as error:
        raise InvalidArgument(f"The request is marked as compressed, but cannot be inflated: {error}.") from None
    return b"".join(parts)
