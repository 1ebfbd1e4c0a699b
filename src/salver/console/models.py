"""Every model's versions, as all the workers together have them. Versions are text: JavaScript rounds an int64."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

from salver.engines.plan import EngineChoice
from salver.errors import NotFound, encodable
from salver.servables.catalog import Canary, HeldBack, Selector, State, Status
from salver.serving.peers import common_statuses
from salver.serving.service import Service
from salver.telemetry.prometheus import Labels

_MOST_ENDED = 10  # the catalog remembers every version since the process began


class Engine(NamedTuple):
    signature: str
    engine: str
    speedup: float
    note: str
    demoted: bool
    racing: bool
    precision: str
    precision_note: str

    @classmethod
    def of(cls, signature: str, choice: EngineChoice) -> Self:
        return cls(
            signature, choice.engine, round(choice.speedup, 2), encodable(choice.note), choice.demoted, choice.racing,
            choice.precision, encodable(choice.precision_note),
        )  # fmt: skip


class WorkerView(NamedTuple):
    """One model in one worker."""

    statuses: dict[int, Status]
    engines: dict[int, list[Engine]]
    memory: dict[int, int]  # in bytes


def worker_views(service: Service) -> dict[str, WorkerView]:
    """Of the models that are not unloaded on purpose."""
    catalog = service.catalog
    views = {name: WorkerView({}, {}, {}) for name in catalog.labels.keys() - catalog.unloaded}
    for name, view in views.items():
        with suppress(NotFound):
            for version, status in catalog.statuses(Selector(name)).items():
                # The error of a version that is gone or superseded is history.
                view.statuses[version] = status if service.manager.wants(name, version) else Status(status.state)
        for version, servable in catalog.ready(name).items():
            view.engines[version] = [Engine.of(*each) for each in servable.model.choices.items()]
            view.memory[version] = servable.memory_bytes
    return views


def describe_model(
    name: str, service: Service, workers: Sequence[Mapping[str, WorkerView]], answered: Mapping[Labels, int]
) -> dict[str, Any]:
    """`answered` has each engine's share of the runs."""
    catalog, views = service.catalog, [worker[name] for worker in workers if name in worker]
    statuses, labels = common_statuses([view.statuses for view in views] or [{}]), catalog.labels[name]
    canary = catalog.canaries.get(name)
    shares = _shares(statuses, labels, canary)
    ended = [version for version, status in statuses.items() if status.state is State.END]
    forgotten = set(ended[_MOST_ENDED:])
    return {
        "name": name,
        "problem": encodable(service.manager.problem(name)),
        "unloaded": not views and ("on demand" if catalog.demand else "by hand"),
        "labels": [{"label": label, "version": str(version)} for label, version in sorted(labels.items())],
        "canary": canary and canary._asdict(),
        "versions": [
            {
                "version": str(version),
                "state": _state(status),
                "error": encodable(str(status.error or "")),
                "memory": sum(view.memory.get(version, 0) for view in views),
                "share": shares.get(version, 0),
                "engines": [
                    each | {"answered": answered.get((name, str(version), each["signature"], each["engine"]))}
                    for each in _engines(views, version)
                ],
            }
            for version, status in statuses.items()
            if version not in forgotten
        ],
    }


def _shares(statuses: Mapping[int, Status], labels: Mapping[str, int], canary: Canary | None) -> dict[int, float]:
    """The percentage that each version gets of the requests that name none."""
    serving = [version for version, status in statuses.items() if status.state is State.AVAILABLE]
    if not serving or canary is None:
        return dict.fromkeys(serving[:1], 100)
    trial, baseline = (canary.version_for(draw, labels, serving) for draw in (0, 100))
    return {baseline: 100} if trial == baseline else {trial: canary.percent, baseline: 100 - canary.percent}


def _state(status: Status) -> str:
    if status.state is State.END and status.error is not None:
        return "HELD" if isinstance(status.error, HeldBack) else "FAILED"
    return status.state.name


def _engines(views: Sequence[WorkerView], version: int) -> list[dict[str, Any]]:
    """A signature is listed twice while its workers differ."""
    counts = Counter(engine for view in views for engine in view.engines.get(version, ()))
    return [engine._asdict() | {"workers": count} for engine, count in sorted(counts.items())]
