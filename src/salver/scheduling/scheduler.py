"""Where and when the requests for one signature run.

A run that is known to be quick happens at once, on the event loop. The rest wait for a thread. Requests that are
waiting at the same moment share a run, if the graph keeps rows apart. None waits for others.
"""

import asyncio
from collections.abc import Hashable
from time import monotonic

from salver.engines.plan import Plan, Tensors
from salver.scheduling.admission import LoopOverflow
from salver.scheduling.executor import RunExecutor, ThreadBudget, too_late
from salver.scheduling.jobs import Job, Outputs, Run, Shape, execute, next_batch
from salver.scheduling.merging import may_merge, rows_in
from salver.telemetry.metrics import Metrics
from salver.telemetry.trace_context import UNTRACED, current_trace
from salver.wire.dtypes import bytes_in

_LONE_TURNS_BEFORE_SKIPPING = 4  # even in a crowd, the first request after a burst of replies comes alone
_SKIPS = 32
_QUICK = 0.001  # seconds that a run may hold the event loop
_QUICK_WHEN_IDLE = 0.002  # for a lone caller, whom a hand-over would only delay
_WORTH_A_THREAD = 0.0001  # seconds for each request; for less, handing it over costs what another core saves
_MAX_SHAPES = 1024


class ConcurrencyEstimate:
    """Waiting out a turn of the loop to find out has a cost, so a lone caller is mostly spared it."""

    __slots__ = ("_lone_turns", "skips")

    def __init__(self) -> None:
        self.skips = 0  # how many more requests may run at once, without looking; the user counts it down
        self._lone_turns = 0

    def looked(self, alone: bool) -> None:
        self._lone_turns = self._lone_turns + 1 if alone else 0
        self.skips = _SKIPS if self._lone_turns >= _LONE_TURNS_BEFORE_SKIPPING else 0


class SignatureScheduler:
    """Every plan of the signature shares it, so that a choice of outputs buys no more threads and no more queue."""

    def __init__(
        self, thread_budget: ThreadBudget, metrics: Metrics, labels: tuple[str, str, str], slots: int, bounded: bool
    ) -> None:
        self._thread_budget, self._metrics, self._labels, self.slots = thread_budget, metrics, labels, slots
        self._loop = asyncio.get_running_loop()
        self._quick = _QUICK_WHEN_IDLE if bounded else 0.0
        self._shapes: dict[Hashable, Shape] = {}
        self._groups: dict[Hashable, object] = {}
        self._gathered: list[Job] = []  # quick ones that arrived in this turn of the event loop
        self._concurrency = ConcurrencyEstimate()
        self._executor = RunExecutor(thread_budget, slots)

    async def run(self, plan: Plan, inputs: Tensors, deadline: float | None) -> Outputs:
        """`deadline` is on the clock of `time.monotonic`."""
        shape, now, trace = self._shape_of(plan, inputs), monotonic(), current_trace.get()
        if deadline is not None and deadline <= now:
            raise too_late()
        quick = shape.seconds < self._quick
        if quick and self._concurrency.skips and trace is UNTRACED:
            self._concurrency.skips -= 1
            outputs = plan.run(inputs, self._thread_budget.demand > 0)
            seconds = monotonic() - now
            shape.took(seconds)
            self._record(plan.choice.engine_of(outputs), 1, seconds)
            self._metrics.queue_time.observe(self._labels, 0)
            return outputs
        job = Job(inputs, shape, deadline, now, self._loop.create_future(), trace)
        if not quick:
            self._hand_over([job])
        elif not self._gathered:
            self._loop.call_soon(self._run_gathered)
            self._gathered.append(job)
        elif len(self._gathered) < self._thread_budget.limits.requests:
            self._gathered.append(job)
        else:
            raise LoopOverflow.past(len(self._gathered))
        try:
            return await job.answer
        finally:
            if job.claim is not None:
                self._executor.release(job)
            del job  # it holds its error, whose traceback holds this frame: the cycle would keep the inputs

    def _shape_of(self, plan: Plan, inputs: Tensors) -> Shape:
        # Strings make work by their length, which is taken to the nearest power of two.
        sizes = [(k, a.dtype, a.shape, a.dtype.hasobject and bytes_in(a).bit_length()) for k, a in inputs.items()]
        key = (plan, *sizes)
        shape = self._shapes.get(key)
        if shape is None:
            if len(self._shapes) >= _MAX_SHAPES:
                self._shapes.clear()
                self._groups.clear()
            form = frozenset((alias, array.dtype, array.shape[1:]) for alias, array in inputs.items())
            group = self._groups.setdefault((plan, form), object())
            mergeable = self._thread_budget.merge_requests and may_merge(plan, inputs)
            shape = self._shapes[key] = Shape(plan, rows_in(inputs), group if mergeable else None)
        return shape

    def _run_gathered(self) -> None:
        jobs, self._gathered = self._gathered, []
        count, running = len(jobs), self._executor.running
        self._concurrency.looked(alone=count == 1 and not running)
        estimate = self._estimate(jobs)
        if estimate > _WORTH_A_THREAD * count and (running or (count > 1 and estimate > _QUICK)):
            return self._hand_over(jobs)
        while batch := next_batch(jobs, count):
            del jobs[: len(batch)]
            self._deliver(execute(batch, count > 1))
        return None

    def _estimate(self, jobs: list[Job]) -> float:
        apart, group = sum([job.shape.seconds for job in jobs]), jobs[0].shape.group
        if group is None or len(jobs) == 1 or any(job.shape.group is not group for job in jobs):
            return apart
        merged = self._shapes.get((group, sum([job.shape.rows for job in jobs])))
        # A size that has not been seen is given the benefit of the doubt, as only a run on the loop is timed truly.
        return apart / 4 if merged is None else min(apart, merged.seconds)

    def _hand_over(self, jobs: list[Job]) -> None:
        # Short runs that merge do best in few large batches, with a core left for the event loop.
        brief = jobs[0].shape.group is not None and jobs[0].shape.seconds < self._quick
        self._executor.take_on(jobs, max(1, self._thread_budget.cpus - 1) if brief else self.slots, self._deliver)

    def _deliver(self, runs: list[Run]) -> None:
        for run in runs:
            if run.seconds:
                self._learn(run)
                self._record(run.engine, len(run.jobs), run.seconds)
            for job, result in zip(run.jobs, run.results, strict=True):
                self._metrics.queue_time.observe(self._labels, (run.started - job.arrived) * 1e6)
                if isinstance(result, Exception):
                    job.fail(result)
                elif not job.answer.done():
                    job.answer.set_result(result)  # type: ignore[arg-type]

    def _learn(self, run: Run) -> None:
        shape = run.jobs[0].shape
        if len(run.jobs) > 1:
            key = (shape.group, sum(job.shape.rows for job in run.jobs))
            for job in run.jobs:  # alone, each would have taken no longer
                job.shape.seconds = min(job.shape.seconds, run.seconds)
            shape = self._shapes.get(key) or self._shapes.setdefault(key, Shape(shape.plan, key[1], shape.group))
        shape.took(run.seconds)

    def _record(self, engine: str, requests: int, seconds: float) -> None:
        metrics = self._metrics
        metrics.run_time.observe((*self._labels, engine), seconds * 1e6)
        metrics.run_requests.observe(self._labels, requests)
        metrics.graph_runs.add()
        metrics.graph_time.add((), round(seconds * 1e6))
