"""The open streams of one HTTP/2 connection: what each is sent, within the peer's windows, and what each holds."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Protocol

from salver.errors import SalverError
from salver.transport.buffers import HEADER_OVERHEAD, REQUEST_OVERHEAD, Hold, Stalled
from salver.transport.connection import Connection
from salver.transport.http2 import frames as h2
from salver.transport.http2.frames import END_HEADERS, END_STREAM, MAX_FRAME_BYTES, Reason, Violation, frame
from salver.transport.http2.header_blocks import NO_DYNAMIC_TABLE

_BATCH_BYTES = 1 << 20  # of one stream, before the next has its turn
_TURNS = 10  # a stream may wait this many times the stall limit while others on its slow link are moving
_NOTHING = memoryview(b"")
_head = h2.HEAD.pack  # as `frame` does, for the three frames of every reply


class Receiver(Protocol):
    """What the application keeps for one stream."""

    lasting: bool  # the stream may stay open with nothing to say

    def received(self, data: bytes, ended: bool) -> None: ...

    def buffered_bytes(self) -> int: ...

    def fail(self, error: SalverError) -> None:
        """Stop, and end the stream with trailers."""

    def abandon(self) -> None:
        """The caller has gone."""


class Stream:
    __slots__ = ("begun", "headers", "id", "receiver", "receiving", "trailers", "unsent", "wait", "window")

    def __init__(self, number: int, window: int, headers: Mapping[bytes, bytes]) -> None:
        self.id, self.window, self.headers = number, window, headers
        self.receiving, self.begun = True, False  # the request has more to come; the reply's headers have gone
        self.receiver: Receiver | None = None
        self.unsent = _NOTHING  # what waits for the peer's window to open
        self.trailers: bytes | None = None
        self.wait: _Wait | None = None


class _Wait(Hold):
    """For a stream whose next step is the peer's."""

    __slots__ = ("overhead", "quiet")

    def __init__(self, drop: Callable[[SalverError], None], headers: Mapping[bytes, bytes]) -> None:
        super().__init__(drop)
        self.overhead = REQUEST_OVERHEAD + sum(HEADER_OVERHEAD + len(name) + len(headers[name]) for name in headers)
        self.quiet = 0  # seconds


