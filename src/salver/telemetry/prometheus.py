"""Prometheus series, written as TF Serving writes them.

The usual client library cannot: it adds `_total` to counters and sorts labels, and a sample costs it ten times more.
Series are updated on the event loop only, so they need no lock.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import accumulate
from operator import add, itemgetter
from typing import ClassVar, Generic, TypeAlias, TypeVar

import numpy as np

Labels: TypeAlias = tuple[str, ...]
Snapshot: TypeAlias = dict[tuple[str, str], dict[Labels, list[float]]]  # series, by their family's name and kind
_Key = TypeVar("_Key", bound=Hashable)
_MOST_RECENT = 512
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Recent(Generic[_Key]):
    """Values that have been noted and not yet counted. Counting them in bulk costs a request half as much."""

    def __init__(self, count: Callable[[_Key, list[float]], None]) -> None:
        self._count, self._values = count, defaultdict[_Key, list[float]](list)

    def note(self, key: _Key, value: float) -> None:
        values = self._values[key]
        values.append(value)
        if len(values) > _MOST_RECENT:
            self._count(key, self._values.pop(key))

    def settle(self) -> None:
        for key in list(self._values):
            self._count(key, self._values.pop(key))


class Family:
    kind: ClassVar[str]

    def __init__(self, name: str, *labels: str) -> None:
        self.name, self.labels = name, labels
        # A counter's or a gauge's one number; or a histogram's count in each bucket, then its sum.
        self._series: dict[Labels, list[float]] = {}

    @property
    def series(self) -> dict[Labels, list[float]]:
        return self._series

    def lines(self, series: Mapping[Labels, list[float]]) -> Iterator[str]:
        for values, (number,) in series.items():
            yield f"{self.name}{{{','.join(self._pairs(values))}}} {number:.15g}"

    def forget(self, **wanted: str) -> dict[Labels, list[float]]:
        """Drop the series that have these label values, and give them."""
        if not wanted.keys() <= {*self.labels}:
            return {}
        chosen, unwanted, series = itemgetter(*map(self.labels.index, wanted)), itemgetter(*wanted)(wanted), self.series
        return {values: series.pop(values) for values in [*series] if chosen(values) == unwanted}

    def _pairs(self, values: Labels) -> list[str]:
        return [f'{label}="{value.translate(_ESCAPES)}"' for label, value in zip(self.labels, values, strict=True)]


class Counter(Family):
    kind = "counter"

    def add(self, labels: Labels = (), amount: float = 1) -> None:
        (self._series.get(labels) or self._series.setdefault(labels, [0]))[0] += amount


class Gauge(Family):
    kind = "gauge"

    def set_all(self, values: Iterable[tuple[Labels, float]]) -> None:
        self._series = {labels: [value] for labels, value in values}


class Histogram(Family):
    kind = "histogram"

    def __init__(self, name: str, *labels: str, buckets: tuple[float, float, int]) -> None:
        """`buckets` is the first bound, the ratio between bounds, and how many there are."""
        super().__init__(name, *labels)
        first, ratio, count = buckets
        self.bounds = [first * ratio**step for step in range(count)]
        self._recent = Recent[Labels](self.observe_all)
        self.observe = self._recent.note

    @property
    def series(self) -> dict[Labels, list[float]]:
        self._recent.settle()
        return self._series

    def observe_all(self, labels: Labels, values: list[float]) -> None:
        cells = self._series.get(labels) or self._series.setdefault(labels, [0] * (len(self.bounds) + 2))
        counts = np.bincount(np.searchsorted(self.bounds, values), minlength=len(cells) - 1)
        cells[:] = map(add, cells, [*counts.tolist(), sum(values)])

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
