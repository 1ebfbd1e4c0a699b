"""Where and when the requests for one plan run.

A run that is known to be quick happens at once, on the event loop. The rest wait for a thread. Requests that are
waiting at the same moment share a run, if the graph keeps rows apart. None ever waits for company.
"""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from time import monotonic
from typing import TypeAlias

from salver.engines.plan import Plan, Tensors
from salver.errors import DeadlineExceeded, Unavailable
from salver.serving.company import Company
from salver.serving.merging import cut, join, may_merge, rows_in
from salver.serving.metrics import Metrics
from salver.serving.workforce import Workforce
from salver.wire.dtypes import Array

Outputs: TypeAlias = dict[str, Array]
_QUICK = 0.001  # seconds that a run may hold the event loop
_QUICK_WHEN_IDLE = 0.002  # for a lone caller, whom a hand-over would only delay
_WORTH_A_THREAD = 0.0001  # seconds for each request; for less, handing it over costs what another core saves
_LONGEST_MERGED_RUN = 0.025
_MAX_SHAPES = 1024


@dataclass(slots=True)
class _Shape:
    """What is known about requests of one size."""

    rows: int
    group: object | None  # the same for requests that can share a run
    seconds: float = math.inf

    def took(self, seconds: float) -> None:
        """The estimate falls at once but rises by steps, since one slow run is usually the scheduler's doing."""
        self.seconds = min(seconds, self.seconds * 1.5)


@dataclass(slots=True, eq=False)
class _Job:
    inputs: Tensors
    shape: _Shape
    deadline: float | None
    arrived: float
    answer: "asyncio.Future[Outputs]"
    timer: asyncio.TimerHandle | None = None


@dataclass(slots=True)
class _Run:
    jobs: list[_Job]
    results: list[Outputs] | list[Exception]
    started: float
    seconds: float


