"""Keeps the catalog in step with the config: checks each, and waits for its models."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from time import monotonic

from salver.errors import FailedPrecondition, NotFound, Unknown
from salver.lifecycle.gate import Gate
from salver.lifecycle.model_config import ModelEntry, check_labels, model_entries
from salver.lifecycle.model_watcher import ModelWatcher
from salver.lifecycle.residency import Residency
from salver.lifecycle.settings import ServingSettings
from salver.lifecycle.sources.choice import source_for
from salver.lifecycle.version_loader import as_load_error
from salver.log import log
from salver.servables.catalog import Catalog, Status
from salver.servables.request_log import RequestLogs
from salver.system.background import on_own_thread
from salver.telemetry.metrics import Metrics
from salver.wire.proto.messages import ModelServerConfig

_CLOSING_SECONDS = 10.0  # for loads and calls in progress, which cannot be interrupted
_FIRST_SCAN_SECONDS = 30.0  # after which a base path that hangs no longer delays the start
_CHECK_EVERY = 0.02  # seconds


class Manager:
    def __init__(self, settings: ServingSettings, catalog: Catalog, metrics: Metrics) -> None:
        self._settings, self._catalog = settings, catalog
        self._logs = RequestLogs(metrics)
        self.residency = Residency(settings, catalog, metrics, self._logs.observers_for)
        self._context, self._watchers = self.residency.context, self.residency.watchers
        self._started = False
        self._label_checks: set[asyncio.Task[None]] = set()  # the loop keeps only weak references
        self.config = ModelServerConfig(model_config_list={})  # the current one

    def install(self, gate: Gate) -> None:
        """Before the first config."""
        self._context.gate = gate

    def problem(self, name: str) -> str:
        """With the model's base path, as of the last scan."""
        return self._catalog.problems.get(name, "")

    def statuses(self, name: str) -> dict[int, Status]:
        """Of the versions that serve or are wanted, for a model in the config."""
        return self._watchers[name].statuses() if name in self._watchers else {}

    async def versions_on_disk(self, name: str) -> set[int]:
        """Those that a model which is not loaded would load."""
        entry = self.residency.entries[name]
        try:
            return entry.policy.wanted((await on_own_thread(lambda: source_for(entry.base_path).scan())).versions)
        except Exception as failure:
            raise NotFound(f"Could not find base path {entry.base_path}: {as_load_error(failure)}") from None

    def settled(self) -> bool:
        """Whether all that can load has loaded."""
        return all(self._watchers[name].settled for name in self._catalog.labels.keys() - self._catalog.unloaded)

    def wants(self, name: str, version: int) -> bool:
        return name in self._watchers and self._watchers[name].loader_of(version) is not None

    def try_again(self, name: str, version: int) -> None:
        if name in self._watchers and (loader := self._watchers[name].loader_of(version)):
            loader.try_again()

    async def apply(self, config: ModelServerConfig, *, from_file: bool) -> None:
        """Make a ModelServerConfig the current one, or raise and change nothing.

        The first config then waits until all that can load has loaded. One from the reload call waits for each newly
        named model. If one fails, that is raised, but it stays in the config and loads when its files are mended. A
        file that is read again does not wait, so that a slow model cannot hold up the next reading. Only a file can
        change request logging.
        """
        entries, labels = model_entries(config), self._catalog.labels
        for name in entries.keys() & labels.keys() - self._catalog.unloaded:
            self._check_labels(entries[name], labels[name])
        self._logs.configure(config.model_config_list.config, from_file)
        first, self._started = not self._started, True
        self.config = config
        self._switch_to(entries)
        added = [entry for name, entry in entries.items() if name not in labels and name not in self._catalog.unloaded]
        if not from_file:
            return await self._wait_for(added)
        for entry in added:
            if entry.labels:
                check = asyncio.create_task(self._warn_of_labels(entry, self._watchers[entry.name]))
                self._label_checks.add(check)
                check.add_done_callback(self._label_checks.discard)
        if first and added:
            await self._start([self._watchers[entry.name] for entry in added])

    async def close(self) -> None:
        """Stop watching for versions, and unload every model."""
        self._switch_to({})
        for check in self._label_checks:
            check.cancel()
        await self._logs.close(_CLOSING_SECONDS)
        if self._watchers:
            await asyncio.wait([watcher.task for watcher in self._watchers.values()], timeout=_CLOSING_SECONDS)

    def _switch_to(self, entries: dict[str, ModelEntry]) -> None:
        self._catalog.labels = {name: entry.labels for name, entry in entries.items()}
        if self._context.gate is not None:
            self._context.gate.keep_only(entries)
        self.residency.switch_to(entries)

    async def _start(self, watchers: list[ModelWatcher]) -> None:
        """With nothing to serve, an open port would mislead a probe. So it waits, or raises once every model fails."""
        give_up = monotonic() + _FIRST_SCAN_SECONDS
        while not all(watcher.removed for watcher in watchers):
            busy = (not watcher.settled and (watcher.statuses() or monotonic() < give_up) for watcher in watchers)
            if self._catalog.names() and not any(busy):
                return
            if all(watcher.failure() for watcher in watchers) and (failure := watchers[0].failure()):
                raise failure
            await asyncio.sleep(_CHECK_EVERY)

    async def _wait_for(self, added: list[ModelEntry]) -> None:
        patience = self._settings.reload_patience_seconds
        waits = [asyncio.create_task(self._watchers[entry.name].until_serving(patience)) for entry in added]
        try:
            await asyncio.gather(*waits)
        finally:
            for wait in waits:
                wait.cancel()
        for entry in added:  # a new model's labels could not be checked before it had loaded
            self._check_labels(entry, {})

    async def _warn_of_labels(self, entry: ModelEntry, watcher: ModelWatcher) -> None:
        """For a new model that no caller waits for, so that only the log can say that a label leads nowhere."""
        with suppress(Unknown):  # its watcher has logged why it did not load
            await watcher.until_serving(math.inf)
            try:
                self._check_labels(replace(entry, labels=self._catalog.labels[entry.name]), {})
            except FailedPrecondition as error:
                log.warning("%s", error)

    def _check_labels(self, entry: ModelEntry, before: Mapping[str, int]) -> None:
        check_labels(entry, before, self._catalog.ready(entry.name), self._settings.labels_may_be_unavailable)
