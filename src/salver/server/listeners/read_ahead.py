"""What a connection has received while it waits for its turn on the event loop.

Left in the socket, those calls would be a queue of unknown length, which nothing could shed.
"""

from collections import deque

from salver.server.listeners.capacity import Capacity

_MAX_BYTES = 32 << 20
_SMALL_READ_BYTES = 64 << 10  # smaller ones are joined, so that each turn has enough to do


class ReadAhead:
    def __init__(self, capacity: Capacity) -> None:
        self.reads: deque[tuple[bytes, int]] = deque()  # each with the count of calls that had ended when it came
        self._capacity, self._bytes = capacity, 0

    def is_full(self) -> bool:
        return self._bytes > _MAX_BYTES or (self._bytes > 0 and self._capacity.room_to_read_ahead < 0)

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
        self._capacity.room_to_read_ahead -= growth
