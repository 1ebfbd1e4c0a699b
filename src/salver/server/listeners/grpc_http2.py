"""gRPC calls on our own HTTP/2 connections."""

import asyncio
from collections.abc import AsyncIterator, Mapping

from salver.api.grpc_call import GrpcCall, deadline_after, status_text
from salver.api.grpc_methods import GrpcMethods
from salver.api.sizes import check_size
from salver.errors import InvalidArgument, SalverError
from salver.server.listeners.connections import Connections
from salver.server.listeners.errand import Errand
from salver.server.listeners.http2 import Http2Connection, Receiver, Stream
from salver.wire.grpc_framing import ENCODINGS, PREFIX, escaped_message, frame, timeout_seconds, unframe
from salver.wire.header_blocks import encode_headers

_START = encode_headers([(b":status", b"200"), (b"content-type", b"application/grpc")])
_OK = encode_headers([(b"grpc-status", b"0")])
_WRONG_PORT = b'{"error": "This is the gRPC port. Send REST requests to --rest_api_port."}'
_WRONG_PORT_HTTP1 = (
    b"HTTP/1.1 415 Unsupported Media Type\r\ncontent-type: application/json\r\nconnection: close\r\n"
    b"content-length: %d\r\n\r\n%b" % (len(_WRONG_PORT), _WRONG_PORT)
)
_WRONG_PORT_HEADERS = encode_headers([(b":status", b"415"), (b"content-type", b"application/json")])
_SMALL_COMPRESSED_BYTES = 1024  # this inflates to 1 MB at most, which is quick enough for the event loop
_MAX_STREAMED_BYTES = 1 << 20  # waiting to be read or sent; only reflection and health checks stream


class GrpcOverHttp2:
    def __init__(self, methods: GrpcMethods) -> None:
        self._methods = methods

    def connect(self, connections: Connections) -> Http2Connection:
        return Http2Connection(connections, self._open, _WRONG_PORT_HTTP1)

    def _open(self, connection: Http2Connection, stream: Stream, headers: Mapping[bytes, bytes]) -> Receiver | None:
        if not headers.get(b"content-type", b"").startswith(b"application/grpc"):
            connection.send(stream, _WRONG_PORT_HEADERS, _WRONG_PORT, b"")
            return None
        methods, path, timeout = (
            self._methods,
            headers.get(b":path", b"").decode("latin-1"),
            headers.get(b"grpc-timeout"),
        )
        deadline = deadline_after(timeout_seconds(timeout)) if timeout else None
        call = GrpcCall(path, headers, deadline, connection.peer)
        try:
            limit = methods.admit(call)
        except SalverError as error:
            connection.send(stream, trailers=_START + _status(error))
            return None
        kind = _StreamingCall if path in methods.streams else _UnaryCall
        return kind(methods, connection, stream, call, headers.get(b"grpc-encoding", b""), limit)


class _Call:
    __slots__ = ("_call", "_chunks", "_connection", "_encoding", "_limit", "_methods", "_size", "_stream", "_work")

    def __init__(
        self, methods: GrpcMethods, connection: Http2Connection, stream: Stream, call: GrpcCall, encoding: bytes,
        limit: int,
    ) -> None:  # fmt: skip
        self._methods, self._connection, self._stream, self._call = methods, connection, stream, call
        self._encoding, self._limit = encoding, limit
        self._chunks: list[bytes] = []
        self._size = -PREFIX.size
        self._work: Errand | asyncio.Task[None] | None = None

    def abandon(self) -> None:
        if self._work is not None:
            self._work.cancel()

    async def _inflated(self, framed: bytes) -> bytes:
        limit = min(self._limit, self._methods.settings.max_inflated_bytes)
        if len(framed) < _SMALL_COMPRESSED_BYTES:
            return unframe(framed, self._encoding, limit)
        return await asyncio.to_thread(unframe, framed, self._encoding, limit)


class _UnaryCall(_Call):
    __slots__ = ()

    def received(self, data: bytes, ended: bool) -> None:
        self._chunks.append(data)
        self._size += len(data)
        if ended or self._size > self._limit:
            start = Errand if self._call.path in self._methods.inferences else asyncio.create_task
            self._stream.receiver = self if ended else None
            self._work = start(self._answer())

    async def _answer(self) -> None:
        try:
            check_size(self._size, self._limit)
            data = b"".join(self._chunks)
            self._chunks.clear()
            data = await self._inflated(data) if data and data[0] else unframe(data, self._encoding, 0)
            reply = await self._methods.answer(data, self._call)
        except SalverError as error:
            self._connection.send(self._stream, trailers=_START + _status(error))
        else:
            self._connection.send(self._stream, _START, frame(reply), _OK)


class _StreamingCall(_Call):
    __slots__ = ("_arrived", "_pending")

    def received(self, data: bytes, ended: bool) -> None:
        if self._work is None:
            self._pending, self._arrived = bytearray(), asyncio.Event()
            self._connection.send(self._stream, _START)
            self._work = asyncio.create_task(self._answer())
        self._pending += data
        self._arrived.set()
        if len(self._pending) > _MAX_STREAMED_BYTES:
            self.abandon()
            self._end(InvalidArgument(f"Over {_MAX_STREAMED_BYTES:,} bytes, the limit, wait on this stream."))

    async def _answer(self) -> None:
        try:
            async for reply in self._methods.stream(self._messages(), self._call):
                self._connection.send(self._stream, data=frame(reply))
                if sum(map(len, self._stream.unsent or ())) > _MAX_STREAMED_BYTES:
                    raise InvalidArgument("The caller does not read this stream's replies.")
        except SalverError as error:
            self._end(error)
        else:
            self._end(None)

    def _end(self, error: SalverError | None) -> None:
        self._stream.receiver = None
        self._connection.send(self._stream, trailers=_OK if error is None else _status(error))

    async def _messages(self) -> AsyncIterator[bytes]:
        pending = self._pending
        while True:
            if len(pending) >= PREFIX.size and len(pending) >= (end := PREFIX.size + PREFIX.unpack_from(pending)[1]):
                check_size(end - PREFIX.size, self._limit)
                framed = bytes(pending[:end])
                del pending[:end]
                yield await self._inflated(framed)
                await asyncio.sleep(0)  # a caller that sends many at once must not hold the event loop
            elif self._stream.receiving:
                self._arrived.clear()
                await self._arrived.wait()
            else:
                return


def _status(error: SalverError) -> bytes:
    message = escaped_message(status_text(error))
    return encode_headers(
        [(b"grpc-status", b"%d" % error.code), (b"grpc-message", message), (b"grpc-accept-encoding", ENCODINGS)]
    )
