"""The running totals behind the charts. The page turns the difference between two readings into rates."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from salver.engines.table import ENGINES
from salver.telemetry.metrics import ENDED, Metrics
from salver.telemetry.prometheus import Family, Labels, Snapshot, combined


@dataclass(slots=True)
class _Totals:
    answered: float = 0
    failed: float = 0
    runs: float = 0
    requests_run: float = 0
    latencies: list[float] = field(default_factory=list)  # a count for each bucket


def engine_shares(metrics: Metrics, snapshot: Snapshot) -> dict[Labels, int]:
    """By model, version, signature and engine: the percentage of that signature's runs that the engine answered."""
    series = snapshot.get((metrics.run_time.name, metrics.run_time.kind), {})
    runs = {labels: sum(counts) for labels, (*counts, _) in series.items()}
    totals: defaultdict[Labels, float] = defaultdict(float)
    for labels, count in runs.items():
        totals[labels[:-1]] += count
    engines = (*ENGINES, *{labels[-1] for labels in runs})
    return {
        (*signature, engine): int(100 * runs.get((*signature, engine), 0) / total)
        for signature, total in totals.items()
        for engine in engines
    }


def traffic(metrics: Metrics, snapshot: Snapshot, knows: Callable[[str], bool]) -> dict[str, Any]:
    def series(family: Family) -> dict[Labels, list[float]]:
        key = family.name, family.kind
        return combined({key: snapshot.get((name, family.kind), {})} for name in (family.name, family.name + ENDED))[
            key
        ]

    totals: defaultdict[tuple[str, str], _Totals] = defaultdict(_Totals)
    for (name, version, status), (count,) in series(metrics.version_requests).items():
        if status == "OK":
            totals[name, version].answered += count
        else:
            totals[name, version].failed += count
    for (name, version), (*counts, _) in series(metrics.version_time).items():
        totals[name, version].latencies = counts
    for (name, version, _signature), (*counts, requests) in series(metrics.run_requests).items():
        totals[name, version].runs += sum(counts)
        totals[name, version].requests_run += requests

    # These include requests that reached no version. Those that reached no model are all under None.
    failures = defaultdict[str | None, float](float, {None: series(metrics.shed_requests).get((), [0])[0]})
    for (name, status), (count,) in series(metrics.requests).items():
        if status != "OK":
            failures[name if knows(name) else None] += count
    *batches, rows = series(metrics.batch_sizes).get((), [0])
    return {
        "bounds": [microseconds / 1000 for microseconds in metrics.version_time.bounds],
        "versions": [{"model": name, "version": version, "totals": each} for (name, version), each in totals.items()],
        "failures": [{"model": name, "count": count} for name, count in failures.items()],
        "batching": {"batches": sum(batches), "rows": rows},
    }
