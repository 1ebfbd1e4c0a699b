"""The gRPC methods as an ASGI application, for an HTTP/2 server that can send trailers."""

from time import monotonic

from salver.api.asgi import Receive, Scope, Send, peer_of, read_body
from salver.api.grpc_methods import GrpcCall, GrpcMethods, status_text
from salver.errors import SalverError
from salver.wire.grpc_framing import ENCODINGS, PREFIX, escaped_message, frame, timeout_seconds, unframe

_HEADERS = [(b"content-type", b"application/grpc"), (b"grpc-accept-encoding", ENCODINGS)]
_START = {"type": "http.response.start", "status": 200, "headers": _HEADERS, "trailers": True}
_OK = {"type": "http.response.trailers", "headers": [(b"grpc-status", b"0")]}
_WRONG_PORT = b'{"error": "This is the gRPC port. Send REST requests to --rest_api_port."}'


class GrpcApp:
    def __init__(self, methods: GrpcMethods) -> None:
        self._methods = methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, settings = dict(scope["headers"]), self._methods.settings
        if not headers.get(b"content-type", b"").startswith(b"application/grpc"):
            return await _refuse(send, 415, [(b"content-type", b"application/json")], _WRONG_PORT)
        call = GrpcCall(scope["path"], _deadline(headers.get(b"grpc-timeout")), headers.get(b"authorization", b""))
        if settings.access_log:
            call.peer = peer_of(scope)
        try:
            self._methods.admit(call)
            body = await read_body(receive, settings.max_request_bytes + PREFIX.size)
            data = unframe(body, headers.get(b"grpc-encoding", b""), settings.max_inflated_bytes)
            reply = await self._methods.answer(data, call)
        except SalverError as error:
            status = [(b"grpc-status", b"%d" % error.code), (b"grpc-message", escaped_message(status_text(error)))]
            return await _refuse(send, 200, _HEADERS + status, b"")
        await send(_START)
        await send({"type": "http.response.body", "body": frame(reply)})
        return await send(_OK)


def _deadline(header: bytes | None) -> float | None:
    """A little early. A client resets each call that expires, and h2corn drops a connection that resets too many."""
    seconds = None if header is None else timeout_seconds(header)
    return None if seconds is None else monotonic() + seconds - min(0.01, seconds / 10)


async def _refuse(send: Send, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
