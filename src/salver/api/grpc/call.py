"""One gRPC call, whichever transport it came by and whichever method it is for."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple, TypeAlias, TypeVar

from google.protobuf.message import DecodeError

from salver.api.access import Access
from salver.errors import InvalidArgument, SalverError
from salver.wire.proto.limits import check_fields
from salver.wire.proto.messages import Message

Parsed = TypeVar("Parsed", bound=Message)
_MAX_MESSAGE_BYTES = 1024


@dataclass(slots=True)
class GrpcCall:
    path: str
    headers: Mapping[bytes, bytes]  # by their names in lower case
    deadline: float | None = None  # on the clock of `time.monotonic`
    peer: str = ""
    # The handler sets these as it learns them, for the metrics and the log.
    model: str = ""
    version: int | None = None


Handler: TypeAlias = Callable[[bytes, GrpcCall], Awaitable[bytes]]
StreamHandler: TypeAlias = Callable[[AsyncIterator[bytes]], AsyncIterator[bytes]]


class Method(NamedTuple):
    handler: Handler
    access: Access = Access.CALLERS
    inference: bool = False  # a transport may drive it with no task, so it must not use `asyncio.timeout`
    counted_as: str = ""  # its API in the request metrics, if it is counted there


def headers_of(metadata: Iterable[tuple[str, str | bytes]]) -> dict[bytes, bytes]:
    """From grpcio's pairs."""
    return {key.encode(): value.encode(errors="replace") for key, value in metadata if isinstance(value, str)}


def deadline_after(seconds: float | None) -> float | None:
    """A little early. The caller then hears from us why its call failed, and not only that time ran out."""
    return None if seconds is None else monotonic() + seconds - min(0.01, seconds / 10)


def parse(message_class: type[Parsed], data: bytes, max_filled_bytes: int | None = None) -> Parsed:
    if max_filled_bytes is not None:
        check_fields(data, message_class, max_filled_bytes)
    try:
        return message_class.FromString(data)
    except DecodeError:
        raise InvalidArgument(
            "The request does not parse as this method's message. Check the client's stubs."
        ) from None


def status_text(error: SalverError) -> str:
    """An error's text, short enough for a gRPC trailer."""
    text = str(error).encode(errors="backslashreplace")
    suffix = "...TRUNCATED" if len(text) > _MAX_MESSAGE_BYTES else ""
    return text[:_MAX_MESSAGE_BYTES].decode(errors="ignore").strip() + suffix
