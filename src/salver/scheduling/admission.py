"""Whether a request may join a queue. Only arithmetic: no clock, no lock and no event loop."""

import math
from collections import deque
from dataclasses import dataclass, field
from statistics import median_low
from typing import NamedTuple

from salver.errors import Unavailable
from salver.wire.limits import OVERLOADED

_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 5  # a graph's first runs are slow, and say little about the rest
_SAFETY = 1.5  # under a flood, the head of a queue is always out of time, unless it is passed over a little early
_DEEP_QUEUE_RUNS, _DEEP_SAFETY = 8, 3.0  # with that much behind it, no run need be risked on a close call
_OVERLOADED = OVERLOADED + "{}. Try again after a pause."
DEFERRED_TURN = 4  # deferred work gets one turn in this many, however much is ahead of it


class Overflow(Unavailable):
    """A queue is at one of its limits."""


class LoopOverflow(Overflow):
    """Too many wait to run on the event loop. Until its next turn, more like this one need not even be decoded."""

    @staticmethod
    def past(limit: float) -> "LoopOverflow":
        return LoopOverflow(_OVERLOADED.format(f"{limit} requests are ahead of this one (--max_waiting_requests)"))


class QueueLimits(NamedTuple):
    requests: float = math.inf
    bytes: float = math.inf
    seconds: float = 0.0  # 0 for no limit


@dataclass(slots=True, eq=False)
class Pace:
    """How long a worker takes over one unit of one kind of work. It errs on the short side, and is 0 until known."""

    seconds: float = 0.0
    waiting: int = 0  # units
    deferred: int = 0  # of those
    samples: deque[float] = field(default_factory=lambda: deque(maxlen=_MOST_SAMPLES))


class Claim(NamedTuple):
    """What one request adds to a queue."""

    pace: Pace
    bytes: int
    units: int = 1


class Backlog:
    """The work that waits in one queue."""

    def __init__(self, limits: QueueLimits, workers: int, waits_for: str = "for this signature") -> None:
        self._limits, self._workers, self._waits_for = limits, workers, waits_for
        self.requests = self.bytes = 0
        self._seconds = self._deferred_seconds = 0.0

    @property
    def wait(self) -> float:
        """The seconds until all of it has had its turn, leaving out the runs that have begun."""
        return self._seconds / self._workers

    @property
    def newcomers_wait(self) -> float:
        ahead = (self._seconds - self._deferred_seconds) * DEFERRED_TURN / (DEFERRED_TURN - 1)
        return min(ahead, self._seconds) / self._workers

    def admit(self, claim: Claim, patience: float = math.inf, vacancy: bool = False) -> None:
        """Raises Unavailable, or lets the request be added.

        `patience` is the time left to its deadline. With a `vacancy`, a worker is free to start on it now.
        """
        limits, own = self._limits, claim.pace.seconds * claim.units
        if self.requests >= limits.requests:
            reason = f"{self.requests} requests already wait {self._waits_for} (--max_waiting_requests)"
        elif vacancy or not self.requests:
            return
        elif self.bytes + claim.bytes > limits.bytes:
            reason = f"over {limits.bytes:,} bytes would wait {self._waits_for} (--max_waiting_bytes)"
        elif 0 < limits.seconds < self.wait:
            reason = f"the wait {self._waits_for} is over {limits.seconds:g} s (--max_waiting_seconds)"
        # A deadline too short even for an idle server is not the queue's fault.
        elif own <= patience < (wait := self.newcomers_wait) + own:
            reason = f"after a wait of {wait:.3g} s {self._waits_for}, the answer would miss the request's deadline"
            raise Unavailable(_OVERLOADED.format(reason))
        else:
            return
        raise Overflow(_OVERLOADED.format(reason))

    def is_worth_starting(self, claim: Claim, patience: float) -> bool:
        """For a request that has left the queue: not if it would probably be late, while others need the workers."""
        own = claim.pace.seconds * claim.units if self.requests >= self._workers else 0.0
        return patience > own * (_DEEP_SAFETY if self.wait > _DEEP_QUEUE_RUNS * own else _SAFETY)

    def add(self, claim: Claim) -> None:
        self.requests += 1
        self.bytes += claim.bytes
        self._seconds += claim.pace.seconds * claim.units
        claim.pace.waiting += claim.units

    def defer(self, claim: Claim) -> None:
        """It stays, but newcomers go ahead of it."""
        self._deferred_seconds += claim.pace.seconds * claim.units
        claim.pace.deferred += claim.units

    def remove(self, claim: Claim, deferred: bool = False) -> None:
        self.requests -= 1
        self.bytes -= claim.bytes
        self._seconds -= claim.pace.seconds * claim.units
        claim.pace.waiting -= claim.units
        if deferred:
            self._deferred_seconds -= claim.pace.seconds * claim.units
            claim.pace.deferred -= claim.units
        if not self.requests:  # no drift
            self._seconds = self._deferred_seconds = 0.0

    def measured(self, pace: Pace, seconds: float) -> None:
        """One unit took this long. The estimate falls at once, and rises only when most recent runs agree."""
        pace.samples.append(seconds)
        if len(pace.samples) >= _FEWEST_SAMPLES:
            estimate = min(seconds, median_low(pace.samples))
            self._seconds += (estimate - pace.seconds) * pace.waiting
            self._deferred_seconds += (estimate - pace.seconds) * pace.deferred
            pace.seconds = estimate


def patience_of(deadline: float | None, now: float) -> float:
    return math.inf if deadline is None else deadline - now
