"""The results, as text and as JSON."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from salver.bench.run import Results
from salver.bench.sweep import Step, best
from salver.errors import clip
from salver.model.change import percent


@dataclass(frozen=True, slots=True)
class Report:
    results: Results
    p99_ms: float | None
    traffic: float | None  # requests a second that the replicas are to carry
    max_output_change: float

    @property
    def answers_differ(self) -> bool:
        return any(change > self.max_output_change for change in self.results.changes.values())

    def lines(self) -> Iterator[str]:
        for address, steps in self.results.steps.items():
            yield from (address, f"{'offered/s':>12}{'answered/s':>12}{'p50 ms':>10}{'p99 ms':>10}{'failed':>8}")
            yield from map(_row, steps)
            yield from (*self._findings(steps), "")
        if self.results.changes:
            yield from self._comparison()

    def document(self) -> dict[str, Any]:
        servers = [
            {
                "address": address,
                "steps": [asdict(step) for step in steps],
                "highest_rate": (found := best(steps, self.p99_ms)) and found.offered,
                "replicas": self._replicas(found),
                "limited_by_bench": self._limited_by_bench(steps),
            }
            for address, steps in self.results.steps.items()
        ]
        document: dict[str, Any] = {
            "p99_ms": self.p99_ms,
            "different_requests": self.results.requests,
            "servers": servers,
        }
        if changes := self.results.changes:
            finite = {alias: None if math.isinf(change) else change for alias, change in changes.items()}
            document |= {"output_changes": finite, "answers_agree": not self.answers_differ}
        return document

    def _replicas(self, found: Step | None) -> int | None:
        return math.ceil(self.traffic / found.offered) if found and self.traffic else None

    def _limited_by_bench(self, steps: Sequence[Step]) -> bool:
        """In the best step, or in the one that ended the climb."""
        found = best(steps, self.p99_ms)
        return any(step.bottleneck for step in steps[: steps.index(found) + 2 if found else 1])

    def _findings(self, steps: Sequence[Step]) -> Iterator[str]:
        goal = f"with no failure{f' and a p99 within {self.p99_ms:g} ms' if self.p99_ms else ''}"
        if found := best(steps, self.p99_ms):
            yield f"It kept up with {_number(found.offered)} requests a second, {goal}."
        else:
            yield f"It kept up with none of these rates {goal}."
        if replicas := self._replicas(found):
            yield f"Replicas for {self.traffic:g} requests a second: {replicas}, with none to spare."
        if failure := next((step.first_failure for step in steps if step.failures), None):
            yield f"The first failure: {clip(failure, 300)}"
        if self._limited_by_bench(steps):
            yield "salver bench was itself the bottleneck, so the server may do more. Run it on several machines."

    def _comparison(self) -> Iterator[str]:
        (first, ours), (second, theirs) = (
            (name, best(steps, self.p99_ms)) for name, steps in self.results.steps.items()
        )
        if ours and theirs:
            yield f"{first} carries {ours.offered / theirs.offered:.2f} times the rate of {second}."
        yield f"Their answers {'differ' if self.answers_differ else 'agree'}, on {self.results.requests} requests:"
        for alias, change in self.results.changes.items():
            how = (
                "is NaN, infinite, missing or of another rank in one"
                if math.isinf(change)
                else f"differs by {percent(change)}"
            )
            yield f"  Output '{clip(alias)}' {how}."


def _row(step: Step) -> str:
    note = "  bench is the bottleneck" if step.bottleneck else "" if step.kept_up else "  fell behind"
    figures = zip((step.offered, step.answered, step.p50_ms, step.p99_ms), (12, 12, 10, 10), strict=True)
    return "".join(f"{_number(value):>{width}}" for value, width in figures) + f"{step.failures:8,}{note}"


def _number(value: float | None) -> str:
    return (
        "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
    )
