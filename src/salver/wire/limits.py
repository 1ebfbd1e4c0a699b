"""The limits on what a request holds.

A few bytes can stand for a great deal of memory: a short typed field is repeated to fill its shape, a context is
repeated for each example, and an empty list or string becomes an object. `--max_filled_bytes` bounds all of those.
"""

from collections.abc import Iterable
from typing import NamedTuple

from salver.errors import TooLarge
from salver.wire.dtypes import Array

MAX_RANK = 32
MAX_JSON_DEPTH = 512  # Python's own reader recurses, and must get this far from inside any server
MAX_FILLED_BYTES = 256 << 20
OBJECT_BYTES = 64  # about what a string, list or example takes besides its contents
OVERLOADED = "The server is overloaded: "  # clients take an UNAVAILABLE that begins so to mean that nothing was run
_MAX_REPLY_BYTES = 2**31 - 1  # protobuf's own limit


class SizeLimit(NamedTuple):
    """On a request as it is sent."""

    bytes: int
    advice: str = "(--max_request_bytes). Send fewer rows at once."

    def check(self, size: int) -> None:
        if size > self.bytes:
            raise self.error()

    def error(self) -> TooLarge:
        return TooLarge(f"The request is over {self.bytes:,} bytes, the limit {self.advice}")


class Allowance:
    """The bytes that one request may still have filled in, over all of its inputs."""

    __slots__ = ("_left", "_limit")

    def __init__(self, limit: int = MAX_FILLED_BYTES) -> None:
        self._limit = self._left = limit

    def spend(self, size: int, purpose: str, advice: str) -> None:
        if size > self._left:
            earlier = f", after {self._limit - self._left:,} for other inputs" if self._left < self._limit else ""
            raise TooLarge(
                f"{purpose} would take {size:,} bytes{earlier}. "
                f"The limit for a request is {self._limit:,} (--max_filled_bytes). {advice}"
            )
        self._left -= size


def too_many(things: str, limit: int, bytes_each: int = OBJECT_BYTES) -> TooLarge:
    return TooLarge(
        f"The request has over {limit // bytes_each:,} {things}. Each counts as {bytes_each:,} bytes, "
        f"and the limit is {limit:,} (--max_filled_bytes). Send fewer rows at once."
    )


def check_reply_size(outputs: Iterable[Array]) -> None:
    """A request's values can set the size of an output, and writing it takes several times that."""
    size = sum(array.nbytes for array in outputs)
    if size > _MAX_REPLY_BYTES:
        raise TooLarge(f"The outputs take {size:,} bytes, and the limit for a reply is 2 GiB. Ask for less at once.")
