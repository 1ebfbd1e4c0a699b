"""The order in which waiting jobs get their turns. It has no clock, no lock and no event loop.

First come, first served, until the queue overflows. What waits then is deferred: later jobs go ahead of it, so the
server is quick again as soon as a flood stops, and still answers all that it accepted. While the flood lasts, each
job is deferred in its turn, and the order hardly changes.
"""

import math
from collections import OrderedDict
from itertools import islice

from salver.scheduling.admission import DEFERRED_TURN, Backlog, Claim, Overflow, patience_of
from salver.scheduling.jobs import Job, next_batch


class JobQueue:
    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self._fresh: OrderedDict[Job, Claim] = OrderedDict()
        self._deferred: OrderedDict[Job, Claim] = OrderedDict()
        self._joined = 0  # since it last overflowed
        self._overtaken = 0  # turns in a row that went ahead of deferred jobs

    def __contains__(self, job: Job) -> bool:
        return job in self._fresh or job in self._deferred

    def join(self, job: Job, claim: Claim, now: float, vacancy: bool) -> None:
        """Raises Unavailable if it is refused."""
        try:
            self._backlog.admit(claim, patience_of(job.deadline, now), vacancy)
        except Overflow:
            self._defer(now)
            raise
        self._fresh[job] = claim
        self._joined += 1
        self._backlog.add(claim)

    def leave(self, job: Job) -> None:
        if claim := self._fresh.pop(job, None):
            self._backlog.remove(claim)
        elif claim := self._deferred.pop(job, None):
            self._backlog.remove(claim, deferred=True)

    def take(self, sharers: int, now: float) -> list[Job]:
        """A fair share for one of `sharers` threads. A job that would be late is dropped, and left to its timer."""
        backlog, batch = self._backlog, list[Job]()
        while backlog.requests and not batch:
            deferred = bool(self._deferred) and (not self._fresh or self._overtaken == DEFERRED_TURN - 1)
            self._overtaken = self._overtaken + 1 if self._deferred and not deferred else 0
            line = self._deferred if deferred else self._fresh
            for job in next_batch(line, math.ceil(len(line) / sharers)):
                backlog.remove(claim := line.pop(job), deferred)
                if job.deadline is None or backlog.is_worth_starting(claim, job.deadline - now):
                    batch.append(job)
        return batch

    def _defer(self, now: float) -> None:
        """A job that has no time to wait for the whole queue keeps its place. Only newcomers are looked at."""
        newest, wait = [*islice(reversed(self._fresh), self._joined)], self._backlog.wait
        self._joined = 0
        for job in reversed(newest):
            if patience_of(job.deadline, now) > wait:
                claim = self._deferred[job] = self._fresh.pop(job)
                self._backlog.defer(claim)
