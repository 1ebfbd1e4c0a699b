"""Batching as `--enable_batching` asks for it: a queue in front of a lane, that looks like the lane.

Where TF Serving would fail a request for not fitting a batch, it runs alone here.
"""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Hashable
from dataclasses import dataclass, field
from time import monotonic

from salver.engines.plan import Plan, Tensors
from salver.errors import DeadlineExceeded, InvalidArgument, Unavailable
from salver.serving.batch_runner import BatchRunner, Group, Job, fail
from salver.serving.batching_rules import BatchingRules
from salver.serving.company import Company
from salver.serving.lane import Outputs
from salver.serving.merging import cut, join, rows_in
from salver.serving.metrics import Metrics
from salver.serving.servable import Queue

_MAX_SHAPES = 1024
_THREAD_POOL = ("",)  # upstream's label is always empty


@dataclass(slots=True)
class Batching:
    """What the queues of one version share."""

    rules: BatchingRules
    threads: asyncio.Semaphore  # of the whole server
    metrics: Metrics
    waits_for_company: bool = False  # there is none during warm-up

    def wrap(self, plan: Plan, lane: Queue, slots: int) -> Queue:
        # A batch that fails is run again in parts, and padding repeats rows. Neither may happen to a change of state.
        return lane if plan.facts.writes_state else _BatchQueue(self, plan, lane, slots)


@dataclass(slots=True, eq=False)
class _Batch:
    group: Group
    jobs: list[Job] = field(default_factory=list)
    rows: int = 0
    timer: asyncio.TimerHandle | None = None
    ripe: bool = False
    # One alarm, for the earliest deadline, costs far less than one for each request.
    alarm: asyncio.TimerHandle | None = None
    alarm_at: float = math.inf

    def set_alarm(self, when: float) -> None:
        if self.alarm is not None:
            self.alarm.cancel()
        self.alarm_at = when
        if when < math.inf:
            self.alarm = asyncio.get_running_loop().call_later(when - monotonic(), self._expire)

    def _expire(self) -> None:
        deadlines = [(job, job.deadline) for job in self.jobs if job.deadline is not None]
        for job, deadline in deadlines:
            if deadline <= self.alarm_at:
                fail(job, DeadlineExceeded("Timed out in a batch. Allow more time, or lower batch_timeout_micros."))
        self.set_alarm(min((deadline for job, deadline in deadlines if not job.answer.done()), default=math.inf))


