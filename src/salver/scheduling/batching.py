"""Batching as `--enable_batching` asks for it: a queue in front of a scheduler, that looks like the scheduler.

Where TF Serving would fail a request for not fitting a batch, it runs alone here.
"""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Hashable
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from time import monotonic

from salver.engines.plan import Plan, Tensors
from salver.errors import DeadlineExceeded, InvalidArgument, Unavailable
from salver.scheduling.admission import Backlog, Claim, QueueLimits, patience_of
from salver.scheduling.batch_runner import BatchRunner, Group, Job, fail
from salver.scheduling.batching_rules import BatchingRules
from salver.scheduling.jobs import Outputs, Queue, size_of
from salver.scheduling.merging import cut, join, rows_in
from salver.scheduling.scheduler import ConcurrencyEstimate, SignatureScheduler
from salver.telemetry.metrics import Metrics
from salver.telemetry.trace_context import current_trace

_MAX_SHAPES = 1024
_THREAD_POOL = ("",)  # upstream's label is always empty


@dataclass(slots=True)
class Batching:
    """What the queues of one version share."""

    rules: BatchingRules
    threads: asyncio.Semaphore  # of the whole server
    thread_count: int
    limits: QueueLimits
    metrics: Metrics
    waits_to_fill: bool = False  # there is none during warm-up
    _backlogs: dict[SignatureScheduler, Backlog] = field(
        default_factory=dict
    )  # the queues of one signature share their limits

    def wrap(self, plan: Plan, scheduler: SignatureScheduler) -> Queue:
        # A batch that fails is run again in parts, and padding repeats rows. Neither may happen to a change of state.
        if plan.traits.writes_state:
            return partial(scheduler.run, plan)
        limits = self.limits._replace(requests=math.inf)  # max_enqueued_batches says how many, as upstream
        backlog = self._backlogs.setdefault(scheduler, Backlog(limits, min(scheduler.slots, self.thread_count)))
        return _BatchQueue(self, plan, scheduler, backlog).run


@dataclass(slots=True, eq=False)
class _Batch:
    group: Group
    jobs: dict[Job, None] = field(default_factory=dict)  # in order
    rows: int = 0
    timer: asyncio.TimerHandle | None = None
    ripe: bool = False
    taken: bool = False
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
        now = max(self.alarm_at, monotonic())
        for job, deadline in deadlines:
            if deadline <= now:
                fail(job, _too_late())
        self.set_alarm(min((deadline for job, deadline in deadlines if not job.answer.done()), default=math.inf))


