"""The one place where requests are chosen for a batch, padded, joined, run and cut apart. Any thread may use it.

Each request gets an answer of its own, whatever the model or its neighbours do. By default, requests are joined only
where the graph is proved to keep rows apart. Under BatchingRules any may be, so the outputs are checked.
"""

from collections.abc import Iterable
from itertools import islice
from time import monotonic

from salver.engines.plan import Plan, Tensors
from salver.errors import InvalidArgument, SalverError
from salver.scheduling.batching_rules import BatchingRules
from salver.scheduling.jobs import Group, Job, Outputs, Run
from salver.scheduling.merging import blank_rows, cut, first_row_repeated, join, pad_lengths
from salver.telemetry.trace_context import record_run

LONGEST_MERGED_RUN = 0.025  # seconds
_LONGEST_STREAMING_RUN, _LOOK_AHEAD = 0.25, 32  # in seconds if its requests ran apart, and in requests
_PROBE_SECONDS = 10.0


def next_batch(jobs: Iterable[Job], most: int = 0) -> list[Job]:
    """The first job, and those right behind it that can share its run. Rules count rows, in place of `most` jobs."""
    batch: list[Job] = []
    seconds, rows = 0.0, 0
    for job in jobs:
        group = job.group
        if group is None or (batch and group is not batch[0].group):
            return batch or [job]
        seconds += job.shape.seconds
        if (rules := group.rules) is None:
            fits = seconds < LONGEST_MERGED_RUN and len(batch) < most
        else:
            rows += job.shape.rows
            fits = rows <= rules.max_run_rows and (seconds < LONGEST_MERGED_RUN or _may_run_long(job, rules))
        if batch and not fits:
            break
        batch.append(job)
    return batch


def _may_run_long(job: Job, rules: BatchingRules) -> bool:
    """An accelerator compiles for each size of batch, and gains nothing from a long one. Rules may still ask for it."""
    plan = job.shape.plan
    return plan.choice.accelerator is None or plan.traits.streams_weights or not rules.runs_at_once(job.shape.rows)


def next_of_a_kind(jobs: Iterable[Job], most: int, now: float) -> list[Job]:
    """As `next_batch`, for a graph that streams its weights, which several short texts then share.

    Such runs are longer, and texts of one length seldom come in a row. So those a little way behind may join.
    """
    first, *others = islice(jobs, _LOOK_AHEAD)
    batch, seconds, room = [first], first.shape.seconds, _room_for(first, now)
    for job in others:
        if job.group is first.group and len(batch) < most:
            if (seconds := seconds + job.shape.seconds) >= (room := min(room, _room_for(job, now))):
                break
            batch.append(job)
    return batch


def _room_for(job: Job, now: float) -> float:
    return _LONGEST_STREAMING_RUN if job.deadline is None else min(_LONGEST_STREAMING_RUN, (job.deadline - now) / 2)


def execute(jobs: list[Job], crowded: bool) -> list[Run]:
    """Never raises. A batch that fails is halved until the request at fault is alone, and as it was sent."""
    jobs = [job for job in jobs if not job.answer.done()]
    if not jobs:
        return []
    group = jobs[0].group
    if group is None or not group.batchable:
        return [_run([job], None, crowded) for job in jobs if not job.answer.done()]
    run = _run(jobs, group.rules, crowded)
    error = run.outcome
    if not isinstance(error, Exception) or (len(jobs) == 1 and not run.padding and group.batchable):
        return [run]
    middle = len(jobs) // 2
    again = execute(jobs[:middle], crowded) + execute(jobs[middle:], crowded) if middle else [_run(jobs, None, crowded)]
    answered = sum(len(each.jobs) for each in again if isinstance(each.outcome, list))
    if group.rules is not None and answered == len(jobs) and isinstance(error, InvalidArgument):
        group.batchable = False  # no request was at fault: the model takes them only as they were sent
    run.jobs = []
    return [run, *again]


def _run(jobs: list[Job], rules: BatchingRules | None, crowded: bool) -> Run:
    first, started = jobs[0], monotonic()
    plan, group = first.shape.plan, first.group
    sizes, traces = [], []
    deadline = first.deadline
    for job in jobs:
        sizes.append(job.shape.rows)
        if job.trace is not None:
            traces.append(job.trace)
        if deadline is not None and (job.deadline is None or job.deadline > deadline):
            deadline = job.deadline  # the run lasts as long as anyone waits for it
    rows = sum(sizes)
    size = rows if rules is None else rules.run_size(rows)
    run = Run(jobs, [], started, 0.0, plan.choice.runtime, 0 if rules is None else size, size - rows)
    record = record_run(traces, run.engine, len(jobs), size) if traces else None
    try:
        alone = len(jobs) == 1 and size == rows
        inputs = first.inputs if alone else _joined(jobs, rules, run.padding)
        timeout = None if deadline is None else deadline - started
        if first.context is None:
            outputs = plan.run(inputs, crowded, timeout)
        else:
            outputs = first.context.copy().run(plan.run, inputs, crowded, timeout)
        seconds, run.engine = monotonic() - started, plan.choice.engine_of(outputs)
        shares = [outputs] if alone else cut(outputs, [*sizes, run.padding] if run.padding else sizes)
        if group is not None and group.rules is not None:
            check_batch_axis(group, outputs, size)
            if rules is not None and (first.is_part or not alone):
                _probe(group, plan, inputs, size, crowded)
                shares = shares if group.batchable else None
        if shares is None:
            raise SalverError("The outputs have no batch axis.")  # no caller sees it: each is run again alone
        run.outcome, run.seconds = shares[: len(jobs)], seconds
    except Exception as error:
        error.__context__ = None  # its traceback leads back to this frame, and the cycle would keep the inputs
        run.outcome = error.with_traceback(None)
    if record is not None:
        record.end(run.engine, failed=not run.seconds)
    return run


def _joined(jobs: list[Job], rules: BatchingRules | None, padding: int) -> Tensors:
    requests = [job.inputs for job in jobs]
    if rules is not None and rules.pads_lengths and len(jobs) > 1:
        requests = pad_lengths(requests)
    if padding:
        requests.append(first_row_repeated(requests[-1], padding))
    return join(requests)


def check_batch_axis(group: Group, outputs: Outputs, rows: int) -> None:
    for array in outputs.values():
        if array.shape[:1] != (rows,):
            group.batchable = False


def _probe(group: Group, plan: Plan, inputs: Tensors, size: int, crowded: bool) -> None:
    """Find out whether dim 0 of the outputs follows the batch, given that it has just equalled a batch's `size`.

    That may have been chance: three column sums of three rows. So, once, another size is tried. Blank rows come
    first, as they also expose outputs whose length depends on the values, such as those of `where` and `unique`.
    """
    if group.proven or not group.batchable:
        return
    rows = 3 if size == 2 else 2
    for make_rows in (blank_rows, first_row_repeated):
        try:
            check_batch_axis(group, plan.run(make_rows(inputs, rows), crowded, _PROBE_SECONDS), rows)
            break
        except SalverError:
            continue
    else:
        if group.rules is None or not group.rules.allowed_sizes:  # a graph that takes only those sizes refuses both
            group.batchable = False
    group.proven = group.batchable
