"""Where and when the requests for one signature run.

A run that is known to be quick happens on the event loop. The rest wait for a thread. By default, requests that are
waiting at the same moment share a run, if the graph keeps rows apart, and none waits for others. With BatchingRules
they wait for a batch as TF Serving's do, and one that TF Serving would fail for not fitting a batch runs alone.
"""

import asyncio
import math
from collections.abc import Hashable
from contextvars import copy_context
from dataclasses import replace
from functools import lru_cache, partial
from time import monotonic
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from salver.engines.plan import Plan, Tensors
from salver.errors import InvalidArgument, Unavailable
from salver.scheduling.admission import LoopOverflow
from salver.scheduling.batcher import check_batch_axis, execute, next_batch
from salver.scheduling.batching_rules import BatchingRules
from salver.scheduling.executor import RunExecutor, ThreadBudget
from salver.scheduling.jobs import Group, Job, Outputs, Run, Shape, Timing, too_late
from salver.scheduling.merging import cut, join, may_merge, rows_in
from salver.telemetry.metrics import Metrics
from salver.telemetry.trace_context import current_trace
from salver.wire.dtypes import bytes_in

_LONE_TURNS_BEFORE_SKIPPING = 4  # even in a crowd, the first request after a burst of replies comes alone
_SKIPS = 32
_QUICK = 0.001  # seconds that a run may hold the event loop
_QUICK_WHEN_IDLE = 0.002  # for a lone caller, whom a hand-over would only delay
_WORTH_A_THREAD = 0.0002  # seconds for each request; for less, handing it over costs what another core saves
_MAX_SHAPES = 1024
_THREAD_POOL = ("",)  # upstream's label is always empty
# An input's alias, dtype and shape. Strings make work by their length, which is taken to the nearest power of two.
_InputSize: TypeAlias = tuple[str, np.dtype[Any], tuple[int, ...], int]


