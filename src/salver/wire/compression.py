"""Inflating a request, within a limit."""

import zlib

from salver.errors import InvalidArgument, TooLarge

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_MAX_MEMBERS = 1000
_BYTES_AT_ONCE = 64 << 10  # zlib copies whatever it is given past the end of a member


def inflate(data: bytes, limit: int) -> bytes:
    """A gzip file may be several members, one after another."""
    parts: list[bytes] = []
    rest, room = memoryview(data), limit + 1
    try:
        for _ in range(_MAX_MEMBERS):
            if not rest:
                break
            inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            while not inflater.eof:
                if not rest:
                    raise zlib.error("it is cut short")
                given = rest[:_BYTES_AT_ONCE]
                parts.append(inflater.decompress(given, room))
                rest, room = rest[len(given) - len(inflater.unused_data) :], room - len(parts[-1])
                if room <= 0:
                    raise _too_large(limit)
        if rest:
            raise zlib.error(f"it has over {_MAX_MEMBERS:,} members")
        return b"".join(parts)
    except zlib.error as error:
        raise InvalidArgument(f"The request is marked as compressed, but cannot be inflated: {error}.") from None
    finally:
        parts.clear()  # or an error's traceback would keep them


def _too_large(limit: int) -> TooLarge:
    return TooLarge(
        f"The request inflates to more than {limit:,} bytes, the limit (--max_inflated_bytes). "
        "Send it uncompressed, or send less."
    )
