"""Running one batch, so that each request in it gets an answer of its own whatever the model or its neighbours do."""

import asyncio
from dataclasses import dataclass, field
from time import monotonic

from salver.engines.plan import Plan, Tensors
from salver.errors import InvalidArgument, SalverError
from salver.scheduling.admission import Claim, Pace
from salver.scheduling.batching_rules import BatchingRules
from salver.scheduling.jobs import Outputs, Queue
from salver.scheduling.merging import blank_rows, cut, first_row_repeated, join, may_merge, pad_lengths
from salver.telemetry.metrics import Metrics
from salver.telemetry.trace_context import UNTRACED, TraceContext, current_trace

_PROBE_SECONDS = 10.0


@dataclass(slots=True, eq=False)
class Job:
    inputs: Tensors
    rows: int
    deadline: float | None
    arrived: float
    answer: "asyncio.Future[Outputs]"
    claim: Claim
    trace: TraceContext


@dataclass(slots=True, eq=False)
class Group:
    """Requests that are alike enough to be joined, and what the model has shown about them."""

    proven: bool  # every output has the batch as its dim 0
    batchable: bool = True
    pace: Pace = field(default_factory=Pace)  # a row's share of a full batch


class BatchRunner:
    def __init__(self, plan: Plan, scheduler: Queue, rules: BatchingRules, metrics: Metrics) -> None:
        self._plan, self._scheduler, self._rules, self._metrics = plan, scheduler, rules, metrics

    def new_group(self, inputs: Tensors) -> Group:
        return Group(proven=may_merge(self._plan, inputs))

    async def answer(self, jobs: list[Job], group: Group) -> bool:
        """Never raises. A batch that fails is halved until the fault is alone. True if no request was at fault."""
        jobs = [job for job in jobs if not job.answer.done()]
        if not jobs:
            return False
        if not group.batchable:
            return all([await self._answer_as_sent(job) for job in jobs])
        try:
            shares = await self._run_together(jobs, group)
        except Exception as error:
            return await self._answer_after(error, jobs, group)
        if shares is None:
            group.batchable = False
            return await self.answer(jobs, group)
        for job, share in zip(jobs, shares, strict=True):
            if not job.answer.done():
                job.answer.set_result(share)
        return True

    async def _answer_after(self, error: Exception, jobs: list[Job], group: Group) -> bool:
        if len(jobs) > 1:
            middle = len(jobs) // 2
            blameless = all([await self.answer(half, group) for half in (jobs[:middle], jobs[middle:])])
        elif self._rules.run_size(jobs[0].rows) > jobs[0].rows:
            blameless = await self._answer_as_sent(jobs[0])
        else:
            return fail(jobs[0], error)
        if blameless and isinstance(error, InvalidArgument):  # the model takes requests only as they were sent
            group.batchable = False
        return blameless

    async def _answer_as_sent(self, job: Job) -> bool:
        if job.answer.done():
            return False
        try:
            outputs = await self._run_for([job], job.inputs, job.deadline)
        except Exception as error:
            return fail(job, error)
        if not job.answer.done():
            job.answer.set_result(outputs)
        return True

    async def _run_together(self, jobs: list[Job], group: Group) -> list[Outputs] | None:
        """None if the outputs cannot be cut into each request's share."""
        requests, sizes = [job.inputs for job in jobs], [job.rows for job in jobs]
        rows = sum(sizes)
        size = self._rules.run_size(rows)
        if self._rules.pads_lengths and len(jobs) > 1:
            requests = pad_lengths(requests)
        if size > rows:
            requests.append(first_row_repeated(requests[-1], size - rows))
            sizes.append(size - rows)
        self.count(size, size - rows)
        deadlines = [job.deadline for job in jobs if job.deadline is not None]
        deadline = max(deadlines) if len(deadlines) == len(jobs) else None
        if len(requests) == 1:
            return [self.noted(await self._run_for(jobs, requests[0], deadline), rows, group)]
        shares = cut(await self._run_for(jobs, join(requests), deadline), sizes)
        if shares is None or not await self.has_batch_axis(requests[0], size, group):
            return None
        return shares[: len(jobs)]

    async def _run_for(self, jobs: list[Job], inputs: Tensors, deadline: float | None) -> Outputs:
        traces = [job.trace for job in jobs]
        token = current_trace.set(TraceContext.of(traces) if any(trace.timelines for trace in traces) else UNTRACED)
        try:
            return await self._scheduler(inputs, deadline)
        finally:
            current_trace.reset(token)

    def count(self, size: int, padding: int) -> None:
        self._metrics.batches.add()
        self._metrics.batch_sizes.observe((), size)
        self._metrics.batch_padding.observe((str(size),), padding)

    def noted(self, outputs: Outputs, rows: int, group: Group) -> Outputs:
        """Learn from the answer to a request that ran alone."""
        for array in outputs.values():
            if array.shape[:1] != (rows,):
                group.batchable = False
        return outputs

    async def has_batch_axis(self, inputs: Tensors, size: int, group: Group) -> bool:
        """Whether dim 0 of the outputs follows the batch, given that it once equalled a batch's `size`.

        That may have been chance: three column sums of three rows. So, once, another size is tried. Blank rows come
        first, as they also expose outputs whose length depends on the values, such as those of `where` and `unique`.
        """
        rows = 3 if size == 2 else 2
        for probe in () if group.proven else (blank_rows, first_row_repeated):
            try:
                outputs = await self._scheduler(probe(inputs, rows), monotonic() + _PROBE_SECONDS)
            except SalverError:
                continue
            self.noted(outputs, rows, group)
            group.proven = group.batchable
            break
        # A graph that takes only its allowed sizes refuses both.
        group.proven = group.proven or bool(self._rules.allowed_sizes)
        return group.proven and group.batchable


def fail(job: Job, error: Exception) -> bool:
    if not job.answer.done():
        job.answer.set_exception(error.with_traceback(None))
    return False