class _BatchQueue:
    def __init__(self, batching: Batching, plan: Plan, lane: Queue, slots: int) -> None:
        self._batching, self._rules, self._metrics = batching, batching.rules, batching.metrics
        self._lane, self._slots, self._input_count = lane, slots, len(plan.inputs)
        self._runner = BatchRunner(plan, lane, batching.rules, batching.metrics)
        self._loop = asyncio.get_running_loop()
        self._shapes: dict[Hashable, tuple[int, Group | None]] = {}
        self._groups: dict[Hashable, Group] = {}
        self._open: dict[Group, _Batch] = {}  # those that take more requests, which a ripe one does until it runs
        self._ripe: deque[_Batch] = deque()
        self._queued_rows = 0
        self._busy = 0  # slots
        self._workers: set[asyncio.Task[None]] = set()  # the loop keeps only weak references
        self._company = Company()

    async def run(self, inputs: Tensors, deadline: float | None) -> Outputs:
        key = tuple([(alias, array.dtype, array.shape) for alias, array in inputs.items()])
        rows, group = self._shapes.get(key) or self._classify(key, inputs)
        if group is None or not group.batchable:
            return await self._lane.run(inputs, deadline)
        for _ in inputs:
            self._metrics.batch_inputs.observe((), rows)
        if rows > self._rules.max_run_rows:
            return await self._run_in_parts(inputs, rows, group, deadline)
        if self._busy or not self._company.skips or self._batching.threads.locked():
            return await self._run_in_batch(inputs, rows, group, deadline)
        # Lately there has been one caller, and it has no reason to wait: spare it the queue's turns of the loop.
        self._company.skips -= 1
        self._metrics.batch_wait.observe(_THREAD_POOL, 0)
        self._runner.count(rows, 0)
        await self._batching.threads.acquire()  # one is free, so this does not wait
        self._busy += 1
        try:
            return self._runner.noted(await self._lane.run(inputs, deadline), rows, group)
        finally:
            self._batching.threads.release()
            self._busy -= 1
            if self._ripe:
                self._add_worker()

    def _classify(self, key: Hashable, inputs: Tensors) -> tuple[int, Group | None]:
        """The rows in requests of this shape, and their group if they can be batched."""
        if len(self._shapes) >= _MAX_SHAPES:
            self._shapes.clear()
            self._groups.clear()
        rows, group = rows_in(inputs), None
        # An input that is left to its default has no rows to join, and an empty one has nothing to pad with.
        whole = len(inputs) == self._input_count and all(array.size for array in inputs.values())
        if whole and 0 < rows <= self._rules.max_request_rows:
            pads = self._rules.pads_lengths
            form = frozenset((alias, a.dtype, a.ndim if pads else a.shape[1:]) for alias, a in inputs.items())
            group = self._groups.get(form) or self._groups.setdefault(form, self._runner.new_group(inputs))
        self._shapes[key] = rows, group
        return rows, group

    async def _run_in_parts(self, inputs: Tensors, rows: int, group: Group, deadline: float | None) -> Outputs:
        most = self._rules.max_run_rows
        sizes = [min(most, rows - start) for start in range(0, rows, most)]
        parts = zip(cut(inputs, sizes) or (), sizes, strict=True)
        self._require_room(rows)
        runs = [self._run_in_batch(part, size, group, deadline) for part, size in parts]
        try:
            answers = await asyncio.gather(*runs)
            if group.batchable and await self._runner.has_batch_axis(inputs, most, group):
                return join(answers)
        except (InvalidArgument, ValueError):  # the model needs the whole request, or parts were padded differently
            pass
        return await self._lane.run(inputs, deadline)

    def _run_in_batch(self, inputs: Tensors, rows: int, group: Group, deadline: float | None) -> Awaitable[Outputs]:
        job = Job(inputs, rows, deadline, monotonic(), self._loop.create_future())
        batch = self._enqueue(job, group)
        if deadline is not None and deadline < batch.alarm_at:
            batch.set_alarm(deadline)
        return job.answer

    def _require_room(self, rows: int) -> None:
        """Counted in rows, or a few requests of different shapes would fill the queue with a batch each."""
        if self._queued_rows + rows > self._rules.max_queued_batches * self._rules.max_request_rows:
            raise Unavailable(
                "The batch scheduling queue to which this task was submitted is full "
                f"(max_enqueued_batches is {self._rules.max_queued_batches}). Try again after a pause."
            )

    def _enqueue(self, job: Job, group: Group) -> _Batch:
        self._require_room(job.rows)
        batch, most = self._open.get(group), self._rules.max_run_rows
        if batch is None or batch.rows + job.rows > most:
            if batch is not None:
                self._ripen(batch)
            batch = self._open[group] = _Batch(group)
        batch.jobs.append(job)
        batch.rows += job.rows
        self._queued_rows += job.rows
        if batch.rows == most or not self._rules.timeout or not self._batching.waits_for_company:
            self._ripen(batch)
        elif batch.timer is None:
            batch.timer = self._loop.call_later(self._rules.timeout, self._ripen, batch)
        return batch

    def _ripen(self, batch: _Batch) -> None:
        if not batch.ripe:
            batch.ripe = True
            if batch.timer is not None:
                batch.timer.cancel()
            self._ripe.append(batch)
            self._add_worker()

    def _add_worker(self) -> None:
        """It starts in the loop's next turn, so requests that arrive in this one share a batch."""
        if self._busy < self._slots:
            self._busy += 1
            worker = self._loop.create_task(self._work())
            self._workers.add(worker)
            worker.add_done_callback(self._workers.discard)

    async def _work(self) -> None:
        try:
            while self._ripe:
                async with self._batching.threads:
                    if self._ripe:
                        batch = self._take()
                        await self._runner.answer(batch.jobs, batch.group)
                        batch.set_alarm(math.inf)
        finally:
            self._busy -= 1

    def _take(self) -> _Batch:
        batch, now = self._ripe.popleft(), monotonic()
        if self._open.get(batch.group) is batch:
            del self._open[batch.group]
        self._queued_rows -= batch.rows
        for job in batch.jobs:
            self._metrics.batch_wait.observe(_THREAD_POOL, (now - job.arrived) * 1e6)
        lonely = len(batch.jobs) == self._busy == 1 and not self._rules.timeout and not self._rules.allowed_sizes
        self._company.looked(lonely)
        return batch
