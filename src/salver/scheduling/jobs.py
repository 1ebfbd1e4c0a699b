"""A request in a scheduler, and the running of one or several of them as one."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from time import monotonic
from typing import TypeAlias

from salver.engines.plan import Plan, Tensors
from salver.scheduling.admission import Claim, Pace
from salver.scheduling.merging import cut, join
from salver.telemetry.trace_context import UNTRACED, TraceContext, record_run
from salver.wire.dtypes import Array, bytes_in

Outputs: TypeAlias = dict[str, Array]
# Runs one plan, given the inputs and the deadline: through its scheduler, or through something in front of that.
Queue: TypeAlias = Callable[[Tensors, float | None], Awaitable[Outputs]]
LONGEST_MERGED_RUN = 0.025  # seconds


@dataclass(slots=True)
class Shape:
    """What is known about requests of one plan and one size."""

    plan: Plan
    rows: int
    group: object | None  # the same for requests that can share a run
    seconds: float = math.inf
    pace: Pace = field(default_factory=Pace)  # a request's share of a run, when there is a queue

    def took(self, seconds: float) -> None:
        """The estimate falls at once but rises by steps, since one slow run is usually the scheduler's doing."""
        self.seconds = min(seconds, self.seconds * 1.5)


@dataclass(slots=True, eq=False)
class Job:
    inputs: Tensors
    shape: Shape
    deadline: float | None
    arrived: float
    answer: "asyncio.Future[Outputs]"
    trace: TraceContext
    # These two are for a job that has been handed to the threads.
    claim: Claim | None = None
    timer: asyncio.TimerHandle | None = None

    def fail(self, error: Exception) -> None:
        if not self.answer.done():
            self.answer.set_exception(error)


@dataclass(slots=True)
class Run:
    jobs: list[Job]
    results: list[Outputs] | list[Exception]
    started: float
    seconds: float  # 0 if it failed
    engine: str


def next_batch(jobs: Iterable[Job], most: int) -> list[Job]:
    """The first job, and those right behind it that can share its run."""
    batch: list[Job] = []
    seconds = 0.0
    for job in jobs:
        seconds += job.shape.seconds
        mergeable = job.shape.group is not None and seconds < LONGEST_MERGED_RUN and len(batch) < most
        if batch and not (mergeable and job.shape.group is batch[0].shape.group):
            break
        batch.append(job)
    return batch


def execute(jobs: list[Job], crowded: bool) -> list[Run]:
    """Runs on any thread. If a shared run fails, each request is run alone, so only the one at fault fails."""
    jobs = [job for job in jobs if not job.answer.done()]
    if not jobs:
        return []
    first, record = jobs[0], None
    plan, started = first.shape.plan, monotonic()
    engine = plan.choice.runtime
    if [job for job in jobs if job.trace is not UNTRACED]:
        record = record_run([job.trace for job in jobs], engine, sum([job.shape.rows for job in jobs]))
    results: list[Outputs] | None = None
    try:
        if len(jobs) == 1:
            outputs = plan.run(first.inputs, crowded, None if first.deadline is None else first.deadline - started)
            results = [outputs]
        else:
            outputs = plan.run(join([job.inputs for job in jobs]), crowded)
            results = cut(outputs, [job.shape.rows for job in jobs])
        engine = plan.choice.engine_of(outputs)
    except Exception as error:
        if len(jobs) == 1:
            error.__context__ = None  # its traceback leads back to this frame, and the cycle would keep the inputs
            return [Run(jobs, [error.with_traceback(None)], started, 0.0, engine)]
    finally:
        if record is not None:
            record.end(engine, failed=results is None)
    if results is None:
        return [run for job in jobs for run in execute([job], crowded)]
    return [Run(jobs, results, started, monotonic() - started, engine)]


def size_of(inputs: Tensors) -> int:
    return sum(map(bytes_in, inputs.values()))
