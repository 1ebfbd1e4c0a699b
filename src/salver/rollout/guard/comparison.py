"""The same requests run on two versions, and the report of how the new one did."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from statistics import median
from time import perf_counter
from typing import NamedTuple

from salver.engines.backend import Threads
from salver.engines.plan import FLOAT32_PRECISION, Plan, Tensors
from salver.errors import DeadlineExceeded, SalverError, clip
from salver.formats.loaded import LoadedModel
from salver.model.change import Tally, percent
from salver.model.heads import EXAMPLES_INPUT, read_classes, read_values
from salver.rollout.guard.interface import breaks, outputs_of, reshapes_rest_reply, tensor_title
from salver.rollout.guard.traffic import Recorded, Usage
from salver.rollout.settings import Limits
from salver.system.background import on_own_thread
from salver.wire.dtypes import Array
from salver.wire.proto.messages import RolloutReport
from salver.wire.proto.tensors import from_proto

_RUN_SECONDS = 30.0  # for a graph with loops
_STUCK_SECONDS = 300.0  # for all the runs of one request, since not every run can be stopped
_COLD_SHOWS_SECONDS = 0.02  # in a run that is shorter
_NOISE_SECONDS = 0.001  # a smaller difference is never a slowdown
# An error tells its caller what to do. An operator, who reads it here, has sent nothing.
_CALLERS_ADVICE = re.compile(
    r" (Send it in that shape|Ask for less at once|Call it through predict)\."
    r"|: name another, or call it through predict"
)


def timestamp() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


async def compare(old: LoadedModel, new: LoadedModel, requests: Iterable[Recorded], limits: Limits) -> RolloutReport:
    """The report, but for the name and the versions. No metric or request log sees these runs."""
    comparison = _Comparison(old, new, limits)
    for request in requests:
        try:
            await asyncio.wait_for(on_own_thread(comparison.add, request), _STUCK_SECONDS)
        except (TimeoutError, DeadlineExceeded):
            return comparison.report(f"signature {clip(request.usage.signature)} does not finish a replayed request")
    return comparison.report()


@dataclass(slots=True)
class _Record:
    """Of one signature."""

    replayed: int = 0
    failures: int = 0
    first_failure: str = ""
    tallies: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    seconds: list[tuple[float, float]] = field(default_factory=list)  # the old version's and the new one's


class _Answer(NamedTuple):
    outputs: Tensors
    seconds: float
    run: Callable[[], Tensors]  # again


class _Comparison:
    def __init__(self, old: LoadedModel, new: LoadedModel, limits: Limits) -> None:
        self._old, self._new, self._limits = old, new, limits
        self._replayable: dict[Usage, bool] = {}
        self._warm: set[Usage] = set()
        self._records: defaultdict[str, _Record] = defaultdict(_Record)
        self._breaks: list[str] = []
        self._notes: list[str] = []
        self._judged = False
        self._left_out = 0

    def add(self, request: Recorded) -> None:
        """Raises DeadlineExceeded if the new version runs out of time, as the rest would take as long."""
        usage, inputs = request
        try:
            if usage not in self._replayable:
                self._replayable[usage] = self._check(usage)
            if inputs is None or not self._replayable[usage]:
                return
            old = self._answered(self._old, usage, inputs)
        except SalverError:
            self._left_out += inputs is not None
            return
        record = self._records[usage.signature]
        record.replayed += 1
        try:
            new = self._answered(self._new, usage, inputs)
            record.seconds.append(self._best_times(usage, old, new))
        except DeadlineExceeded:
            raise
        except SalverError as error:
            record.failures, record.first_failure = record.failures + 1, record.first_failure or str(error)
            return
        for alias, array in old.outputs.items():
            record.tallies[alias].add(array, new.outputs[alias])

    def _check(self, usage: Usage) -> bool:
        """Whether to replay such requests. Raises if the old version cannot be called so either."""
        old, new, name = self._old, self._new, usage.signature
        old.plan(name, usage.inputs, outputs_of(usage, old))
        self._judged = True
        if broken := list(breaks(usage, old, new)):
            self._breaks += broken
            return False
        if reshapes_rest_reply(usage, old, new):
            self._notes.append(f"Signature {clip(name)} has gained an output, so REST replies now name each one.")
        if old.traits[name].writes_state or new.traits[name].writes_state:
            self._notes.append(f"Signature {clip(name)} may change state, so only its names and types were checked.")
            return False
        if not self._repeatable(name):
            self._notes.append(f"Signature {clip(name)} draws random numbers, so its values were not compared.")
        return True

    def _repeatable(self, name: str) -> bool:
        return self._old.traits[name].pure and self._new.traits[name].pure

    def _answered(self, model: LoadedModel, usage: Usage, inputs: Tensors) -> _Answer:
        """Timed on TensorFlow in both versions, since only the old one can have won its race yet."""
        name = usage.signature
        plan = model.plan(name, inputs, outputs_of(usage, model))
        feeds = {a: inputs[a] if a in inputs else from_proto(plan.signature.defaults[a]) for a in plan.inputs}
        one_core = all(each.traits[name].bounded and not each.on_gpu for each in (self._old, self._new))
        run = partial(plan.run_reference, feeds, Threads.ONE if one_core else Threads.POOL, _RUN_SECONDS)
        outputs, seconds = _timed(run)
        if plan.choice.precision != FLOAT32_PRECISION:
            outputs = _at_its_precision(plan, feeds)
        if usage.api != "Predict":
            (read_classes if usage.api == "Classify" else read_values)(outputs, len(inputs[EXAMPLES_INPUT]))
        return _Answer(outputs, seconds, run)

    def _best_times(self, usage: Usage, old: _Answer, new: _Answer) -> tuple[float, float]:
        """Whichever runs first finds the thread and the caches cold, so they run again in turns while that shows."""
        before, after = old.seconds, new.seconds
        for _ in range(2 if self._limits.slowdown or after < _COLD_SHOWS_SECONDS else usage not in self._warm):
            before, after = min(before, _timed(old.run)[1]), min(after, _timed(new.run)[1])
        self._warm.add(usage)
        return before, after

    def report(self, *more_problems: str) -> RolloutReport:
        report = RolloutReport(time=timestamp(), notes=dict.fromkeys(self._notes))
        report.problems.extend(dict.fromkeys([*self._breaks, *more_problems]))
        for name, record in sorted(self._records.items()):
            report.replayed += record.replayed
            report.problems.extend(self._problems(name, record))
            for alias, tally in sorted(record.tallies.items()) if self._repeatable(name) else ():
                if not tally.faults:  # or a NaN would read as no change
                    report.output_changes.add(signature=name, output=alias, change=tally.change)
        if seconds := [pair for record in self._records.values() for pair in record.seconds]:
            report.old_milliseconds, report.new_milliseconds = (1000 * each for each in _medians(seconds))
        if self._left_out:
            report.notes.append(f"The old version fails {self._left_out} of the requests too. They were left out.")
        stateful = self._judged and not any(self._replayable.values())
        passed = report.PASSED if report.replayed or stateful else report.UNCHECKED
        report.outcome = report.HELD if report.problems else passed
        return report

    def _problems(self, name: str, record: _Record) -> Iterator[str]:
        limits, of_all = self._limits, f"of {record.replayed} replayed request{'s' * (record.replayed != 1)}"
        if record.failures:
            reason = clip(" ".join(_CALLERS_ADVICE.sub("", record.first_failure).split()), 300).rstrip(".")
            yield f"signature {clip(name)} fails {record.failures} {of_all}: {reason}"
        for alias, tally in sorted(record.tallies.items()):
            title = tensor_title("output", alias, name)
            yield from (f"{title} {fault} on {count} {of_all}" for fault, count in tally.faults.items())
            if limits.output_change is not None and self._repeatable(name) and tally.change > limits.output_change:
                yield f"{title} changed by {percent(tally.change)}, over the limit of {percent(limits.output_change)}"
        if limits.slowdown is not None and record.seconds:
            old, new = _medians(record.seconds)
            if new > max(old * limits.slowdown, old + _NOISE_SECONDS):
                yield (
                    f"signature {clip(name)} takes {new * 1000:.2f} ms instead of {old * 1000:.2f}, "
                    f"over the limit of {limits.slowdown:g} times"
                )


def _timed(run: Callable[[], Tensors]) -> tuple[Tensors, float]:
    started = perf_counter()
    return run(), perf_counter() - started


def _at_its_precision(plan: Plan, feeds: Tensors) -> dict[str, Array]:
    """TensorFlow may answer the first two requests of a shape, and so would hide what callers will get."""
    for _ in range(3):
        outputs = plan.run(feeds, timeout=_RUN_SECONDS)
        if plan.choice.engine_of(outputs) != plan.choice.runtime:
            break
    return outputs


def _medians(seconds: list[tuple[float, float]]) -> tuple[float, float]:
    return median(old for old, _ in seconds), median(new for _, new in seconds)
