"""gRPC calls on our own HTTP/2 connections: message frames, timeouts and statuses."""

import asyncio
import re
import struct
from collections.abc import AsyncIterator, Mapping
from functools import lru_cache
from time import monotonic
from urllib.parse import quote

from salver.api.access import as_salver_error
from salver.api.grpc.call import GrpcCall, deadline_after, status_text
from salver.api.grpc.methods import GrpcMethods
from salver.errors import InvalidArgument, SalverError, TooLarge, Unavailable, Unimplemented, clip
from salver.scheduling.admission import LoopOverflow, patience_of
from salver.transport.buffers import gather
from salver.transport.capacity import DECODED_REFUSAL_SECONDS
from salver.transport.channel_arguments import ChannelArguments
from salver.transport.connection import Owner
from salver.transport.eager_task import EagerTask
from salver.transport.http2.connection import Http2Connection
from salver.transport.http2.header_blocks import encode_headers
from salver.transport.http2.streams import Receiver, Stream, Streams
from salver.wire.compression import inflate
from salver.wire.limits import SizeLimit

PREFIX = struct.Struct(">BI")  # compressed or not, and the length
ENCODINGS = b"identity,gzip,deflate"
_TIMEOUT = re.compile(rb"(\d{1,12})([HMSmun])")
_SECONDS = {b"H": 3600.0, b"M": 60.0, b"S": 1.0, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")
_START = encode_headers([(b":status", b"200"), (b"content-type", b"application/grpc")])
_OK = encode_headers([(b"grpc-status", b"0")])
_WRONG_PORT = b'{"error": "This is the gRPC port. Send REST requests to --rest_api_port."}'
_WRONG_PORT_HTTP1 = (
    b"HTTP/1.1 415 Unsupported Media Type\r\ncontent-type: application/json\r\nconnection: close\r\n"
    b"content-length: %d\r\n\r\n%b" % (len(_WRONG_PORT), _WRONG_PORT)
)
_WRONG_PORT_HEADERS = encode_headers([(b":status", b"415"), (b"content-type", b"application/json")])
_SMALL_COMPRESSED_BYTES = 1024  # this inflates to 1 MB at most, which is quick enough for the event loop
_LARGE_REPLY_BYTES = 256 << 10
_MAX_UNSENT_BYTES = 1 << 20  # of a stream's replies; only reflection and health checks stream


def frame(message: bytes) -> bytes:
    return PREFIX.pack(0, len(message)) + message


def _require_one_message(start: bytes, size: int) -> None:
    if size < PREFIX.size or PREFIX.unpack_from(start)[1] != size - PREFIX.size:
        raise InvalidArgument("The call must hold exactly one whole gRPC message.")


def unframe(body: bytes, encoding: bytes, max_inflated_bytes: int) -> bytes:
    """The one message in `body`."""
    _require_one_message(body, len(body))
    if not body[0]:
        return body[PREFIX.size :]
    if encoding not in (b"gzip", b"deflate"):
        raise Unimplemented(f"Compression '{clip(encoding.decode('latin-1'))}' is not supported. Use gzip or none.")
    return inflate(body[PREFIX.size :], max_inflated_bytes)


def timeout_seconds(header: bytes) -> float | None:
    match = _TIMEOUT.fullmatch(header)
    return int(match[1]) * _SECONDS[match[2]] if match else None


def escaped_message(text: str) -> bytes:
    return quote(text, safe=_UNESCAPED).encode()


class GrpcOverHttp2:
    """An Application."""

    not_http2 = _WRONG_PORT_HTTP1

    def __init__(self, methods: GrpcMethods, arguments: ChannelArguments) -> None:
        self._methods, self._arguments = methods, arguments
        self._inference_paths = {path.encode() for path in methods.inferences}
        self.max_waiting_calls = methods.max_waiting_requests
        self._overflow = self.refusal(LoopOverflow.past(self.max_waiting_calls))

    def connect(self, owner: Owner) -> Http2Connection:
        return Http2Connection(owner, self, self._arguments)

    def refusal(self, error: SalverError) -> bytes:
        return _START + _status(error)

    def calls_ended(self) -> int:
        return self._methods.ended

    def may_shed(self, headers: Mapping[bytes, bytes]) -> bool:
        return headers[b":path"] in self._inference_paths

    def shed(self, count: int) -> bytes:
        self._methods.count_shed(count)
        return self._overflow

    def open(self, streams: Streams, stream: Stream) -> Receiver | None:
        methods, headers = self._methods, stream.headers
        if not headers.get(b"content-type", b"").startswith(b"application/grpc"):
            body = b"" if headers[b":method"] == b"HEAD" else _WRONG_PORT
            streams.send(stream, _WRONG_PORT_HEADERS, body, b"")
            return None
        path, timeout = headers[b":path"].decode("latin-1"), headers.get(b"grpc-timeout")
        deadline = deadline_after(timeout_seconds(timeout)) if timeout else None
        call = GrpcCall(path, headers, deadline, streams.connection.peer)
        try:
            limit = methods.admit(call)
        except SalverError as error:
            streams.send(stream, trailers=self.refusal(error))
            return None
        kind = _StreamingCall if path in methods.streams else _UnaryCall
        return kind(methods, streams, stream, call, limit)


class _Call:
    __slots__ = ("_call", "_chunks", "_limit", "_methods", "_size", "_stream", "_streams", "_work")

    def __init__(
        self, methods: GrpcMethods, streams: Streams, stream: Stream, call: GrpcCall, limit: SizeLimit
    ) -> None:
        self._methods, self._streams, self._stream, self._call, self._limit = methods, streams, stream, call, limit
        self._chunks: list[bytes] = []
        self._size = 0
        self._work: EagerTask | asyncio.Task[None] | None = None

    def abandon(self) -> None:
        if self._work is not None:
            self._work.cancel()

    def fail(self, error: SalverError) -> None:
        self.abandon()
        self._end(_status(error))

    def _end(self, trailers: bytes) -> None:
        self._stream.receiver = None
        self._chunks.clear()
        self._streams.send(self._stream, trailers=trailers if self._stream.begun else _START + trailers)

    async def _inflated(self, framed: bytes) -> bytes:
        encoding = self._call.headers.get(b"grpc-encoding", b"")
        limit = min(self._limit.bytes, self._methods.settings.max_inflated_bytes)
        try:
            if len(framed) < _SMALL_COMPRESSED_BYTES:
                return unframe(framed, encoding, limit)
            return await self._methods.decode_pool.run(
                unframe, len(framed), self._call.deadline, framed, encoding, limit
            )
        except TooLarge:
            if limit < self._methods.settings.max_inflated_bytes:
                raise self._limit.error() from None
            raise


class _UnaryCall(_Call):
    __slots__ = ()
    lasting = False

    def received(self, data: bytes, ended: bool) -> None:
        chunks = self._chunks
        if chunks:
            gather(chunks, data)
        else:
            chunks.append(data)
        self._size += len(data)
        if ended:
            start = EagerTask if self._call.path in self._methods.inferences else asyncio.create_task
            self._work = start(self._answer())
        elif self._size >= PREFIX.size:  # `gather` has put all of the prefix in the first chunk
            try:
                self._limit.check(max(PREFIX.unpack_from(chunks[0])[1], self._size - PREFIX.size))
            except SalverError as error:
                self.fail(error)

    def buffered_bytes(self) -> int:
        return self._size if self._chunks else 0

    async def _answer(self) -> None:
        try:
            if self._size - PREFIX.size > self._limit.bytes:
                raise self._limit.error()
            compressed = self._size and self._chunks[0][0]
            data = await self._inflated(self._taken(0)) if compressed else self._message()
            answering = self._methods.answer(data, self._call)
            del data
            reply = await answering
        except Unavailable as error:
            if isinstance(error, LoopOverflow) and self._work is None:  # so its read is still being parsed
                self._streams.shed = self._streams.shed or []
            self._refuse(_status(error))
        except (SalverError, MemoryError) as error:
            self._end(_status(as_salver_error(error)))
        else:
            self._send(reply)

    def _taken(self, start: int) -> bytes:
        chunks, self._chunks = self._chunks, []
        chunks[0] = chunks[0][start:]
        return b"".join(chunks)

    def _message(self) -> bytes:
        """The prefix is cut from the first chunk, which spares a copy of the whole."""
        _require_one_message(self._chunks[0], self._size)
        return self._taken(PREFIX.size)

    def _send(self, reply: bytes) -> None:
        if len(reply) < _LARGE_REPLY_BYTES:
            return self._streams.send(self._stream, _START, frame(reply), _OK)
        self._streams.send(self._stream, _START, PREFIX.pack(0, len(reply)))  # likewise
        return self._streams.send(self._stream, data=reply, trailers=_OK)

    def _refuse(self, trailers: bytes) -> None:
        pause = self._streams.connection.capacity.pacer.pause_for(DECODED_REFUSAL_SECONDS)
        if pause := min(pause, patience_of(self._call.deadline, monotonic()) / 2):
            asyncio.get_running_loop().call_later(pause, self._end_gathered, trailers)
        else:
            self._end_gathered(trailers)

    def _end_gathered(self, trailers: bytes) -> None:
        self._streams.connection.gather_writes()
        self._end(trailers)


class _StreamingCall(_Call):
    __slots__ = ("_arrived", "_pending")
    lasting = True

    def __init__(
        self, methods: GrpcMethods, streams: Streams, stream: Stream, call: GrpcCall, limit: SizeLimit
    ) -> None:
        super().__init__(methods, streams, stream, call, limit)
        self._pending, self._arrived = bytearray(), asyncio.Event()

    def received(self, data: bytes, ended: bool) -> None:
        self._pending += data
        self._arrived.set()
        if len(self._pending) > PREFIX.size + self._limit.bytes:  # several messages count together, until they are read
            self.fail(self._limit.error())
        elif self._work is None:
            self._work = asyncio.create_task(self._answer())
            self._streams.send(self._stream, _START)

    def buffered_bytes(self) -> int:
        return len(self._pending)

    def abandon(self) -> None:
        super().abandon()
        self._pending.clear()

    async def _answer(self) -> None:
        try:
            async for reply in self._methods.stream(self._messages(), self._call):
                self._streams.send(self._stream, data=frame(reply))
                if len(self._stream.unsent) > _MAX_UNSENT_BYTES:
                    raise InvalidArgument("The caller does not read this stream's replies.")
        except SalverError as error:
            self._end(_status(error))
        else:
            self._end(_OK)

    async def _messages(self) -> AsyncIterator[bytes]:
        pending = self._pending
        while True:
            size = PREFIX.unpack_from(pending)[1] if len(pending) >= PREFIX.size else 0
            self._limit.check(size)
            if len(pending) >= (end := PREFIX.size + size):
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
    return _trailers(error.code, status_text(error))


@lru_cache(maxsize=256)  # a flood's refusals are alike
def _trailers(code: int, text: str) -> bytes:
    return encode_headers(
        [(b"grpc-status", b"%d" % code), (b"grpc-message", escaped_message(text)), (b"grpc-accept-encoding", ENCODINGS)]
    )
