"""One model's recent requests. Each usage has a line of its own, so a busy signature cannot push out a rare one."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

from salver.engines.plan import Tensors
from salver.rollout.guard.traffic import Recorded, Usage
from salver.wire.dtypes import bytes_in

MAX_REQUESTS, MAX_BYTES, MAX_USAGES = 50, 64 << 20, 64
FORGET_AFTER = 24 * 3600.0  # seconds between a usage's last request and the model's


@dataclass(slots=True)
class _Line:
    seen: float
    requests: deque[tuple[Tensors, int]] = field(default_factory=deque)  # with their sizes, oldest first


class Sample:
    def __init__(self) -> None:
        self._lines: dict[Usage, _Line] = {}  # the least recently seen first
        self._count = self._bytes = 0

    def add(self, request: Recorded, now: float) -> None:
        usage, inputs = request
        line = self._lines.pop(usage) if usage in self._lines else _Line(now)
        self._lines[usage], line.seen = line, now
        # Half the room at most, so that no one request empties the sample.
        if inputs is not None and (size := sum(map(bytes_in, inputs.values()))) <= MAX_BYTES // 2:
            # Copies, since a view keeps all of a larger buffer alive.
            line.requests.append(({alias: array.copy() for alias, array in inputs.items()}, size))
            self._count, self._bytes = self._count + 1, self._bytes + size
        while len(self._lines) > MAX_USAGES or now - next(iter(self._lines.values())).seen > FORGET_AFTER:
            stale = self._lines.pop(next(iter(self._lines)))
            while stale.requests:
                self._drop_oldest(stale)
        while self._bytes > MAX_BYTES:
            self._drop_oldest(max(self._lines.values(), key=lambda each: sum(size for _, size in each.requests)))
        if self._count > MAX_REQUESTS:
            self._drop_oldest(max(self._lines.values(), key=lambda each: len(each.requests)))

    def _drop_oldest(self, line: _Line) -> None:
        self._count, self._bytes = self._count - 1, self._bytes - line.requests.popleft()[1]

    def recorded(self, room: int = MAX_BYTES) -> Iterator[Recorded]:
        """Every usage, then requests from each line in turn, newest first, until they have filled `room` bytes."""
        yield from (Recorded(usage, None) for usage in self._lines)
        for turn in zip_longest(*(reversed(line.requests) for line in self._lines.values())):
            for usage, request in zip(self._lines, turn, strict=True):
                if request is not None and room > 0:
                    room -= request[1]
                    yield Recorded(usage, request[0])
