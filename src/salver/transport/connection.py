"""One connection, whatever protocol it speaks: its turns on the event loop, its time-outs, and its end."""

import asyncio
import math
from collections import deque
from typing import Protocol, cast

from salver.errors import SalverError
from salver.transport.buffers import Hold, Stalled
from salver.transport.capacity import Capacity

_MAX_BYTES = 32 << 20
_SMALL_READ_BYTES = 64 << 10  # smaller ones are joined, so that each turn has enough to do
LINGER_SECONDS = 2
TURN_SECONDS = 0.005  # after this long on one read, the rest of it waits until other connections have had their turn
_SMALL_WRITE_BYTES = 1024
_REFUSED_SECONDS = 5


class ReadAhead:
    def __init__(self, capacity: Capacity) -> None:
        self.reads: deque[tuple[bytes, int]] = deque()  # each with the count of calls that had ended when it came
        self._capacity, self._bytes = capacity, 0
        self.bytes_a_call = math.inf  # in this connection's last turn

    def calls_waiting(self) -> float:
        """On all connections, if their calls are the size of this one's. Once reading stops, nobody can tell."""
        return math.inf if self.is_full() else self._capacity.read_ahead_bytes / self.bytes_a_call

    def is_full(self) -> bool:
        capacity = self._capacity
        return self._bytes > (_MAX_BYTES if capacity.read_ahead_bytes <= capacity.max_read_ahead_bytes else 0)

    def add(self, data: bytes, ended: int) -> None:
        self._count(len(data))
        if len(self.reads[-1][0]) < _SMALL_READ_BYTES:
            data = self.reads.pop()[0] + data
        self.reads.append((data, ended))

    def take(self) -> tuple[bytes, int]:
        self._count(-len(self.reads[0][0]))
        return self.reads.popleft()

    def put_back(self, data: bytes, ended: int) -> None:
        self._count(len(data))
        self.reads.appendleft((data, ended))

    def clear(self) -> None:
        self._count(-self._bytes)
        self.reads.clear()

    def _count(self, growth: int) -> None:
        self._bytes += growth
        self._capacity.read_ahead_bytes += growth


class Owner(Protocol):
    capacity: Capacity

    def add(self, connection: "Connection") -> None: ...
    def discard(self, connection: "Connection") -> None: ...


class Connection(asyncio.Protocol):
    def __init__(self, owner: Owner, idle_seconds: float) -> None:
        self._owner, self.capacity, self.idle_seconds = owner, owner.capacity, idle_seconds
        self.quiet = 0  # seconds since it last had a call, or moved a fair number of bytes
        self.refusal: SalverError | None = None  # the answer to every call, if there was no place for it
        self.congested = False  # the peer is not keeping up with what is written
        self._backlog = Hold(lambda error: self.abort())
        self._hang_up: asyncio.TimerHandle | None = None
        self._turn_asked = False
        self._gathered: list[bytes] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = self.wire = cast(asyncio.Transport, transport)  # TLS replaces `transport`, and lies on `wire`
        address = transport.get_extra_info("peername")
        self.peer = str(address[0]) if isinstance(address, tuple) else ""
        self.refusal = self.capacity.enter(self)
        self._owner.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        """After a failed TLS handshake, this may be called twice."""
        self._owner.discard(self)
        self.capacity.leave(self)
        self.capacity.budget.resize(self._backlog, 0)
        if self._hang_up is not None:
            self._hang_up.cancel()

    def is_busy(self) -> bool:
        """Whether the peer is waiting for us, and not we for the peer."""
        raise NotImplementedError

    def dismiss(self, error: SalverError) -> None:
        """Close it now. Requests that it has begun get `error`."""
        raise NotImplementedError

    def wind_down(self) -> None:
        """Finish what is in flight, then close."""
        raise NotImplementedError

    def tick(self) -> None:
        """Called once a second. Setting a timer for each request would cost more than parsing it."""
        backlog = self.wire.get_write_buffer_size()
        if self.transport is not self.wire:
            backlog += self.transport.get_write_buffer_size()
        has_moved = self._backlog.has_moved(backlog) or (backlog and not self._backlog.size)
        self.quiet = 0 if has_moved or self.is_busy() else self.quiet + 1
        if backlog or self._backlog.size:
            self.capacity.budget.resize(self._backlog, backlog)
        if self.refusal is not None and self.quiet > _REFUSED_SECONDS:
            self.abort()
        elif backlog or self.is_ending():
            if self.quiet > self.capacity.stall_seconds:
                self.abort()
        elif self.quiet > self.idle_seconds:
            self.dismiss(Stalled(self.capacity.stall_seconds))

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.congested = False
        self.ask_for_a_turn()

    def ask_for_a_turn(self) -> None:
        """Soon, reading resumes and `data_received` is called with no new bytes, to go on with those that it has."""
        if not self._turn_asked:
            self._turn_asked = True
            asyncio.get_running_loop().call_soon(self._take_a_turn)

    def _take_a_turn(self) -> None:
        self._turn_asked = False
        if not self.is_ending():
            self.transport.resume_reading()
            self.data_received(b"")

    def is_ending(self) -> bool:
        return self._hang_up is not None or self.wire.is_closing() or self.transport.is_closing()

    def gather_writes(self) -> None:
        """Small writes wait for the end of this turn of the loop. A system call for each refusal would slow a flood."""
        if self._gathered is None:
            self._gathered = []
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        gathered, self._gathered = self._gathered, None
        if gathered:
            self.write(b"".join(gathered))

    def write(self, data: bytes) -> None:
        if self._gathered is not None:
            self._gathered.append(data)
            if len(data) > _SMALL_WRITE_BYTES:
                self._flush()
        elif self._hang_up is None and not self.transport.is_closing():
            self.transport.write(data)

    def hang_up(self, reply: bytes) -> None:
        """What the peer is still sending is read first, or a reset would destroy the reply."""
        if self.is_ending():
            return
        self._flush()
        self.transport.write(reply)
        self.quiet = 0
        self.data_received = self._linger  # type: ignore[method-assign]
        self.transport.set_protocol(self)  # uvloop keeps the methods that it was first given
        self._linger(b"")
        self.transport.resume_reading()
        if self.transport.can_write_eof():
            self.transport.write_eof()

    def _linger(self, data: bytes) -> None:
        if self._hang_up is not None:
            self._hang_up.cancel()
        self._hang_up = asyncio.get_running_loop().call_later(LINGER_SECONDS, self.transport.close)

    def close(self) -> None:
        self._flush()
        self.transport.close()

    def abort(self) -> None:
        self.transport.abort()
