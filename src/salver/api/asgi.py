"""The parts of ASGI that the protocols share."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias

from salver.errors import Cancelled, TooLarge

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Scope]]
Send: TypeAlias = Callable[[Scope], Awaitable[None]]


async def read_body(receive: Receive, limit: int) -> bytes:
    chunks, size = [], 0
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Cancelled("The caller went away.")
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        check_size(size, limit)
        if not message.get("more_body"):
            return b"".join(chunks)


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(
            f"The request is over {limit:,} bytes, the limit (--max_request_bytes). Send fewer rows at once."
        )


def peer_of(scope: Scope) -> str:
    return str((scope.get("client") or [""])[0])
