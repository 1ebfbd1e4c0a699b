"""The order in which waiting jobs get their turns. It has no clock, no lock and no event loop.

First come, first served, until the queue overflows. What waits then is deferred: later jobs go ahead of it, so the
server is quick again as soon as a flood stops, and still answers all that it accepted. While the flood lasts, each
job is deferred in its turn, and the order hardly changes.

A job under BatchingRules is never deferred. It waits with its group, until they fill a batch or its timeout passes.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice

from salver.engines.plan import Plan
from salver.errors import Unavailable
from salver.scheduling.admission import DEFERRED_TURN, Backlog, Claim, Overflow, patience_of
from salver.scheduling.batcher import next_batch, next_of_a_kind
from salver.scheduling.jobs import Group, Job

_LONG_RUN = 0.002  # seconds; many shorter runs fit an ordinary batch


@dataclass(slots=True, eq=False)
class _GroupLine:
    full_at: int  # rows
    rows: int = 0
    jobs: OrderedDict[Job, Claim] = field(default_factory=OrderedDict)


class JobQueue:
    def __init__(self, backlog: Backlog, batch_backlog: Backlog) -> None:
        """Jobs under rules are counted in `batch_backlog`, since other threads run them."""
        self._backlog, self._batch_backlog = backlog, batch_backlog
        self._fresh: OrderedDict[Job, Claim] = OrderedDict()
        self._deferred: OrderedDict[Job, Claim] = OrderedDict()
        self._joined = 0  # since it last overflowed
        self._overtaken = 0  # turns in a row that went ahead of deferred jobs
        self._lines: dict[Group | None, _GroupLine] = {}
        self._rows = Counter[Plan]()  # in those lines
        self.due: OrderedDict[_GroupLine, None] = OrderedDict()  # those that have a batch to run

    def __contains__(self, job: Job) -> bool:
        line = self._lines.get(job.group)
        return job in self._fresh or job in self._deferred or (line is not None and job in line.jobs)

    def admit(self, job: Job, claim: Claim, now: float, vacancy: bool = False) -> None:
        """Raises Unavailable if it is refused."""
        patience, rules = patience_of(job.deadline, now), job.rules
        if rules is None:
            try:
                self._backlog.admit(claim, patience, vacancy)
            except Overflow:
                self._defer(now)
                raise
        # Counted in rows, or a few requests of different shapes would fill the queue with a batch each.
        elif self._rows[job.shape.plan] + claim.units > rules.max_queued_batches * rules.max_request_rows:
            raise Unavailable(
                "The batch scheduling queue to which this task was submitted is full "
                f"(max_enqueued_batches is {rules.max_queued_batches}). Try again after a pause."
            )
        else:
            self._batch_backlog.admit(claim, patience)

    def join(self, job: Job, claim: Claim, now: float, vacancy: bool = False) -> None:
        """Raises Unavailable if it is refused."""
        if not job.is_part:
            self.admit(job, claim, now, vacancy)
        if (rules := job.rules) is None:
            self._fresh[job] = claim
            self._joined += 1
            self._backlog.add(claim)
        else:
            line = self._lines.get(job.group) or self._lines.setdefault(job.group, _GroupLine(rules.max_run_rows))
            line.jobs[job], job.timed_out = claim, not rules.timeout
            self._batch_backlog.add(claim)
            self._count_rows(job, line, claim.units)

    def leave(self, job: Job) -> None:
        if claim := self._fresh.pop(job, None):
            self._backlog.remove(claim)
        elif claim := self._deferred.pop(job, None):
            self._backlog.remove(claim, deferred=True)
        elif (line := self._lines.get(job.group)) and (claim := line.jobs.pop(job, None)):
            self._batch_backlog.remove(claim)
            self._count_rows(job, line, -claim.units)

    def time_out(self, job: Job) -> None:
        """Its batch waits no longer to fill."""
        job.timed_out = True
        if (line := self._lines.get(job.group)) and job in line.jobs:
            self.due[line] = None

    def take(self, sharers: int, now: float) -> list[Job]:
        """A fair share for one of `sharers` threads. A job that would be late is dropped, and left to its timer."""
        backlog, batch = self._backlog, list[Job]()
        while backlog.requests and not batch:
            deferred = bool(self._deferred) and (not self._fresh or self._overtaken == DEFERRED_TURN - 1)
            self._overtaken = self._overtaken + 1 if self._deferred and not deferred else 0
            line = self._deferred if deferred else self._fresh
            for job in _next_share(line, math.ceil(len(line) / sharers), now):
                backlog.remove(claim := line.pop(job), deferred)
                if job.deadline is None or backlog.is_worth_starting(claim, job.deadline - now):
                    batch.append(job)
        return batch

    def due_batch(self) -> list[Job]:
        """The next of the batches under rules, if any is due."""
        return next_batch(next(iter(self.due)).jobs) if self.due else []

    def take_due(self, batch: list[Job], now: float) -> list[Job]:
        """As `take`, for what `due_batch` has just given. The groups that are due take turns."""
        if not batch:
            return batch
        line, _ = self.due.popitem(last=False)
        run = Claim(line.jobs[batch[0]].pace, 0, sum([job.shape.rows for job in batch]))
        for job in batch:
            self._batch_backlog.remove(line.jobs.pop(job))
        self._count_rows(batch[0], line, -run.units)
        is_worth_starting = self._batch_backlog.is_worth_starting
        return [job for job in batch if job.deadline is None or is_worth_starting(run, job.deadline - now)]

    def _count_rows(self, job: Job, line: _GroupLine, change: int) -> None:
        line.rows += change
        self._rows[job.shape.plan] += change
        if line.rows >= line.full_at or (line.jobs and next(iter(line.jobs)).timed_out):
            self.due[line] = None
        else:
            self.due.pop(line, None)
        if not line.jobs:
            del self._lines[job.group]
            if not self._rows[job.shape.plan]:
                del self._rows[job.shape.plan]

    def _defer(self, now: float) -> None:
        """A job that has no time to wait for the whole queue keeps its place. Only newcomers are looked at."""
        newest, wait = [*islice(reversed(self._fresh), self._joined)], self._backlog.wait
        self._joined = 0
        for job in reversed(newest):
            if patience_of(job.deadline, now) > wait:
                claim = self._deferred[job] = self._fresh.pop(job)
                self._backlog.defer(claim)


def _next_share(line: Collection[Job], most: int, now: float) -> list[Job]:
    first = next(iter(line))
    if first.group is not None and first.shape.seconds > _LONG_RUN and first.shape.plan.traits.streams_weights:
        return next_of_a_kind(line, most, now)
    return next_batch(line, most)
