"""A request in a scheduler, what is known of others like it, and the run that answers it."""

import asyncio
import math
from contextvars import Context
from dataclasses import dataclass, field
from typing import TypeAlias

from salver.engines.plan import Plan, Tensors
from salver.errors import DeadlineExceeded
from salver.scheduling.admission import Claim, Pace
from salver.scheduling.batching_rules import BatchingRules
from salver.telemetry.trace_context import Timeline
from salver.wire.dtypes import Array, bytes_in

Outputs: TypeAlias = dict[str, Array]


@dataclass(slots=True, eq=False, weakref_slot=True)
class Group:
    """Requests that are alike enough to be joined, and what the model has shown about them."""

    rules: BatchingRules | None  # None without --enable_batching
    proven: bool  # every output has the batch as its dim 0
    batchable: bool = True
    pace: Pace = field(default_factory=Pace)  # under rules, a row's share of a full batch


@dataclass(slots=True, eq=False, kw_only=True)
class Timing:
    seconds: float = math.inf

    def took(self, seconds: float) -> None:
        """The estimate falls at once but rises by steps, since one slow run is usually the scheduler's doing."""
        self.seconds = min(seconds, self.seconds * 1.5)


@dataclass(slots=True, eq=False)
class Shape(Timing):
    """What is known about requests of one plan and one size."""

    plan: Plan
    rows: int
    group: Group | None
    pace: Pace = field(default_factory=Pace)  # a request's share of a run, when there is a queue


@dataclass(slots=True, eq=False)
class Job:
    inputs: Tensors
    shape: Shape
    deadline: float | None
    arrived: float
    answer: "asyncio.Future[Outputs]"
    trace: Timeline | None
    group: Group | None = None  # None if it runs alone
    rules: BatchingRules | None = None  # its group's
    context: Context | None = None  # its caller's, for a run that calls other models
    is_part: bool = False  # of a request that was split, and admitted as a whole
    # The rest is for a job in the queue.
    claim: Claim | None = None
    timed_out: bool = False  # it waits no longer for its batch to fill
    deadline_timer: asyncio.TimerHandle | None = None
    batch_timer: asyncio.TimerHandle | None = None

    def new_claim(self) -> Claim:
        size = sum(map(bytes_in, self.inputs.values()))
        if self.group is None or self.rules is None:
            return Claim(self.shape.pace, size)
        return Claim(self.group.pace, size, self.shape.rows)

    def fail(self, error: Exception) -> None:
        if not self.answer.done():
            self.answer.set_exception(error)


@dataclass(slots=True)
class Run:
    jobs: list[Job]  # none, if they were tried again in other runs
    outcome: list[Outputs] | Exception  # for each job
    started: float
    seconds: float  # 0 if it failed
    engine: str
    batch_size: int = 0  # with its padding; 0 unless it was made under rules
    padding: int = 0


def too_late(rules: BatchingRules | None = None) -> DeadlineExceeded:
    if rules is not None:
        return DeadlineExceeded("Timed out in a batch. Allow more time, or lower batch_timeout_micros.")
    return DeadlineExceeded("Timed out waiting for the model's answer. Allow more time, or send fewer rows at once.")
