"""Which versions exist, what state each is in, and which one a request gets. Used on the event loop only."""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from enum import IntEnum
from itertools import islice
from random import random
from typing import NamedTuple

from salver.errors import FailedPrecondition, InvalidArgument, NotFound, SalverError, clip, listing
from salver.servables.servable import Servable


class Canary(NamedTuple):
    label: str
    percent: float
    baseline_label: str = ""

    def version_for(self, draw: float, labels: Mapping[str, int], serving: Collection[int]) -> int:
        """`draw` is from 0 up to 100. A label whose version does not serve loses its share, and no request fails."""
        canary, baseline = labels.get(self.label), labels.get(self.baseline_label) if self.baseline_label else None
        for version in (canary if draw < self.percent else None, baseline):
            if version is not None and version in serving:
                return version
        return max(serving, key=lambda version: (version != canary, version))


class Selector(NamedTuple):
    """What a request says about the model that it wants."""

    name: str
    version: int | None = None
    label: str | None = None


class HeldBack(FailedPrecondition):
    """The version loads, but must not take traffic."""


class State(IntEnum):
    START = 10
    LOADING = 20
    AVAILABLE = 30
    UNLOADING = 40
    END = 50


class Status(NamedTuple):
    state: State
    error: SalverError | None = None


class Catalog:
    def __init__(self) -> None:
        self.labels: Mapping[str, Mapping[str, int]] = {}  # by name, for every model in the config
        self.problems: dict[str, str] = {}  # with each base path that has one, as of its last scan
        self.canaries: dict[str, Canary] = {}
        self.unloaded: set[str] = set()  # models of the config that are not loaded, on purpose
        self.demand: Callable[[str, float | None], Awaitable[None]] | None = None  # loads one, by a deadline
        self._ready: dict[str, dict[int, Servable]] = {}
        self._latest: dict[str, Servable] = {}
        self._statuses: dict[str, dict[int, Status]] = {}  # every version seen since the process began

    def publish(self, servable: Servable) -> None:
        self._ready.setdefault(servable.name, {})[servable.version] = servable
        self.set_status(servable.name, servable.version, Status(State.AVAILABLE))
        self._choose_latest(servable.name)

    def unpublish(self, name: str, version: int) -> Servable:
        """No new request gets it. Those that have borrowed it go on."""
        servable = self._ready[name].pop(version)
        self.set_status(name, version, Status(State.UNLOADING))
        self._choose_latest(name)
        return servable

    def _choose_latest(self, name: str) -> None:
        if ready := self._ready[name]:
            self._latest[name] = ready[max(ready)]
        else:
            del self._ready[name], self._latest[name]

    def set_status(self, name: str, version: int, status: Status) -> None:
        self._statuses.setdefault(name, {})[version] = status

    def ready(self, name: str) -> Mapping[int, Servable]:
        return self._ready.get(name, {})

    def servables(self) -> Iterator[Servable]:
        return (servable for versions in self._ready.values() for servable in versions.values())

    def names(self) -> list[str]:
        """The models that can take a request now."""
        return sorted(self._ready.keys() | self.unloaded if self.demand else self._ready)

    def awaits_demand(self, name: str) -> bool:
        return self.demand is not None and name in self.unloaded

    async def reach(self, selector: Selector, deadline: float | None) -> None:
        """Loads its model, if that is done on demand. Borrow it before anything else is awaited."""
        if self.demand is not None:
            await self.demand(self.full_name(selector.name), deadline)

    def is_loading(self, name: str, version: int) -> bool:
        return self._statuses.get(name, {}).get(version, Status(State.END)).state <= State.LOADING

    def is_awaited(self, name: str) -> bool:
        """Whether a model that has no version to serve may soon have one."""
        versions = self._statuses.get(name, {})
        coming = any(self.is_loading(name, version) for version in versions) or not (versions or name in self.problems)
        return name in self.labels and name not in self._ready and name not in self.unloaded and coming

    def knows(self, name: str) -> bool:
        return name in self._statuses or name in self.labels

    def full_name(self, name: str) -> str:
        """A request with no name goes to the only model, if there is just one. One with no versions is no rival."""
        if name:
            return name
        rivals = (name for name in self.labels if name in self._statuses or name in self.unloaded)
        models = list(islice(rivals, 2)) or list(islice(self.labels, 2))
        return models[0] if len(models) == 1 else ""

    def choose(self, selector: Selector) -> Servable:
        """The version that answers an inference."""
        name, version, label = selector
        if version is None and label is None and name in self._latest and name not in self.canaries:
            return self._latest[name]
        return self.find(selector, 100 * random())

    def find(self, selector: Selector, draw: float = 100) -> Servable:
        """A canary gets the request if `draw` is under its percentage, so by default it never does."""
        name, version, label = selector
        name = self.full_name(name)
        if not name:
            raise InvalidArgument(f"ModelSpec has no name specified. {self.advice('')}")
        if label is not None:
            labels = self.labels.get(name, {})
            if label not in labels:
                advice = f"Its labels are: {listing(labels) or 'none'}." if name in self.labels else self.advice(name)
                raise InvalidArgument(f"Unrecognized servable version label: {clip(label)}. {advice}")
            version = labels[label]
        elif version is None and name in self.canaries and name in self._ready:
            version = self.canaries[name].version_for(draw, self.labels.get(name, {}), self._ready[name])
        servable = self._latest.get(name) if version is None else self.ready(name).get(version)
        if servable is None:
            wanted = f"Latest({clip(name)})" if version is None else f"Specific({clip(name)}, {version})"
            raise NotFound(f"Servable not found for request: {wanted}. {self.advice(name, version)}")
        return servable

    def statuses(self, selector: Selector) -> dict[int, Status]:
        """Highest version first. A known label narrows it to that version; upstream ignores labels here."""
        name = self.full_name(selector.name)
        statuses = self._statuses.get(name, {})
        if selector.version is not None and selector.version not in statuses:
            raise NotFound(f"Could not find version {selector.version} of model {clip(name)}. {self.advice(name)}")
        if not statuses:
            raise NotFound(f"Could not find any versions of model {clip(name)}. {self.advice(name)}")
        version = selector.version if selector.label is None else self.labels.get(name, {}).get(selector.label)
        if version in statuses:
            return {version: statuses[version]}
        return dict(sorted(statuses.items(), reverse=True))

    def advice(self, name: str, version: int | None = None) -> str:
        statuses = self._statuses.get(name, {})
        if name not in self.labels:
            return f"The models served are: {listing(self.names()) or 'none'}."
        if name in self.unloaded:
            return (
                "It is not loaded. A request loads it."
                if self.demand
                else f"It was unloaded. POST /v2/repository/models/{clip(name)}/load."
            )
        serving = f"Versions being served: {', '.join(map(str, sorted(self.ready(name))[-20:])) or 'none'}."
        status = statuses.get(max(statuses, default=0) if version is None else version)
        if status is not None and isinstance(status.error, HeldBack):
            return f"{serving} {status.error}"
        if status is not None and status.error is not None:
            return f"{serving} It did not load: {status.error}"
        if status is not None and status.state is State.LOADING:
            return f"{serving} It is still loading."
        return f"{serving} {self.problems.get(name, '')}".rstrip()
