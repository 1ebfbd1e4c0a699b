"""What a connection has received while it waits for its turn on the event loop.

Left in the socket, those calls would be a queue of unknown length, which nothing could shed.
"""

import math
from collections import deque

from salver.server.listeners.capacity import Capacity

_MAX_BYTES = 32 << 20
_SMALL_READ_BYTES = 64 << 10  # smaller ones are joined, so that each turn has enough to do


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
