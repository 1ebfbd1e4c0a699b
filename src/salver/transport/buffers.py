"""Memory that is kept while a peer is waited for: a request that is half sent, or a reply that is not yet read."""

from collections.abc import Callable
from operator import attrgetter

from salver.errors import DeadlineExceeded, SalverError, Unavailable

REQUEST_OVERHEAD = 8192  # the objects around an unfinished request, with room to spare
HEADER_OVERHEAD = 128
_PROGRESS_BYTES = 4096  # a trickle of less than this counts as a stall
_SMALL_CHUNK_BYTES = 1024


class Stalled(DeadlineExceeded):
    http_status = 408

    def __init__(self, seconds: int) -> None:
        super().__init__(
            f"The caller stopped sending its request, or reading its reply, for over {seconds} s, the limit "
            "(--max_stall_seconds)."
        )


class Budget:
    """Past the limit the largest holders are dropped, so that a few large requests cannot shut out the small ones."""

    def __init__(self, limit: int) -> None:
        self.used, self._limit, self._holds = 0, limit, set[Hold]()
        # No holder counts for more than this. So one of any size fits, with room beside it for ordinary traffic.
        self._most = limit - limit // 8

    def resize(self, hold: "Hold", size: int) -> None:
        """When a holder grows, it or any other may be dropped before this returns."""
        growth = min(size, self._most) - min(hold.size, self._most)
        self.used, hold.size = self.used + growth, size
        if size:
            self._holds.add(hold)
        else:
            self._holds.discard(hold)
        if growth > 0 and self.used > self._limit:
            self._make_room()

    def _make_room(self) -> None:
        """A little more than is needed, so that the next byte does not call for another sort."""
        error = Unavailable(
            f"The server holds over {self._limit:,} bytes of half-sent requests and unread replies, the limit "
            "(--max_buffered_bytes). Try again, with fewer large calls at once."
        )
        for hold in sorted(self._holds, key=attrgetter("size"), reverse=True):
            if self.used <= self._limit - self._limit // 64:
                break
            if hold.size:
                self.resize(hold, 0)
                hold.drop(error)


class Hold:
    """One holder's share of a budget. `drop` frees the memory, and tells the peer why if it can."""

    __slots__ = ("_mark", "drop", "size")

    def __init__(self, drop: Callable[[SalverError], None]) -> None:
        self.drop, self.size, self._mark = drop, 0, 0

    def has_moved(self, position: int) -> bool:
        """Whether a count of the holder's bytes has changed by a fair amount, since this last said so."""
        if abs(position - self._mark) < _PROGRESS_BYTES:
            return False
        self._mark = position
        return True


def gather(chunks: list[bytes], data: bytes) -> None:
    """Add to a list that is not empty. Small chunks are joined, since each costs some 40 bytes beside its own."""
    if len(chunks[-1]) < _SMALL_CHUNK_BYTES:
        chunks[-1] += data
    else:
        chunks.append(data)
