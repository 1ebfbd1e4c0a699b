"""The server's side of an HTTP/2 connection (RFC 9113), as much of it as gRPC uses.

It runs on the event loop's own thread. The HTTP/2 servers that pip can install keep theirs on another, and for a
lone caller the two hand-overs cost more than all the rest of a small request.
"""

import asyncio
import math
from collections.abc import Mapping
from time import monotonic
from typing import Protocol

from salver.errors import SalverError, Unavailable
from salver.transport.capacity import UNREAD_REFUSAL_SECONDS
from salver.transport.channel_arguments import ChannelArguments
from salver.transport.connection import TURN_SECONDS, Connection, Owner, ReadAhead
from salver.transport.http2 import frames as h2
from salver.transport.http2.frames import END_HEADERS, END_STREAM, MAX_FRAME_BYTES, Reason, Violation, frame
from salver.transport.http2.header_blocks import MAX_HEADER_BYTES, HeaderDecoder, is_request
from salver.transport.http2.streams import Receiver, Stream, Streams
from salver.transport.http2.timers import KEEPALIVE, Timers
from salver.wire.limits import OVERLOADED

MAX_IDLE_FRAMES = 10_000  # in a second with no new call. Resets do not count: a burst of expired deadlines is no abuse
_WINDOW = 1 << 30  # requests are taken in as they come, and limited by their size, so this only has to be ample
_FAREWELL = b"farewell"
_PREFACE_SECONDS = 120
_BYTES_BETWEEN_LOOKS = 256  # at the clock, which a small call thus never pays for
LOOKS_A_TURN = 32  # each may stand for a call that is still to be answered


class Application(Protocol):
    not_http2: bytes  # the whole reply to a peer that speaks something else
    max_waiting_calls: int

    def open(self, streams: Streams, stream: Stream) -> Receiver | None: ...

    def refusal(self, error: SalverError) -> bytes:
        """One encoded block, which is all of the reply."""

    def calls_ended(self) -> int:
        """On all connections, so far."""

    def may_shed(self, headers: Mapping[bytes, bytes]) -> bool: ...

    def shed(self, count: int) -> bytes:
        """The reply to so many calls that are refused unread."""


