"""Which rates to try, and what each step found. It sends nothing itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from salver.bench.load import Outcome, percentile

_SHARES = (0.1, 0.25, 0.5, 0.7, 0.85, 1.0)  # of the capacity, as it was first estimated
_FURTHER, _MOST_STEPS, _HALVINGS = 1.25, 20, 3
_KEEPING_UP = 0.95


@dataclass(frozen=True, slots=True)
class Step:
    offered: float  # requests a second
    answered: float  # successes a second
    p50_ms: float | None  # None if nothing succeeded
    p99_ms: float | None
    successes: int
    failures: int
    first_failure: str
    kept_up: bool
    bottleneck: bool

    @classmethod
    def of(cls, offered: float, outcome: Outcome) -> Self:
        times, successes = outcome.latencies, len(outcome.latencies)
        p50, p99 = (1000 * percentile(times, each) if times else None for each in (50, 99))
        # The last request cannot be answered before one latency has passed, however idle the server is.
        answered = successes / (outcome.seconds - min(times)) if times else 0.0
        kept_up = not (outcome.failures or outcome.cut_short) and answered >= _KEEPING_UP * offered
        return cls(
            offered, min(offered, answered), p50, p99, successes, outcome.failures, outcome.first_failure, kept_up,
            outcome.bottleneck,
        )  # fmt: skip

    def meets(self, p99_ms: float | None) -> bool:
        return self.kept_up and self.p99_ms is not None and self.p99_ms <= (p99_ms or math.inf)


def best(steps: Sequence[Step], p99_ms: float | None) -> Step | None:
    """The highest rate that meets the goal, with none below it that does not."""
    found = None
    for step in sorted(steps, key=lambda step: step.offered):
        if not step.meets(p99_ms):
            break
        found = step
    return found


def next_rate(steps: Sequence[Step], capacity: float, p99_ms: float | None) -> float | None:
    """Upwards until the server or this process falls behind, then between the rates that met and missed the goal."""
    ladder = [*(capacity * share for share in _SHARES), *(capacity * _FURTHER**n for n in range(1, _MOST_STEPS))]
    climbed = next((number for number, step in enumerate(steps, 1) if not step.kept_up or step.bottleneck), None)
    if climbed is None:
        return ladder[len(steps)] if len(steps) < _MOST_STEPS else None
    low = step.offered if (step := best(steps, p99_ms)) else 0.0
    missed = [step for step in steps if step.offered > low and not step.meets(p99_ms)]
    if len(steps) >= climbed + _HALVINGS or not missed:
        return None
    return (low + min(step.offered for step in missed)) / 2