class _BatchQueue:
    def __init__(self, batching: Batching, plan: Plan, scheduler: SignatureScheduler, backlog: Backlog) -> None:
        self._batching, self._rules, self._metrics = batching, batching.rules, batching.metrics
        self._scheduler, self._slots, self._input_count = (
            partial(scheduler.run, plan),
            scheduler.slots,
            len(plan.inputs),
        )
        self._backlog, self._runner = backlog, BatchRunner(plan, self._scheduler, batching.rules, batching.metrics)
        self._loop = asyncio.get_running_loop()
        self._shapes: dict[Hashable, tuple[int, Group | None]] = {}
        self._groups: dict[Hashable, Group] = {}
        self._open: dict[Group, _Batch] = {}  # those that take more requests, which a ripe one does until it runs
        self._ripe: OrderedDict[_Batch, None] = OrderedDict()
        self._queued_rows = 0
        self._busy = 0  # slots
        self._workers: set[asyncio.Task[None]] = set()  # the loop keeps only weak references
        self._concurrency = ConcurrencyEstimate()

    async def run(self, inputs: Tensors, deadline: float | None) -> Outputs:
        key = tuple([(alias, array.dtype, array.shape) for alias, array in inputs.items()])
        rows, group = self._shapes.get(key) or self._classify(key, inputs)
        if group is None or not group.batchable:
            return await self._scheduler(inputs, deadline)
        for _ in inputs:
            self._metrics.batch_inputs.observe((), rows)
        if rows > self._rules.max_run_rows:
            return await self._run_in_parts(inputs, rows, group, deadline)
        if self._busy or not self._concurrency.skips or self._batching.threads.locked():
            place = self._enqueue(inputs, self._admit(inputs, rows, group, deadline), group, deadline)
            try:
                return await place[0].answer
            finally:
                self._withdraw(*place)
                del place  # it holds its error, whose traceback holds this frame: the cycle would keep the inputs
        # Lately there has been one caller, and it has no reason to wait: spare it the queue's turns of the loop.
        self._concurrency.skips -= 1
        self._metrics.batch_wait.observe(_THREAD_POOL, 0)
        self._runner.count(rows, 0)
        await self._batching.threads.acquire()  # one is free, so this does not wait
        self._busy += 1
        try:
            return self._runner.noted(await self._scheduler(inputs, deadline), rows, group)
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
        self._admit(inputs, rows, group, deadline)
        places = [self._enqueue(part, Claim(group.pace, size_of(part), size), group, deadline) for part, size in parts]
        try:
            answers = await asyncio.gather(*(job.answer for job, _ in places))
            if group.batchable and await self._runner.has_batch_axis(inputs, most, group):
                return join(answers)
        except (InvalidArgument, ValueError):  # the model needs the whole request, or parts were padded differently
            pass
        except Unavailable as error:  # as it stands, a client would take it to mean that nothing has run
            raise Unavailable(f"Part of the request failed. {error}") from None
        finally:
            while places:
                self._withdraw(*places.pop())
        return await self._scheduler(inputs, deadline)

    def _admit(self, inputs: Tensors, rows: int, group: Group, deadline: float | None) -> Claim:
        # Counted in rows, or a few requests of different shapes would fill the queue with a batch each.
        if self._queued_rows + rows > self._rules.max_queued_batches * self._rules.max_request_rows:
            raise Unavailable(
                "The batch scheduling queue to which this task was submitted is full "
                f"(max_enqueued_batches is {self._rules.max_queued_batches}). Try again after a pause."
            )
        claim = Claim(group.pace, size_of(inputs), rows)
        self._backlog.admit(claim, patience_of(deadline, monotonic()))
        return claim

    def _enqueue(self, inputs: Tensors, claim: Claim, group: Group, deadline: float | None) -> tuple[Job, _Batch]:
        job = Job(inputs, claim.units, deadline, monotonic(), self._loop.create_future(), claim, current_trace.get())
        batch, most = self._open.get(group), self._rules.max_run_rows
        if batch is None or batch.rows + job.rows > most:
            if batch is not None:
                self._ripen(batch)
            batch = self._open[group] = _Batch(group)
        batch.jobs[job] = None
        batch.rows += job.rows
        self._queued_rows += job.rows
        self._backlog.add(claim)
        if deadline is not None and deadline < batch.alarm_at:
            batch.set_alarm(deadline)
        if batch.rows == most or not self._rules.timeout or not self._batching.waits_to_fill:
            self._ripen(batch)
        elif batch.timer is None:
            batch.timer = self._loop.call_later(self._rules.timeout, self._ripen, batch)
        return job, batch

    def _withdraw(self, job: Job, batch: _Batch) -> None:
        """Nobody waits for the job any more. If it is still queued, its place and its memory are given up."""
        job.answer.cancel()
        if not batch.taken:
            del batch.jobs[job]
            batch.rows -= job.rows
            self._queued_rows -= job.rows
            self._backlog.remove(job.claim)
            if not batch.jobs:
                self._remove(batch)
                batch.set_alarm(math.inf)

    def _remove(self, batch: _Batch) -> None:
        self._ripe.pop(batch, None)
        if self._open.get(batch.group) is batch:
            del self._open[batch.group]
        if batch.timer is not None:
            batch.timer.cancel()

    def _ripen(self, batch: _Batch) -> None:
        if not batch.ripe:
            batch.ripe = True
            if batch.timer is not None:
                batch.timer.cancel()
            self._ripe[batch] = None
            self._add_worker()

    def _add_worker(self) -> None:
        """It starts in the loop's next turn, so requests that arrive in this one share a batch."""
        if self._busy < self._slots:
            self._busy += 1
            worker = self._loop.create_task(self._work(), context=Context())  # it belongs to no request
            self._workers.add(worker)
            worker.add_done_callback(self._workers.discard)

    async def _work(self) -> None:
        try:
            while self._ripe:
                async with self._batching.threads:
                    if self._ripe:
                        await self._answer(self._take())
        finally:
            self._busy -= 1

    async def _answer(self, batch: _Batch) -> None:
        started, backlog, most = monotonic(), self._backlog, self._rules.max_run_rows
        run = Claim(batch.group.pace, 0, batch.rows)
        for job in batch.jobs:
            if job.deadline is not None and not backlog.is_worth_starting(run, job.deadline - started):
                fail(job, _too_late())
        if await self._runner.answer(list(batch.jobs), batch.group):
            backlog.measured(batch.group.pace, (monotonic() - started) / most)  # a full one would be no quicker
        batch.set_alarm(math.inf)

    def _take(self) -> _Batch:
        batch, now = next(iter(self._ripe)), monotonic()
        self._remove(batch)
        batch.taken = True
        self._queued_rows -= batch.rows
        for job in batch.jobs:
            self._backlog.remove(job.claim)
            self._metrics.batch_wait.observe(_THREAD_POOL, (now - job.arrived) * 1e6)
        lonely = len(batch.jobs) == self._busy == 1 and not self._rules.timeout and not self._rules.allowed_sizes
        self._concurrency.looked(lonely)
        return batch


def _too_late() -> DeadlineExceeded:
    return DeadlineExceeded("Timed out in a batch. Allow more time, or lower batch_timeout_micros.")