class SignatureScheduler:
    """Every plan of the signature shares it, so that a choice of outputs buys no more threads and no more queue."""

    def __init__(
        self, thread_budget: ThreadBudget, rules: BatchingRules | None, metrics: Metrics, labels: tuple[str, str, str],
        slots: int, bounded: bool,
    ) -> None:  # fmt: skip
        self._thread_budget, self._metrics, self._labels, self._slots = thread_budget, metrics, labels, slots
        self._loop, self._executor = asyncio.get_running_loop(), RunExecutor(thread_budget, slots)
        self._quick = _QUICK_WHEN_IDLE if bounded else 0.0
        # Neither cache holds `self`, since a cycle would keep an unloaded model's plans.
        new_shape = partial(_new_shape, rules, thread_budget.merge_requests, WeakValueDictionary())
        self._shapes = lru_cache(_MAX_SHAPES)(new_shape)
        self._batch_timings = lru_cache(_MAX_SHAPES)(lambda key: Timing())
        self._gathered: list[Job] = []  # quick ones that arrived in this turn of the event loop
        self._newcomers: list[Job] = []  # those that came in this turn to wait for a batch under rules
        # Waiting out a turn of the loop to see who else comes has a cost, so a lone caller is mostly spared it.
        self._lone_turns = self._skips = 0

    async def run(self, plan: Plan, inputs: Tensors, deadline: float | None, alone: bool = False) -> Outputs:
        """`deadline` is on the clock of `time.monotonic`. With `alone`, it shares no run."""
        shape, now, trace = self._shape_of(plan, inputs), monotonic(), current_trace.get()
        if deadline is not None and deadline <= now:
            raise too_late()
        group = shape.group
        if group is not None and (alone or not group.batchable):
            group = None
        quick, rules = shape.seconds < self._quick, None if group is None else group.rules
        if rules is not None:
            for _ in inputs:
                self._metrics.batch_inputs.observe((), shape.rows)
            quick = quick and rules.runs_at_once(shape.rows) and self._thread_budget.has_free_batch_thread
        if quick and self._skips and trace is None:
            self._skips -= 1
            outputs = plan.run(inputs, self._thread_budget.busy)
            seconds = monotonic() - now
            shape.took(seconds)
            self._record(plan.choice.engine_of(outputs), 1, seconds)
            self._metrics.queue_time.observe(self._labels, 0)
            if rules is not None and group is not None:
                check_batch_axis(group, outputs, shape.rows)
                self._record_batch(shape.rows, 0)
                self._metrics.batch_wait.observe(_THREAD_POOL, 0)
            return outputs
        job = Job(inputs, shape, deadline, now, self._loop.create_future(), trace, group, rules)
        if plan.traits.calls_models:
            job.context = copy_context()
        if rules is not None:
            if shape.rows > rules.max_run_rows:
                return await self._run_in_parts(job, rules)
            self._queue_for_batch(job)
        elif not quick:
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
        sizes = [(k, a.dtype, a.shape, a.dtype.hasobject and bytes_in(a).bit_length()) for k, a in inputs.items()]
        return self._shapes(plan, *sizes)

    def _note_turn(self, alone: bool) -> None:
        self._lone_turns = self._lone_turns + 1 if alone else 0
        self._skips = _SKIPS if self._lone_turns >= _LONE_TURNS_BEFORE_SKIPPING else 0

    def _run_gathered(self) -> None:
        jobs, self._gathered = self._gathered, []
        count, running = len(jobs), self._executor.running
        self._note_turn(alone=count == 1 and not running)
        estimate = self._estimate(jobs)
        if estimate > _WORTH_A_THREAD * count and (running or (count > 1 and estimate > _QUICK)):
            self._hand_over(jobs)
            return
        while batch := next_batch(jobs, count):
            del jobs[: len(batch)]
            self._deliver(execute(batch, count > 1))

    def _estimate(self, jobs: list[Job]) -> float:
        apart, group = sum([job.shape.seconds for job in jobs]), jobs[0].group
        if group is None or len(jobs) == 1 or any(job.group is not group for job in jobs):
            return apart
        merged = self._timing_of(jobs).seconds
        # A size that has not been seen is given the benefit of the doubt, as only a run on the loop is timed truly.
        return apart / 4 if merged == math.inf else min(apart, merged)

    def _timing_of(self, batch: list[Job]) -> Timing:
        rows, rules = sum([job.shape.rows for job in batch]), batch[0].rules
        if rules is None:
            return self._batch_timings((batch[0].group, rows))
        # Under rules a batch may be any amount of work, as its requests' lengths may differ.
        return self._batch_timings((frozenset([job.shape for job in batch]), rules.run_size(rows)))

    def _hand_over(self, jobs: list[Job]) -> None:
        # Short runs that merge do best in few large batches, with a core left for the event loop.
        brief = jobs[0].group is not None and jobs[0].shape.seconds < self._quick
        self._executor.take_on(jobs, max(1, self._thread_budget.cpus - 1) if brief else self._slots, self._deliver)

    def _queue_for_batch(self, job: Job) -> None:
        """Batches start in the loop's next turn, so that requests that arrive in this one can share them."""
        self._executor.join(job)
        if not self._newcomers:
            self._loop.call_soon(self._start_batches)
        self._newcomers.append(job)

    def _start_batches(self) -> None:
        jobs, self._newcomers = self._newcomers, []
        self._start_due()
        for job in jobs:
            if not job.answer.done():  # a quick batch has run by now, and is spared the timers
                self._executor.set_deadline(job)
                if job.rules is not None and job.rules.timeout:
                    left = job.arrived + job.rules.timeout - monotonic()
                    job.batch_timer = self._loop.call_later(max(0, left), self._time_out, job)

    def _time_out(self, job: Job) -> None:
        self._executor.time_out(job)
        self._start_due()

    def _start_due(self) -> None:
        if self._executor.start_due(self._is_quick, self._deliver):
            self._loop.call_soon(self._start_due)

    def _is_quick(self, batch: list[Job]) -> bool:
        self._note_turn(alone=len(batch) == 1 and not self._executor.running_batches)
        return self._timing_of(batch).seconds < self._quick

    async def _run_in_parts(self, whole: Job, rules: BatchingRules) -> Outputs:
        self._executor.admit(whole)
        rows, group, most = whole.shape.rows, whole.group, rules.max_run_rows
        sizes = [min(most, rows - start) for start in range(0, rows, most)]
        parts = [self._queue_part(whole, inputs) for inputs in cut(whole.inputs, sizes) or ()]
        try:
            answers = await asyncio.gather(*[part.answer for part in parts])
            if group is not None and group.proven and group.batchable:
                return join(answers)
        except (InvalidArgument, ValueError):  # the model needs the whole request, or parts were padded differently
            pass
        except Unavailable as error:  # as it stands, a client would take it to mean that nothing has run
            raise Unavailable(f"Part of the request failed. {error}") from None
        finally:
            while parts:  # emptied, as a part holds its error, whose traceback holds this frame
                self._executor.release(parts.pop())
        return await self.run(whole.shape.plan, whole.inputs, whole.deadline, alone=True)

    def _queue_part(self, whole: Job, inputs: Tensors) -> Job:
        shape = self._shape_of(whole.shape.plan, inputs)
        part = replace(whole, inputs=inputs, shape=shape, answer=self._loop.create_future(), is_part=True)
        self._queue_for_batch(part)
        return part

    def _deliver(self, runs: list[Run]) -> None:
        metrics = self._metrics
        for run in runs:
            if run.seconds:
                self._learn(run)
                self._record(run.engine, len(run.jobs), run.seconds)
            if run.batch_size:
                self._record_batch(run.batch_size, run.padding)
            outcome = run.outcome
            for index, job in enumerate(run.jobs):
                waited = (run.started - job.arrived) * 1e6
                metrics.queue_time.observe(self._labels, waited)
                if job.rules is not None:
                    metrics.batch_wait.observe(_THREAD_POOL, waited)
                if isinstance(outcome, Exception):
                    job.fail(outcome)
                elif not job.answer.done():
                    job.answer.set_result(outcome[index])

    def _learn(self, run: Run) -> None:
        if len(run.jobs) == 1:
            run.jobs[0].shape.took(run.seconds)
        else:
            for job in run.jobs:  # alone, each would have taken no longer
                job.shape.seconds = min(job.shape.seconds, run.seconds)
        if len(run.jobs) > 1 or run.batch_size:
            self._timing_of(run.jobs).took(run.seconds)

    def _record(self, engine: str, requests: int, seconds: float) -> None:
        metrics = self._metrics
        metrics.run_time.observe((*self._labels, engine), seconds * 1e6)
        metrics.run_requests.observe(self._labels, requests)
        metrics.graph_runs.add()
        metrics.graph_time.add((), round(seconds * 1e6))

    def _record_batch(self, size: int, padding: int) -> None:
        self._metrics.batches.add()
        self._metrics.batch_sizes.observe((), size)
        self._metrics.batch_padding.observe((str(size),), padding)


def _new_shape(
    rules: BatchingRules | None, merge: bool, groups: WeakValueDictionary[Hashable, Group], plan: Plan,
    *sizes: _InputSize,
) -> Shape:  # fmt: skip
    inputs = {alias: np.broadcast_to(np.empty((), dtype), shape) for alias, dtype, shape, _ in sizes}  # of no memory
    rows, proven = rows_in(inputs), may_merge(plan, inputs)
    if not (merge and proven if rules is None else rules.takes(plan, inputs)):
        return Shape(plan, rows, None)
    pads = rules is not None and rules.pads_lengths
    form = frozenset((alias, dtype, len(shape) if pads else shape[1:]) for alias, dtype, shape, _ in sizes)
    return Shape(plan, rows, groups.setdefault((plan, form), Group(rules, proven)))
