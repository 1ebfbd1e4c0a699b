"""The REST API over ASGI."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias
from urllib.parse import quote, unquote

from salver.api.rest.messages import Reply, RestRequest
from salver.api.rest.router import RestApi
from salver.errors import Cancelled, SalverError
from salver.wire.limits import SizeLimit

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Scope]]
Send: TypeAlias = Callable[[Scope], Awaitable[None]]


class RestApp:
    """For a caller on the service's own event loop."""

    def __init__(self, api: RestApi) -> None:
        self._api = api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        api, request = self._api, request_in(scope)
        try:
            api.admit(request)
            await read_body(request, receive, api.settings.max_request_bytes)
        except SalverError as error:
            reply = api.refusal(request, error)
        else:
            reply = await api.answer(request)
        await send_reply(reply, send)


def request_in(scope: Scope) -> RestRequest:
    """With no body yet."""
    return RestRequest(scope["method"], _own_path(scope), dict(scope["headers"]), str((scope.get("client") or [""])[0]))


def _own_path(scope: Scope) -> bytes:
    """The path below where the application is mounted, with its percent-escapes: a model's name may hold `/`."""
    raw: bytes = scope.get("raw_path") or b""
    if unquote(raw.decode(errors="replace")) != scope["path"]:  # a server need not give it, and middleware rewrites
        raw = quote(scope["path"], safe="/:", errors="replace").encode()
    root = scope.get("root_path", "")
    # A proxy's prefix is in the path under uvicorn's --root-path, and not under FastAPI(root_path=...).
    for prefix in (root, root.removeprefix(scope.get("app_root_path", ""))):
        segments = prefix.rstrip("/").split("/")
        parts = raw.split(b"/", len(segments))
        if [unquote(part.decode(errors="replace")) for part in parts[: len(segments)]] == segments:
            return b"/" + b"".join(parts[len(segments) :])
    return raw


async def read_body(request: RestRequest, receive: Receive, max_bytes: int) -> None:
    """Of a request that has been admitted. The ASGI server drops a body that is left unread."""
    if not request.takes_body:
        return
    limit = SizeLimit(max_bytes)
    limit.check(int(request.headers.get(b"content-length", 0)))
    chunks, size = [], 0
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Cancelled("The caller went away.")
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        limit.check(size)
        if not message.get("more_body"):
            request.body = b"".join(chunks)
            return


async def send_reply(reply: Reply, send: Send) -> None:
    length = (b"content-length", b"%d" % len(reply.body))
    await send({"type": "http.response.start", "status": reply.status, "headers": [*reply.headers, length]})
    await send({"type": "http.response.body", "body": reply.body})
