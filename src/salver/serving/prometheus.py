"""Prometheus series, written as TF Serving writes them.

The usual client library cannot: it adds `_total` to counters and sorts labels, and a sample costs it ten times more.
Series are updated on the event loop only, so they need no lock.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from operator import add
from typing import ClassVar, TypeAlias

Labels: TypeAlias = tuple[str, ...]
Snapshot: TypeAlias = dict[tuple[str, str], dict[Labels, list[float]]]  # series, by their family's name and kind
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Family:
    kind: ClassVar[str]

    def __init__(self, name: str, *labels: str) -> None:
        self.name, self.labels = name, labels
        # A counter's or a gauge's one number; or a histogram's count in each bucket, then its sum.
        self.series: dict[Labels, list[float]] = {}

    def lines(self, series: Mapping[Labels, list[float]]) -> Iterator[str]:
        for values, (number,) in series.items():
            yield f"{self.name}{{{','.join(self._pairs(values))}}} {number:.15g}"

    def forget(self, **wanted: str) -> None:
        """Drop the series that have these label values."""
        for values in [
            values for values in self.series if wanted.items() <= set(zip(self.labels, values, strict=True))
        ]:
            del self.series[values]

    def _pairs(self, values: Labels) -> list[str]:
        return [f'{label}="{value.translate(_ESCAPES)}"' for label, value in zip(self.labels, values, strict=True)]


class Counter(Family):
    kind = "counter"

    def add(self, labels: Labels = (), amount: float = 1) -> None:
        (self.series.get(labels) or self.series.setdefault(labels, [0]))[0] += amount


class Gauge(Family):
    kind = "gauge"

    def set_all(self, values: Iterable[tuple[Labels, float]]) -> None:
        self.series = {labels: [value] for labels, value in values}


class Histogram(Family):
    kind = "histogram"

    def __init__(self, name: str, *labels: str, buckets: tuple[float, float, int]) -> None:
        """`buckets` is the first bound, the ratio between bounds, and how many there are."""
        super().__init__(name, *labels)
        first, ratio, count = buckets
        self.bounds = [first * ratio**step for step in range(count)]

    def observe(self, labels: Labels, value: float) -> None:
        cells = self.series.get(labels) or self.series.setdefault(labels, [0] * (len(self.bounds) + 2))
        cells[bisect_left(self.bounds, value)] += 1
        cells[-1] += value

    def lines(self, series: Mapping[Labels, list[float]]) -> Iterator[str]:
        bounds = [*(f"{bound:g}" for bound in self.bounds), "+Inf"]
        for values, (*counts, total) in series.items():
            pairs = self._pairs(values)
            for bound, count in zip(bounds, accumulate(counts), strict=True):
                yield f"""{self.name}_bucket{{{",".join([*pairs, f'le="{bound}"'])}}} {count}"""
            yield f"{self.name}_sum{{{','.join(pairs)}}} {total:.15g}"
            yield f"{self.name}_count{{{','.join(pairs)}}} {sum(counts)}"


def combined(snapshots: Iterable[Snapshot]) -> Snapshot:
    """Several processes' series as one. Counts add up. A gauge is the highest, since ours say whether a thing holds."""
    total: Snapshot = {}
    for snapshot in snapshots:
        for (name, kind), series in snapshot.items():
            merged, combine = total.setdefault((name, kind), {}), max if kind == Gauge.kind else add
            for labels, cells in series.items():
                merged[labels] = list(map(combine, merged[labels], cells)) if labels in merged else cells
    return total


def exposition(families: Iterable[Family], snapshot: Snapshot) -> bytes:
    lines = []
    for family in sorted(families, key=lambda family: family.name):
        lines += [f"# TYPE {family.name} {family.kind}", *family.lines(snapshot.get((family.name, family.kind), {}))]
    return "\n".join([*lines, ""]).encode(errors="backslashreplace")
