"""The REST API as an ASGI application."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias

from salver.api.rest import RestApi
from salver.api.rest_messages import RestRequest
from salver.api.sizes import check_size
from salver.errors import Cancelled, SalverError

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Scope]]
Send: TypeAlias = Callable[[Scope], Awaitable[None]]


class RestApp:
    def __init__(self, api: RestApi) -> None:
        self._api = api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        api, headers = self._api, dict(scope["headers"])
        request = RestRequest(scope["method"], scope["raw_path"], headers, str((scope.get("client") or [""])[0]))
        try:
            api.admit(request)
            if request.method in ("POST", "PUT"):
                check_size(int(headers.get(b"content-length", 0)), api.settings.max_request_bytes)
                request.body = await _read_body(receive, api.settings.max_request_bytes)
        except SalverError as error:
            reply = api.refusal(request, error)
        else:
            reply = await api.answer(request)
        length = (b"content-length", b"%d" % len(reply.body))
        await send({"type": "http.response.start", "status": reply.status, "headers": [*reply.headers, length]})
        await send({"type": "http.response.body", "body": reply.body})


async def _read_body(receive: Receive, limit: int) -> bytes:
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
