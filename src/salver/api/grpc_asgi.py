"""The gRPC methods as an ASGI application, for an HTTP/2 server that can send trailers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from salver.api.asgi import Receive, Scope, Send, check_size, peer_of, read_body
from salver.api.grpc_call import GrpcCall, deadline_after, status_text
from salver.api.grpc_methods import GrpcMethods
from salver.errors import SalverError
from salver.wire.grpc_framing import ENCODINGS, PREFIX, escaped_message, frame, timeout_seconds, unframe

_HEADERS = [(b"content-type", b"application/grpc"), (b"grpc-accept-encoding", ENCODINGS)]
_START = {"type": "http.response.start", "status": 200, "headers": _HEADERS, "trailers": True}
_OK = {"type": "http.response.trailers", "headers": [(b"grpc-status", b"0")]}
_SMALL_COMPRESSED_BYTES = 1024  # this inflates to 1 MB at most, which is quick enough for the event loop
_WRONG_PORT = b'{"error": "This is the gRPC port. Send REST requests to --rest_api_port."}'


class GrpcApp:
    def __init__(self, methods: GrpcMethods) -> None:
        self._methods = methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, settings = dict(scope["headers"]), self._methods.settings
        if not headers.get(b"content-type", b"").startswith(b"application/grpc"):
            return await _refuse(send, 415, [(b"content-type", b"application/json")], _WRONG_PORT)
        timeout = headers.get(b"grpc-timeout")
        deadline = deadline_after(timeout_seconds(timeout)) if timeout else None
        call = GrpcCall(scope["path"], deadline, headers.get(b"authorization", b""))
        if settings.access_log:
            call.peer = peer_of(scope)
        encoding = headers.get(b"grpc-encoding", b"")
        try:
            limit = self._methods.admit(call)
            if call.path in self._methods.streams:
                return await self._stream(self._messages(receive, encoding, limit), call, send)
            body = await read_body(receive, limit, PREFIX.size)
            data = await self._inflated(body, encoding, limit) if body and body[0] else unframe(body, encoding, 0)
            reply = await self._methods.answer(data, call)
        except SalverError as error:
            return await _refuse(send, 200, _HEADERS + _status(error), b"")
        await send(_START)
        await send({"type": "http.response.body", "body": frame(reply)})
        return await send(_OK)

    async def _inflated(self, framed: bytes, encoding: bytes, limit: int) -> bytes:
        limit = min(limit, self._methods.settings.max_inflated_bytes)
        if len(framed) < _SMALL_COMPRESSED_BYTES:
            return unframe(framed, encoding, limit)
        return await asyncio.to_thread(unframe, framed, encoding, limit)

    async def _stream(self, requests: AsyncIterator[bytes], call: GrpcCall, send: Send) -> None:
        trailers: Scope = _OK
        with suppress(OSError):  # ASGI's word for a caller that has gone
            await send(_START)
            try:
                async for reply in self._methods.stream(requests, call):
                    await send({"type": "http.response.body", "body": frame(reply), "more_body": True})
            except SalverError as error:
                trailers = {"type": "http.response.trailers", "headers": _status(error)}
            await send({"type": "http.response.body", "body": b""})
            await send(trailers)

    async def _messages(self, receive: Receive, encoding: bytes, limit: int) -> AsyncIterator[bytes]:
        """Each message of a stream, as soon as it is whole."""
        pending, more = bytearray(), True
        while more:
            event = await receive()
            pending += event.get("body", b"")
            more = event.get("more_body", False)
            while len(pending) >= PREFIX.size:
                _, size = PREFIX.unpack_from(pending)
                check_size(size, limit)
                if len(pending) < (end := PREFIX.size + size):
                    break
                yield await self._inflated(bytes(pending[:end]), encoding, limit)
                del pending[:end]


def _status(error: SalverError) -> list[tuple[bytes, bytes]]:
    return [(b"grpc-status", b"%d" % error.code), (b"grpc-message", escaped_message(status_text(error)))]


async def _refuse(send: Send, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