class Streams:
    def __init__(self, connection: Connection) -> None:
        self.open: dict[int, Stream] = {}
        self.connection, self._write, self._budget = connection, connection.write, connection.capacity.budget
        self.initial_window = self._window = h2.DEFAULT_WINDOW
        self.closing = False  # no more are opened, and the connection ends with the last
        self.changed: set[Stream] = set()  # those whose memory is counted again at the end of this read
        self.shed: list[int] | None = None  # if set, the rest of this read's calls are refused, and listed here
        self._ready: dict[int, Stream] = {}  # those with something unsent that their own windows allow, in turn
        self._waiting: set[Stream] = set()
        self._quiet = 0  # seconds since any of those moved
        self._block_prefix = NO_DYNAMIC_TABLE

    def send(self, stream: Stream, headers: bytes = b"", data: bytes = b"", trailers: bytes | None = None) -> None:
        """`headers` and `trailers` are encoded blocks that fit a frame. Trailers, even empty ones, end the stream."""
        number, size = stream.id, len(data)
        if number not in self.open:
            return
        if headers and self._block_prefix:
            headers, self._block_prefix = self._block_prefix + headers, b""
        start = _head(len(headers) << 8 | h2.HEADERS, END_HEADERS, number) + headers if headers else b""
        if trailers and 0 < size <= MAX_FRAME_BYTES and self._window >= size <= stream.window and not stream.unsent:
            self._window -= size
            return self._finish(stream, start + _head(size << 8 | h2.DATA, 0, number) + data, trailers)
        if trailers is not None and not data and not stream.unsent:
            return self._finish(stream, start, trailers)
        self._write(start)
        stream.begun, stream.trailers = True, trailers
        if data:
            stream.unsent = memoryview(stream.unsent.tobytes() + data)
            self._ready[number] = stream
            self.flush()
        return self._update_budget(stream)

    def flush(self) -> None:
        """Each step sends something or sets a stream aside, so a peer cannot make us go over them all for nothing."""
        while self._ready and self._window > 0 and not self.connection.congested:
            stream = self._ready.pop(next(iter(self._ready)))
            if (size := min(_BATCH_BYTES, self._window, stream.window, len(stream.unsent))) <= 0:
                continue
            data, stream.unsent = stream.unsent[:size], stream.unsent[size:] or _NOTHING
            self._window, stream.window = self._window - size, stream.window - size
            parts = [data[at : at + MAX_FRAME_BYTES] for at in range(0, size, MAX_FRAME_BYTES)]
            frames = b"".join(
                [each for part in parts for each in (_head(len(part) << 8 | h2.DATA, 0, stream.id), part)]
            )
            if stream.unsent:
                self._ready[stream.id] = stream
            if stream.unsent or stream.trailers is None:
                self._write(frames)
            else:
                self._finish(stream, frames, stream.trailers)

    def widen_connection(self, amount: int) -> None:
        self._window = _checked(self._window + amount)
        self.flush()

    def widen(self, stream: Stream, amount: int) -> None:
        if stream.window + amount > h2.MAX_WINDOW:
            return self.reset(stream, Reason.FLOW_CONTROL_ERROR)
        stream.window += amount
        if stream.unsent:
            self._ready[stream.id] = stream
        return self.flush()

    def set_initial_window(self, size: int) -> None:
        change, self.initial_window = size - self.initial_window, size
        for stream in self.open.values() if change else ():
            stream.window = _checked(stream.window + change)
            if stream.unsent:
                self._ready[stream.id] = stream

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
        del self.open[stream.id]
        stream.receiver = None
        if stream.wait is not None:
            self._release(stream)
        if self.closing:
            self.close_when_done()

    def turn_away(self, number: int, block: bytes) -> None:
        """Answer a stream that is not opened. The reset tells the caller that it is safe to try again."""
        block, self._block_prefix = self._block_prefix + block, b""
        reply = frame(h2.HEADERS, END_HEADERS | END_STREAM, number, block)
        self._write(reply + h2.number_frame(h2.RST_STREAM, number, Reason.REFUSED_STREAM))

    def answer_unopened(self, numbers: list[int], block: bytes) -> None:
        """With no reset, since gRPC's clients would send each call again at once."""
        start = len(block) << 8 | h2.HEADERS
        self._write(b"".join([_head(start, END_HEADERS | END_STREAM, number) + block for number in numbers]))

    def reset(self, stream: Stream, reason: Reason) -> None:
        self._write(h2.number_frame(h2.RST_STREAM, stream.id, reason))
        self.abandon(stream)

    def abandon(self, stream: Stream) -> None:
        del self.open[stream.id]
        self._ready.pop(stream.id, None)
        self._release(stream)
        receiver, stream.receiver, stream.unsent = stream.receiver, None, _NOTHING
        if receiver is not None:
            receiver.abandon()
        if self.closing:
            self.close_when_done()

    def fail(self, stream: Stream, error: SalverError) -> None:
        self._ready.pop(stream.id, None)
        stream.unsent = _NOTHING
        if stream.receiver is None:
            self.reset(stream, Reason.CANCEL)
        else:
            stream.receiver.fail(error)

    def close_when_done(self) -> None:
        self.closing = True
        if not self.open and not self.connection.is_ending():
            self.connection.close()

    def update_budget(self) -> None:
        while self.changed:
            self._update_budget(self.changed.pop())

    def _update_budget(self, stream: Stream) -> None:
        receiver = stream.receiver
        if stream.id not in self.open or not (stream.receiving or stream.unsent or (receiver and receiver.lasting)):
            return self._release(stream)
        if (wait := stream.wait) is None:
            wait = stream.wait = _Wait(partial(self.fail, stream), stream.headers)
            self._waiting.add(stream)
        # A reply is one object, so all of it is kept until its last byte has gone.
        size = len(stream.unsent.obj) + (receiver.buffered_bytes() if receiver else 0)  # type: ignore[arg-type]
        return self._budget.resize(wait, wait.overhead + size)

    def _release(self, stream: Stream) -> None:
        if stream.wait is not None:
            self._budget.resize(stream.wait, 0)
            self._waiting.remove(stream)
            self.changed.discard(stream)
            stream.wait = None

    def is_any_being_answered(self) -> bool:
        return len(self.open) > len(self._waiting)

    def tick(self) -> None:
        """Called once a second, to end those that have stalled."""
        limit = self.connection.capacity.stall_seconds
        self._quiet += 1
        for stream in list(self._waiting):
            if (wait := stream.wait) is None:
                continue
            receiver = stream.receiver
            pending = len(stream.unsent) + (receiver.buffered_bytes() if receiver else 0)
            if wait.has_moved(pending):
                wait.quiet = self._quiet = self.connection.quiet = 0
            elif not pending and receiver is not None and receiver.lasting:
                wait.quiet = 0
            else:
                wait.quiet += 1
            if wait.quiet > (limit if self._quiet > limit else _TURNS * limit):
                self.fail(stream, Stalled(limit))


def _checked(window: int) -> int:
    if window > h2.MAX_WINDOW:
        raise Violation("a window over 2^31 - 1", Reason.FLOW_CONTROL_ERROR)
    return window
