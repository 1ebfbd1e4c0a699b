"""One gRPC call, whichever transport it came by and whichever method it is for."""

from dataclasses import dataclass
from time import monotonic
from typing import Any

from google.protobuf.message import DecodeError

from salver.errors import InvalidArgument, SalverError
from salver.wire.messages import Message

_MAX_MESSAGE_BYTES = 1024


@dataclass(slots=True)
class GrpcCall:
    path: str
    deadline: float | None = None  # on the clock of `time.monotonic`
    authorization: bytes = b""
    peer: str = ""
    model: str = ""  # set by the handler, for the metrics and the log


def deadline_after(seconds: float | None) -> float | None:
    """A little early. The caller then hears from us why its call failed, and not only that time ran out."""
    return None if seconds is None else monotonic() + seconds - min(0.01, seconds / 10)


def parse(message_class: Any, data: bytes) -> Message:
    try:
        return message_class.FromString(data)
    except DecodeError:
        raise InvalidArgument(
            "The request does not parse as this method's message. Check the client's stubs."
        ) from None


def serialized(message: Message) -> bytes:
    data: bytes = message.SerializeToString()
    return data


def status_text(error: SalverError) -> str:
    """An error's text, short enough for a gRPC trailer."""
    text = str(error).encode(errors="backslashreplace")
    suffix = "...TRUNCATED" if len(text) > _MAX_MESSAGE_BYTES else ""
    return text[:_MAX_MESSAGE_BYTES].decode(errors="ignore").strip() + suffix
