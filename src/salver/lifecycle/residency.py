"""Which of the config's models are loaded. Each of those has a watcher, and the others cost nothing."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from time import monotonic

from salver.errors import DeadlineExceeded, FailedPrecondition, NotFound, Unavailable, clip, listing
from salver.lifecycle.loading import ServableFactory
from salver.lifecycle.model_config import ModelEntry
from salver.lifecycle.model_watcher import ModelWatcher
from salver.lifecycle.room import NoRoom, Room
from salver.lifecycle.settings import ServingSettings
from salver.lifecycle.version_loader import LoadContext
from salver.log import log
from salver.servables.catalog import Catalog
from salver.servables.servable import Observer
from salver.telemetry.metrics import Metrics


class Residency:
    def __init__(
        self, settings: ServingSettings, catalog: Catalog, metrics: Metrics,
        observers_for: Callable[[str], list[Observer]],
    ) -> None:  # fmt: skip
        self._settings, self._catalog, self._metrics = settings, catalog, metrics
        factory = ServableFactory(settings, catalog, metrics, Room(settings.max_model_bytes, self))
        self.context = LoadContext(settings, catalog, metrics, factory, observers_for)
        self.entries: Mapping[str, ModelEntry] = {}
        self.watchers: dict[str, ModelWatcher] = {}  # also of models that are still unloading
        self._loaded: OrderedDict[str, None] = OrderedDict()  # the least recently used first
        self._loads: dict[str, asyncio.Task[None]] = {}
        self._waiting: Counter[str] = Counter()
        if settings.load_on_demand:
            catalog.demand = self._demand

    def switch_to(self, entries: Mapping[str, ModelEntry]) -> None:
        before, self.entries = self.entries, entries
        if (unknown := self._settings.pinned_models - entries.keys()) and entries and not before:
            log.warning("--pinned_models names %s, which the config does not.", listing(unknown))
        for name in self._loaded.keys() - entries.keys():
            self._stop(name)
        for name in entries:
            eager = name not in before and (not self._settings.load_on_demand or name in self._settings.pinned_models)
            if eager or name in self._loaded:
                self._start(name)
        self._catalog.unloaded = entries.keys() - self._loaded.keys()

    async def load(self, name: str) -> None:
        """Raises why it does not serve."""
        self.check(name, loaded=True)
        await self._wait_for(name, None)
        if not self._catalog.ready(name):
            raise FailedPrecondition(f"Model {clip(name)} did not load. {self._catalog.advice(name)}")

    def check(self, name: str, loaded: bool) -> None:
        if name not in self.entries:
            raise NotFound(f"The config has no model {clip(name)}. It has: {listing(self.entries) or 'none'}.")
        if not loaded and name in self._settings.pinned_models:
            raise FailedPrecondition(f"Model {clip(name)} is in --pinned_models, so it is never unloaded.")

    def keep(self, name: str, loaded: bool) -> None:
        """Begins a load, or an unload."""
        if name in self.entries and loaded != (name in self._loaded):
            (self._start if loaded else self._stop)(name)

    def is_leaving(self, name: str) -> bool:
        return name not in self._loaded

    def must_stay(self, name: str) -> bool:
        """Unloading a model that changes its own state would lose that state."""
        traits = (each for servable in self._catalog.ready(name).values() for each in servable.model.traits.values())
        return name in self._settings.pinned_models or any(each.writes_state for each in traits)

    def unload_one(self, holds_memory: Callable[[str], bool], even_if_busy: bool) -> bool:
        for name in self._loaded:
            servables = self._catalog.ready(name).values()
            busy = any(each.borrowers for each in servables)
            # A step's call may be waiting for this very room.
            calls_models = any(traits.calls_models for each in servables for traits in each.model.traits.values())
            needed = name in self._loads or name in self._waiting or (busy and (calls_models or not even_if_busy))
            if holds_memory(name) and not needed and not self.must_stay(name):
                self._stop(name)
                return True
        return False

    async def _demand(self, name: str, deadline: float | None) -> None:
        if name in self._loaded and name not in self._loads and self._catalog.ready(name):
            self._loaded.move_to_end(name)
            self.watchers[name].note_use()
        elif name in self.entries:
            if self._waiting.total() >= self._settings.max_waiting_requests:
                raise Unavailable("Too many requests are waiting for models to load (--max_waiting_requests).")
            await self._wait_for(name, deadline)

    async def _wait_for(self, name: str, deadline: float | None) -> None:
        """It is not unloaded before this returns, and so its caller can borrow it."""
        if name not in self._loads:
            self._start(name)
            self._loads[name] = asyncio.create_task(self._load(name))
        load = self._loads[name]
        self._waiting[name] += 1
        try:
            await asyncio.wait([load], timeout=None if deadline is None else max(0, deadline - monotonic()))
        finally:
            self._waiting -= Counter([name])
        if not load.done():
            raise DeadlineExceeded(f"Model {clip(name)} is still loading. Try again, or allow more time.")
        load.result()

    async def _load(self, name: str) -> None:
        watcher = self.watchers[name]
        try:
            await watcher.until_settled()
            while watcher.removed and name in self.entries:  # unloaded by hand meanwhile, and its callers still wait
                self._start(name)
                await (watcher := self.watchers[name]).until_settled()
        finally:
            del self._loads[name]
        errors = [status.error for status in watcher.statuses().values()]
        if not self._catalog.ready(name) and (no_room := next((e for e in errors if isinstance(e, NoRoom)), None)):
            self._stop(name)  # so that the next request tries afresh
            raise no_room

    def _start(self, name: str) -> None:
        self._loaded[name] = None
        self._catalog.unloaded.discard(name)
        if (watcher := self.watchers.get(name)) is not None and not watcher.task.done():
            return watcher.configure(self.entries[name])
        rests = self._settings.load_on_demand and name not in self._settings.pinned_models
        watcher = self.watchers[name] = ModelWatcher(self.entries[name], self.context, rests)
        return watcher.task.add_done_callback(lambda _: self._forget(name, watcher))

    def _stop(self, name: str) -> None:
        del self._loaded[name]
        if name in self.entries:
            self._catalog.unloaded.add(name)
        self.watchers[name].remove()

    def _forget(self, name: str, watcher: ModelWatcher) -> None:
        if self.watchers.get(name) is watcher:
            del self.watchers[name]
            if name in self.entries:
                self._metrics.forget_model(name, self.entries[name].base_path)