class Lane:
    def __init__(
        self, plan: Plan, workforce: Workforce, metrics: Metrics, labels: tuple[str, str, str], slots: int
    ) -> None:
        self._plan, self._workforce, self._metrics, self._labels, self._slots = plan, workforce, metrics, labels, slots
        self._loop = asyncio.get_running_loop()
        self._quick = _QUICK_WHEN_IDLE if plan.facts.bounded else 0.0
        self._shapes: dict[Hashable, _Shape] = {}
        self._groups: dict[Hashable, object] = {}
        self._gathered: list[_Job] = []  # quick ones that arrived in this turn of the event loop
        self._company = Company()
        self._lock = threading.Lock()  # for the three below
        self._waiting: deque[_Job] = deque()
        self._running = 0
        self._sharers = slots  # the threads that the waiting jobs are shared among

    async def run(self, inputs: Tensors, deadline: float | None) -> Outputs:
        """`deadline` is on the clock of `time.monotonic`."""
        shape, now = self._shape_of(inputs), monotonic()
        if deadline is not None and deadline <= now:
            raise _too_late()
        quick = shape.seconds < self._quick
        if quick and self._company.skips:
            self._company.skips -= 1
            outputs = self._plan.run(inputs, self._workforce.demand > 0)
            seconds = monotonic() - now
            shape.took(seconds)
            self._record(1, seconds)
            self._metrics.queue_time.observe(self._labels, 0)
            return outputs
        job = _Job(inputs, shape, deadline, now, self._loop.create_future())
        if not quick:
            self._hand_over([job])
        else:
            if not self._gathered:
                self._loop.call_soon(self._run_gathered)
            self._gathered.append(job)
        return await job.answer

    def _shape_of(self, inputs: Tensors) -> _Shape:
        key = tuple([(alias, a.dtype, a.shape, a.dtype.hasobject and _text_size(a)) for alias, a in inputs.items()])
        shape = self._shapes.get(key)
        if shape is None:
            if len(self._shapes) >= _MAX_SHAPES:
                self._shapes.clear()
                self._groups.clear()
            form = frozenset((alias, array.dtype, array.shape[1:]) for alias, array in inputs.items())
            group = self._groups.setdefault(form, object())
            mergeable = self._workforce.merge_requests and may_merge(self._plan, inputs)
            shape = self._shapes[key] = _Shape(rows_in(inputs), group if mergeable else None)
        return shape

    def _run_gathered(self) -> None:
        jobs, self._gathered = self._gathered, []
        self._company.looked(alone=len(jobs) == 1 and not self._running)
        estimate = self._estimate(jobs)
        if estimate > _WORTH_A_THREAD * len(jobs) and (self._running or (len(jobs) > 1 and estimate > _QUICK)):
            return self._hand_over(jobs)
        waiting = deque(jobs)
        while batch := self._next_batch(waiting, len(jobs)):
            self._deliver(self._execute(batch, len(jobs) > 1))
        return None

    def _estimate(self, jobs: list[_Job]) -> float:
        apart, group = sum([job.shape.seconds for job in jobs]), jobs[0].shape.group
        if group is None or len(jobs) == 1 or any(job.shape.group is not group for job in jobs):
            return apart
        merged = self._shapes.get((group, sum([job.shape.rows for job in jobs])))
        # A size that has not been seen is given the benefit of the doubt, as only a run on the loop is timed truly.
        return apart / 4 if merged is None else min(apart, merged.seconds)

    def _hand_over(self, jobs: list[_Job]) -> None:
        room = max(0, self._workforce.max_waiting - len(self._waiting))
        jobs, refused = jobs[:room], jobs[room:]
        for job in refused:
            _fail(job, _too_busy(self._workforce.max_waiting))
        for job in jobs:
            if job.deadline is not None:
                job.timer = self._loop.call_later(job.deadline - monotonic(), _expire, job)
            job.answer.add_done_callback(self._on_answered)
        self._workforce.demand += len(jobs)
        with self._lock:
            self._waiting += jobs
            # Short runs that merge do best in few large batches, with a core left for the event loop.
            brief = bool(jobs) and jobs[0].shape.group is not None and jobs[0].shape.seconds < self._quick
            self._sharers = max(1, self._workforce.cpus - 1) if brief else self._slots
            idle = max(0, min(self._sharers - self._running, len(jobs)))
            self._running += idle
        for _ in range(idle):
            self._workforce.threads.submit(self._work)

    def _on_answered(self, _: object) -> None:
        self._workforce.demand -= 1

    def _work(self) -> None:
        while True:
            with self._lock:
                # Take a fair share, and leave the rest to the other threads.
                batch = self._next_batch(self._waiting, math.ceil(len(self._waiting) / self._sharers))
                if not batch:
                    self._running -= 1
                    return
            self._loop.call_soon_threadsafe(self._deliver, self._execute(batch, self._workforce.crowded))

    def _next_batch(self, waiting: deque[_Job], most: int) -> list[_Job]:
        """The next jobs in line that can share a run. Those whose callers have gone are dropped."""
        batch: list[_Job] = []
        seconds = 0.0
        while waiting and len(batch) < most:
            job = waiting[0]
            seconds += job.shape.seconds
            mergeable = job.shape.group is not None and seconds < _LONGEST_MERGED_RUN
            if batch and not (mergeable and job.shape.group is batch[0].shape.group):
                break
            waiting.popleft()
            if not job.answer.done():
                batch.append(job)
            else:
                seconds = 0.0 if not batch else seconds - job.shape.seconds
        return batch

    def _execute(self, jobs: list[_Job], crowded: bool) -> list[_Run]:
        """Runs on any thread. If a shared run fails, each request is run alone, so only the one at fault fails."""
        started, first = monotonic(), jobs[0]
        try:
            if len(jobs) == 1:
                timeout = None if first.deadline is None else first.deadline - started
                results: list[Outputs] | None = [self._plan.run(first.inputs, crowded, timeout)]
            else:
                outputs = self._plan.run(join([job.inputs for job in jobs]), crowded)
                results = cut(outputs, [job.shape.rows for job in jobs])
        except Exception as error:
            if len(jobs) == 1:
                return [_Run(jobs, [error.with_traceback(None)], started, 0.0)]
            results = None
        if results is None:
            return [run for job in jobs for run in self._execute([job], crowded)]
        return [_Run(jobs, results, started, monotonic() - started)]

    def _deliver(self, runs: list[_Run]) -> None:
        for run in runs:
            if run.seconds:
                self._learn(run)
                self._record(len(run.jobs), run.seconds)
            for job, result in zip(run.jobs, run.results, strict=True):
                if job.timer is not None:
                    job.timer.cancel()
                self._metrics.queue_time.observe(self._labels, (run.started - job.arrived) * 1e6)
                if isinstance(result, Exception):
                    _fail(job, result)
                elif not job.answer.done():
                    job.answer.set_result(result)  # type: ignore[arg-type]

    def _learn(self, run: _Run) -> None:
        shape = run.jobs[0].shape
        if len(run.jobs) > 1:
            rows = sum(job.shape.rows for job in run.jobs)
            for job in run.jobs:  # alone, each would have taken no longer
                job.shape.seconds = min(job.shape.seconds, run.seconds)
            shape = self._shapes.setdefault((shape.group, rows), _Shape(rows, shape.group))
        shape.took(run.seconds)

    def _record(self, requests: int, seconds: float) -> None:
        metrics = self._metrics
        metrics.run_time.observe((*self._labels, self._plan.route.engine), seconds * 1e6)
        metrics.run_requests.observe(self._labels, requests)
        metrics.graph_runs.add()
        metrics.graph_time.add((), round(seconds * 1e6))


def _text_size(array: Array) -> int:
    """Strings make work by their length. This gives it to the nearest power of two."""
    return sum(map(len, array.ravel().tolist())).bit_length()


def _expire(job: _Job) -> None:
    _fail(job, _too_late())


def _fail(job: _Job, error: Exception) -> None:
    if not job.answer.done():
        job.answer.set_exception(error)


def _too_late() -> DeadlineExceeded:
    return DeadlineExceeded("Timed out waiting for the model's answer. Allow more time, or send fewer rows at once.")


def _too_busy(limit: int) -> Unavailable:
    return Unavailable(
        f"The server is overloaded: {limit} requests already wait for this signature (--max_waiting_requests). "
        "Try again after a pause."
    )
