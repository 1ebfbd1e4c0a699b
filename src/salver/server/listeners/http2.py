"""The server's side of an HTTP/2 connection (RFC 9113), as much of it as gRPC uses.

It runs on the event loop's own thread. The HTTP/2 servers that pip can install keep theirs on another, and for a
lone caller the two hand-overs cost more than all the rest of a small request.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping
from typing import Protocol

from salver.server.listeners.connections import Connection, Connections
from salver.wire import http2_frames as h2
from salver.wire.header_blocks import MAX_HEADER_BYTES, NO_DYNAMIC_TABLE, HeaderDecoder
from salver.wire.http2_frames import END_HEADERS, END_STREAM, MAX_FRAME_BYTES, Reason, Violation, frame

MAX_STREAMS = 4096
_WINDOW = 1 << 30  # requests are taken in as they come, and limited by their size, so this only has to be ample
_WELCOME = h2.settings_frame(
    {
        h2.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
        h2.INITIAL_WINDOW_SIZE: h2.MAX_WINDOW,
        h2.MAX_HEADER_LIST_SIZE: MAX_HEADER_BYTES,
    }
) + h2.number_frame(h2.WINDOW_UPDATE, 0, _WINDOW)
_FAREWELL = b"farewell"
_head = h2.HEAD.pack  # as `frame` does, for the three frames of every reply


class Receiver(Protocol):
    """What the application keeps for one stream."""

    def received(self, data: bytes, ended: bool) -> None: ...

    def abandon(self) -> None:
        """The caller has gone."""


class Stream:
    __slots__ = ("id", "receiver", "receiving", "trailers", "unsent", "window")

    def __init__(self, number: int, window: int) -> None:
        self.id, self.window, self.receiving = number, window, True
        self.receiver: Receiver | None = None
        self.unsent: deque[memoryview] | None = None  # what waits for the peer's window to open
        self.trailers: bytes | None = None


Application = Callable[["Http2Connection", Stream, Mapping[bytes, bytes]], Receiver | None]


class Http2Connection(Connection):
    def __init__(self, connections: Connections, application: Application, not_http2: bytes) -> None:
        """`not_http2` is the whole reply to a peer that speaks something else."""
        super().__init__(connections)
        self._application, self._not_http2 = application, not_http2
        self._decoder, self._streams = HeaderDecoder(), dict[int, Stream]()
        self._held: dict[int, Stream] = {}  # those with something unsent
        self._unread, self._greeted = b"", False
        self._partial_block: tuple[int, int, bytes] | None = None  # stream, flags, and the block so far
        self._last_stream = self._unacknowledged = 0
        self._window = self._stream_window = h2.DEFAULT_WINDOW
        self._block_prefix, self._closing = NO_DYNAMIC_TABLE, False

    def data_received(self, data: bytes) -> None:
        if self._unread:
            data = self._unread + data
        position, size = 0 if self._greeted else self._greet(data), len(data)
        try:
            while size - position >= h2.HEAD_BYTES and self._greeted:
                word, flags, number = h2.HEAD.unpack_from(data, position)
                length, start = word >> 8, position + h2.HEAD_BYTES
                if length > MAX_FRAME_BYTES:
                    raise Violation("a frame over 16384 bytes", Reason.FRAME_SIZE_ERROR)
                if start + length > size:
                    break
                position = start + length
                self._on_frame(word & 255, flags, number & h2.STREAM_MASK, data[start:position])
        except Violation as violation:
            self._write(h2.goaway_frame(self._last_stream, violation.reason, str(violation)))
            self.transport.close()
        self._unread = data[position:]

    def _greet(self, data: bytes) -> int:
        if data.startswith(h2.PREFACE):
            self._greeted, self.patience = True, None  # a gRPC client keeps its channel for as long as it likes
            self._write(_WELCOME)
            return len(h2.PREFACE)
        if not h2.PREFACE.startswith(data):
            self.refuse(self._not_http2)
        return 0

    def _on_frame(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        if self._partial_block is not None:
            self._on_continuation(kind, flags, number, payload)
        elif kind == h2.DATA:
            self._unacknowledged += len(payload)
            if self._unacknowledged > _WINDOW // 2:
                self._write(h2.number_frame(h2.WINDOW_UPDATE, 0, self._unacknowledged))
                self._unacknowledged = 0
            self._on_data(number, h2.content_of(kind, flags, payload) if flags & h2.PADDED else payload, flags)
        elif kind == h2.HEADERS:
            block = h2.content_of(kind, flags, payload) if flags & (h2.PADDED | h2.PRIORITISED) else payload
            if flags & END_HEADERS:
                self._on_headers(number, flags, block)
            else:
                self._partial_block = (number, flags, block)
        else:
            h2.check_control_frame(kind, flags, number, len(payload))
            self._on_control(kind, flags, number, payload)

    def _on_continuation(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        assert self._partial_block is not None
        first_number, first_flags, block = self._partial_block
        if kind != h2.CONTINUATION or number != first_number or len(block) > MAX_HEADER_BYTES:
            raise Violation(f"headers that are interrupted, or over the limit of {MAX_HEADER_BYTES} bytes")
        self._partial_block = None if flags & END_HEADERS else (number, first_flags, block + payload)
        if flags & END_HEADERS:
            self._on_headers(number, first_flags, block + payload)

    def _on_headers(self, number: int, flags: int, block: bytes) -> None:
        try:
            headers = self._decoder.decode(block)
        except ValueError as error:
            raise Violation(str(error), Reason.COMPRESSION_ERROR) from None
        if not number & 1:
            raise Violation("a client's streams have odd numbers")
        if number > self._last_stream:
            self._last_stream = number
            if self._closing or len(self._streams) >= MAX_STREAMS:
                return self._write(h2.number_frame(h2.RST_STREAM, number, Reason.REFUSED_STREAM))
            stream = self._streams[number] = Stream(number, self._stream_window)
            stream.receiver = self._application(self, stream, headers)
        return self._on_data(number, b"", flags) if flags & END_STREAM else None

    def _on_data(self, number: int, data: bytes, flags: int) -> None:
        stream = self._streams.get(number)
        if stream is None:  # what was on its way when we ended a stream is dropped
            self._require_opened(number)
        elif not stream.receiving:
            self._reset(stream, Reason.STREAM_CLOSED)
        else:
            stream.receiving = not flags & END_STREAM
            if stream.receiver is not None:
                stream.receiver.received(data, not stream.receiving)

    def _require_opened(self, number: int) -> None:
        if not 0 < number <= self._last_stream:
            raise Violation(f"stream {number} was never opened")

    def _on_control(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        if kind == h2.WINDOW_UPDATE:
            self._widen(number, int.from_bytes(payload) & h2.MAX_WINDOW)
        elif kind == h2.PING and not flags & h2.ACK:
            self._write(frame(kind, h2.ACK, 0, payload))
        elif kind == h2.PING and payload == _FAREWELL and not self._closing:
            self._closing = True
            self._write(h2.goaway_frame(self._last_stream, Reason.NO_ERROR))
            self._close_if_done()
        elif kind == h2.RST_STREAM:
            self._require_opened(number)
            if number in self._streams:
                self._abandon(self._streams[number])
        elif kind == h2.SETTINGS and not flags & h2.ACK:
            for key, value in h2.SETTING.iter_unpack(payload):
                self._on_setting(key, value)
            self._write(frame(kind, h2.ACK, 0))
            self._send_held()

    def _on_setting(self, key: int, value: int) -> None:
        if (key == h2.ENABLE_PUSH and value > 1) or (key == h2.MAX_FRAME_SIZE and not 2**14 <= value < 2**24):
            raise Violation(f"setting {key} cannot be {value}")
        if key == h2.INITIAL_WINDOW_SIZE and value != self._stream_window:
            for stream in self._streams.values():
                stream.window = _widened(stream.window, value - self._stream_window)
            self._stream_window = _widened(0, value)

    def _widen(self, number: int, amount: int) -> None:
        if not amount:
            raise Violation("a window update of 0")
        if not number:
            self._window = _widened(self._window, amount)
        elif number in self._streams:
            self._streams[number].window = _widened(self._streams[number].window, amount)
        else:
            self._require_opened(number)
        self._send_held()

    def send(self, stream: Stream, headers: bytes = b"", data: bytes = b"", trailers: bytes | None = None) -> None:
        """`headers` and `trailers` are encoded blocks that fit a frame. Trailers, even empty ones, end the stream."""
        number, size = stream.id, len(data)
        if number not in self._streams:
            return
        if headers and self._block_prefix:
            headers, self._block_prefix = self._block_prefix + headers, b""
        start = _head(len(headers) << 8 | h2.HEADERS, END_HEADERS, number) + headers if headers else b""
        if trailers and 0 < size <= MAX_FRAME_BYTES and self._window >= size <= stream.window and not stream.unsent:
            self._window -= size
            return self._finish(stream, start + _head(size << 8 | h2.DATA, 0, number) + data, trailers)
        self._write(start)
        stream.unsent, stream.trailers = stream.unsent or deque(), trailers
        stream.unsent += [memoryview(data)] if data else []
        self._held[number] = stream
        return self._send_held()

    def _send_held(self) -> None:
        for stream in list(self._held.values()):
            frames, unsent = [], stream.unsent
            while unsent and (size := min(MAX_FRAME_BYTES, self._window, stream.window, len(unsent[0]))) > 0:
                data = unsent.popleft()
                frames.append(frame(h2.DATA, 0, stream.id, data[:size]))
                self._window, stream.window = self._window - size, stream.window - size
                unsent.extendleft([data[size:]] if size < len(data) else [])
            self._write(b"".join(frames))
            if not unsent:
                del self._held[stream.id]
                if stream.trailers is not None:
                    self._finish(stream, b"", stream.trailers)

    def _finish(self, stream: Stream, start: bytes, trailers: bytes) -> None:
        if trailers and self._block_prefix:
            trailers, self._block_prefix = self._block_prefix + trailers, b""
        if trailers:
            end = _head(len(trailers) << 8 | h2.HEADERS, END_HEADERS | END_STREAM, stream.id) + trailers
        else:
            end = frame(h2.DATA, END_STREAM, stream.id)
        if stream.receiving:  # an early answer; the rest of the request is not wanted
            end += h2.number_frame(h2.RST_STREAM, stream.id, Reason.NO_ERROR)
        self._write(start + end)
        del self._streams[stream.id]
        stream.receiver = None
        if self._closing:
            self._close_if_done()

    def _reset(self, stream: Stream, reason: Reason) -> None:
        self._write(h2.number_frame(h2.RST_STREAM, stream.id, reason))
        self._abandon(stream)

    def _abandon(self, stream: Stream) -> None:
        del self._streams[stream.id]
        self._held.pop(stream.id, None)
        receiver, stream.receiver = stream.receiver, None
        if receiver is not None:
            receiver.abandon()
        self._close_if_done()

    def _close_if_done(self) -> None:
        if self._closing and not self._streams:
            self.transport.close()

    def _write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def wind_down(self) -> None:
        """A warning first. The last stream is named a round trip later, so that no call on its way is refused."""
        if self._greeted:
            self._write(h2.goaway_frame(h2.STREAM_MASK, Reason.NO_ERROR) + frame(h2.PING, 0, 0, _FAREWELL))
            asyncio.get_running_loop().call_later(1, self._on_control, h2.PING, h2.ACK, 0, _FAREWELL)
        else:
            self.transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        for stream in list(self._streams.values()):
            self._abandon(stream)


def _widened(window: int, amount: int) -> int:
    if window + amount > h2.MAX_WINDOW:
        raise Violation("a window over 2^31 - 1", Reason.FLOW_CONTROL_ERROR)
    return window + amount
