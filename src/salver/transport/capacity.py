"""What the listeners of one process share: places for connections, memory, and the time for refusals."""

from operator import attrgetter
from time import monotonic
from typing import Protocol

from salver.errors import SalverError, Unavailable
from salver.transport.buffers import Budget
from salver.wire.limits import OVERLOADED

# The pause that each refusal earns: about ten times the CPU time that it took.
DECODED_REFUSAL_SECONDS, UNREAD_REFUSAL_SECONDS = 0.001, 0.00006
_FREE_SECONDS = 1.0  # of those pauses are forgiven, so that a burst is refused at once
_LONGEST_PAUSE = 1.0
_IDLE_TICKS = 2  # so at least a second: a caller that is between two calls keeps its place


class Pacer:
    """A caller that sends again as soon as it is refused would keep the event loop busy with refusals alone."""

    def __init__(self) -> None:
        self._due = 0.0

    def pause_for(self, seconds: float) -> float:
        """How long to keep back refusals that have earned `seconds`. It is 0 unless they come thick and fast."""
        now = monotonic()
        self._due = min(max(self._due, now - _FREE_SECONDS) + seconds, now + _LONGEST_PAUSE)
        return max(0.0, self._due - now)


class _Connection(Protocol):
    quiet: int

    def is_busy(self) -> bool: ...
    def dismiss(self, error: SalverError) -> None: ...
    def abort(self) -> None: ...


class Capacity:
    def __init__(self, connections: int, leaving: int, buffered_bytes: int, stall_seconds: int) -> None:
        """`leaving` more connections may stay for a moment, to be told that there is no place for them."""
        self.budget, self.stall_seconds, self.pacer = Budget(buffered_bytes), stall_seconds, Pacer()
        self.read_ahead_bytes, self.max_read_ahead_bytes = 0, buffered_bytes // 4  # no caller is dropped for these
        self.max_connections, self._max_leaving = connections, leaving
        self._placed: set[_Connection] = set()
        self._leaving: dict[_Connection, None] = {}  # oldest first
        self._idle: list[_Connection] | None = None  # longest last; found at most once a tick

    def enter(self, connection: _Connection) -> SalverError | None:
        """The answer to each of its calls, if it gets no place."""
        if len(self._placed) >= self.max_connections:
            error = Unavailable(
                f"{OVERLOADED}it has {self.max_connections:,} connections, the limit (--max_connections). "
                "Try again, and share connections between calls."
            )
            idle = self._longest_idle()
            self._mark_leaving(idle or connection)
            if idle is None:
                return error
            idle.dismiss(error)
        self._placed.add(connection)
        return None

    def leave(self, connection: _Connection) -> None:
        self._placed.discard(connection)
        self._leaving.pop(connection, None)

    def tick(self) -> None:
        self._idle = None

    def _longest_idle(self) -> _Connection | None:
        if self._idle is None:
            self._idle = sorted((each for each in self._placed if each.quiet >= _IDLE_TICKS), key=attrgetter("quiet"))
        while self._idle:
            connection = self._idle.pop()
            if connection in self._placed and connection.quiet >= _IDLE_TICKS and not connection.is_busy():
                return connection
        return None

    def _mark_leaving(self, connection: _Connection) -> None:
        self._placed.discard(connection)
        if len(self._leaving) >= self._max_leaving:
            oldest = next(iter(self._leaving))
            del self._leaving[oldest]
            oldest.abort()
        self._leaving[connection] = None