class Http2Connection(Connection):
    def __init__(self, owner: Owner, application: Application, arguments: ChannelArguments) -> None:
        super().__init__(owner, _PREFACE_SECONDS)
        self._max_streams, self._timers = arguments.max_streams, Timers(self, arguments)
        self._application, self._decoder, self._streams = application, HeaderDecoder(), Streams(self)
        self._open, self._changed = self._streams.open, self._streams.changed
        self._unread, self._greeted, self._winding_down = b"", False, False
        self._partial_block: tuple[int, int, bytearray] | None = None  # stream, flags, and the block so far
        self._checked_headers: Mapping[bytes, bytes] | None = None  # the decoder gives the same object again
        self.last_stream = self._unacknowledged = 0
        self._idle_frames = self._idle_since_stream = 0
        self._ahead = ReadAhead(self.capacity)

    def data_received(self, data: bytes) -> None:
        ahead = self._ahead
        if not ahead.reads:
            if rest := self._parse(data):
                ahead.put_back(rest, self._application.calls_ended())
            elif not self.congested:
                return
        elif data:
            ahead.add(data, self._application.calls_ended())
        elif not self.congested:
            self._catch_up()
        if ahead.reads and not self.congested:
            self.ask_for_a_turn()
        if (self.congested or ahead.is_full()) and not self.is_ending():  # a peer that reads no answers gets no more
            self.transport.pause_reading()

    def _catch_up(self) -> None:
        """Calls are shed only if the queue is too long, and they have really waited for that many."""
        ahead, application, last_stream = self._ahead, self._application, self.last_stream
        waiting, (data, ended) = ahead.calls_waiting(), ahead.take()
        if min(waiting, application.calls_ended() - ended) > application.max_waiting_calls:
            self._streams.shed = []
        if rest := self._parse(data):
            ahead.put_back(rest, ended)
        if calls := (self.last_stream - last_stream) // 2:
            ahead.bytes_a_call = max(1, len(data) - len(rest)) / calls

    def _parse(self, data: bytes) -> bytes:
        """Gives what is left when the connection's turn ends."""
        if self._unread:
            data = self._unread + data
        position, size, rest = 0 if self._greeted else self._greet(data), len(data), b""
        next_look, turn_ends, looks = _BYTES_BETWEEN_LOOKS, 0.0, 0
        try:
            while size - position >= h2.HEAD_BYTES and self._greeted:
                if position > next_look:
                    next_look, now, looks = position + _BYTES_BETWEEN_LOOKS, monotonic(), looks + 1
                    if now > (turn_ends := turn_ends or now + TURN_SECONDS) or (
                        looks > LOOKS_A_TURN and self._streams.shed is None
                    ):
                        rest, position = data[position:], size
                        break
                word, flags, number = h2.HEAD.unpack_from(data, position)
                length, start = word >> 8, position + h2.HEAD_BYTES
                if length > MAX_FRAME_BYTES:
                    raise Violation("a frame over 16384 bytes", Reason.FRAME_SIZE_ERROR)
                if start + length > size:
                    break
                position = start + length
                self._on_frame(word & 255, flags, number & h2.STREAM_MASK, data[start:position])
        except Violation as violation:
            self._go_away(violation.reason, str(violation))
            return b""
        self._unread = data[position:]
        if self._changed:
            self._streams.update_budget()
        if self._streams.shed is not None:
            self._refuse_shed()
        return rest

    def _refuse_shed(self) -> None:
        shed, self._streams.shed = self._streams.shed, None
        if shed:
            pause = self.capacity.pacer.pause_for(len(shed) * UNREAD_REFUSAL_SECONDS)
            reply = self._application.shed(len(shed))
            asyncio.get_running_loop().call_later(pause, self._streams.answer_unopened, shed, reply)

    def _greet(self, data: bytes) -> int:
        if data.startswith(h2.PREFACE):
            self._greeted, self.idle_seconds = True, math.inf  # a gRPC client keeps its channel for as long as it likes
            settings = {
                h2.MAX_CONCURRENT_STREAMS: self._max_streams,
                h2.INITIAL_WINDOW_SIZE: h2.MAX_WINDOW,
                h2.MAX_HEADER_LIST_SIZE: MAX_HEADER_BYTES,
            }
            self.write(h2.settings_frame(settings) + h2.number_frame(h2.WINDOW_UPDATE, 0, _WINDOW))
            self._timers.start()
            return len(h2.PREFACE)
        if not h2.PREFACE.startswith(data):
            self.hang_up(self._application.not_http2)
            return len(data)
        return 0

    def _on_frame(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        if self._partial_block is not None:
            self._on_continuation(kind, flags, number, payload)
        elif kind == h2.DATA:
            self._unacknowledged += len(payload)
            if self._unacknowledged > _WINDOW // 2:
                self.write(h2.number_frame(h2.WINDOW_UPDATE, 0, self._unacknowledged))
                self._unacknowledged = 0
            self._on_data(number, h2.content_of(kind, flags, payload) if flags & h2.PADDED else payload, flags)
        elif kind == h2.HEADERS:
            block = h2.content_of(kind, flags, payload) if flags & (h2.PADDED | h2.PRIORITISED) else payload
            if flags & END_HEADERS:
                self._on_headers(number, flags, block)
            else:
                self._partial_block = (number, flags, bytearray(block))
        else:
            h2.check_control_frame(kind, flags, number, len(payload))
            self._on_control(kind, flags, number, payload)

    def _on_continuation(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        assert self._partial_block is not None
        first_number, first_flags, block = self._partial_block
        block += payload
        if kind != h2.CONTINUATION or number != first_number or len(block) > MAX_HEADER_BYTES:
            raise Violation(f"headers that are interrupted, or over the limit of {MAX_HEADER_BYTES} bytes")
        self._count_idle_frame()
        if flags & END_HEADERS:
            self._partial_block = None
            self._on_headers(number, first_flags, bytes(block))

    def _on_headers(self, number: int, flags: int, block: bytes) -> None:
        try:
            headers = self._decoder.decode(block)
        except ValueError as error:
            raise Violation(str(error), Reason.COMPRESSION_ERROR) from None
        if not number & 1:
            raise Violation("a client's streams have odd numbers")
        if number <= self.last_stream:
            return self._on_trailers(number, flags, headers)
        self.last_stream, self.quiet, streams = number, 0, self._streams
        if headers is not self._checked_headers:
            if not is_request(headers):
                return self.write(h2.number_frame(h2.RST_STREAM, number, Reason.PROTOCOL_ERROR))
            self._checked_headers = headers
        if self.refusal is not None or streams.closing or len(self._open) >= self._max_streams:
            return self._turn_away(number)
        if streams.shed is not None and self._application.may_shed(headers):
            return streams.shed.append(number)
        stream = self._open[number] = Stream(number, streams.initial_window, headers)
        self._changed.add(stream)
        if flags & END_STREAM:
            stream.receiving = False
        stream.receiver = self._application.open(streams, stream)
        if not stream.receiving and stream.receiver is not None:
            stream.receiver.received(b"", True)
        return None

    def _turn_away(self, number: int) -> None:
        if self._streams.closing:
            return self.write(h2.number_frame(h2.RST_STREAM, number, Reason.REFUSED_STREAM))
        error = self.refusal or Unavailable(
            f"{OVERLOADED}this connection has {self._max_streams} calls, the limit (grpc.max_concurrent_streams). "
            "Open another channel."
        )
        self._streams.turn_away(number, self._application.refusal(error))
        return None if self.refusal is None else self.wind_down()

    def _on_trailers(self, number: int, flags: int, trailers: Mapping[bytes, bytes]) -> None:
        is_malformed = not flags & END_STREAM or any(name.startswith(b":") for name in trailers)
        stream = self._open.get(number)
        if stream is None and is_malformed:
            raise Violation(f"stream {number} is closed, and cannot be opened")
        if stream is not None and stream.receiving and is_malformed:
            self._streams.reset(stream, Reason.PROTOCOL_ERROR)
        else:
            self._on_data(number, b"", flags)

    def _on_data(self, number: int, data: bytes, flags: int) -> None:
        stream = self._open.get(number)
        if not data and (stream is None or not flags & END_STREAM):
            self._count_idle_frame()
        if stream is None:  # what was on its way when we ended a stream is dropped
            self._require_opened(number)
        elif not stream.receiving:
            self._streams.reset(stream, Reason.STREAM_CLOSED)
        else:
            ended, receiver = flags & END_STREAM != 0, stream.receiver
            stream.receiving = not ended
            if stream.wait is not None:
                self._changed.add(stream)
            elif ended and receiver is not None and not receiver.lasting:  # it came whole, in this read
                self._changed.discard(stream)
            if receiver is not None:
                receiver.received(data, ended)

    def _require_opened(self, number: int) -> None:
        if number > self.last_stream or not number & 1:
            raise Violation(f"stream {number} was never opened")

    def _on_control(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        if kind == h2.WINDOW_UPDATE:
            return self._widen(number, int.from_bytes(payload) & h2.MAX_WINDOW)
        if kind == h2.RST_STREAM:
            return self._streams.abandon(self._open[number]) if number in self._open else self._require_opened(number)
        self._count_idle_frame()
        if kind == h2.PING and not flags & h2.ACK:
            self.write(frame(kind, h2.ACK, 0, payload))
        elif kind == h2.PING and payload == _FAREWELL and self._winding_down:
            self._name_last_stream()
        elif kind == h2.PING and payload == KEEPALIVE:
            self._timers.await_next_ping()
        elif kind == h2.SETTINGS and not flags & h2.ACK:
            if (window := h2.initial_window_in(payload)) is not None:
                self._streams.set_initial_window(window)
            self.write(frame(kind, h2.ACK, 0))
            self._streams.flush()
        return None

    def _widen(self, number: int, amount: int) -> None:
        if not amount:
            raise Violation("a window update of 0")
        if not number:
            self._streams.widen_connection(amount)
        elif number in self._open:
            self._streams.widen(self._open[number], amount)
        else:
            self._require_opened(number)

    def _count_idle_frame(self) -> None:
        """Of the kinds that cost us work and bring no call nearer to its end (section 10.5)."""
        if self._idle_since_stream != self.last_stream:
            self._idle_frames, self._idle_since_stream = 0, self.last_stream
        self._idle_frames += 1
        if self._idle_frames > MAX_IDLE_FRAMES:
            raise Violation(f"over {MAX_IDLE_FRAMES} frames a second that carry no call", Reason.ENHANCE_YOUR_CALM)

    def resume_writing(self) -> None:
        super().resume_writing()
        asyncio.get_running_loop().call_soon(self._streams.flush)

    def has_calls(self) -> bool:
        return bool(self._open or self._ahead.reads)

    def is_busy(self) -> bool:
        return self._streams.is_any_being_answered()

    def tick(self) -> None:
        self._idle_frames = 0
        self._streams.tick()
        super().tick()

    def dismiss(self, error: SalverError) -> None:
        if not self._greeted:
            return self.close()
        for stream in list(self._open.values()):
            self._streams.fail(stream, error)
        return self._go_away(Reason.NO_ERROR, str(error))

    def _go_away(self, reason: Reason, text: str) -> None:
        self.hang_up(h2.goaway_frame(self.last_stream, reason, text))
        self._forget()

    def wind_down(self) -> None:
        """A warning first. The last stream is named a round trip later, so that no call on its way is refused."""
        if not self._greeted:
            self.close()
        elif not self._winding_down:
            self._winding_down = True
            self.write(h2.goaway_frame(h2.STREAM_MASK, Reason.NO_ERROR) + frame(h2.PING, 0, 0, _FAREWELL))
            asyncio.get_running_loop().call_later(1, self._name_last_stream)

    def _name_last_stream(self) -> None:
        if not self._streams.closing:
            self.write(h2.goaway_frame(self.last_stream, Reason.NO_ERROR))
            self._streams.close_when_done()

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._forget()

    def _forget(self) -> None:
        self._timers.stop()
        self._ahead.clear()
        self._unread, self._partial_block = b"", None
        for stream in list(self._open.values()):
            self._streams.abandon(stream)
