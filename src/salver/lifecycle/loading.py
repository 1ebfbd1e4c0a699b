"""A version's files to a warm servable, and back to free memory."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic

from salver.autotune.autotuner import start_race
from salver.errors import SalverError
from salver.formats.footprint import footprint
from salver.formats.loaded import LoadedModel, open_model
from salver.formats.served_models import served_models
from salver.formats.table import require_whole
from salver.lifecycle.room import Room, Share
from salver.lifecycle.settings import ServingSettings
from salver.lifecycle.warmup import warm_from_file, warm_from_made_up_input
from salver.scheduling.batching_rules import BatchingRules, rules_in_folder
from salver.scheduling.executor import ThreadBudget
from salver.servables.catalog import Catalog
from salver.servables.inner_calls import InnerCalls
from salver.servables.servable import Servable
from salver.system.background import on_own_thread
from salver.system.memory import give_memory_back
from salver.telemetry.metrics import Metrics
from salver.wire.proto.messages import BatchingParameters

_CHECK_BORROWERS_EVERY = 0.01  # seconds; polling here spares every request a check of its own


class ServableFactory:
    """Shared by every model."""

    def __init__(self, settings: ServingSettings, catalog: Catalog, metrics: Metrics, room: Room) -> None:
        self._settings, self._catalog, self._metrics, self._room = settings, catalog, metrics, room
        self._shares: dict[Servable, Share] = {}
        cpus, batching = settings.engines.threads, settings.batching
        self._rules = None if batching is None else BatchingRules.from_proto(BatchingParameters.FromString(batching))
        # With batching on, a run has only the sizes that the operator has allowed, so nothing else is merged.
        merge = settings.merge_requests and batching is None
        batch_threads = self._rules.threads if self._rules else 0
        self._thread_budget = ThreadBudget(cpus, merge, settings.queue_limits, batch_threads)
        self._opening = asyncio.Semaphore(max(8, 4 * cpus))

    async def load(self, name: str, version: int, folder: Path, address: str) -> Servable:
        """`folder` is local. `address` is where the operator put it."""
        share = await self._room.take(name, await on_own_thread(self._measure, folder))
        try:
            model, rules = await self._open(folder, address, InnerCalls(self._catalog, self._metrics, name, version))
        except Exception:
            self._room.give_back(share)
            raise
        servable = Servable(name, version, model, self._thread_budget, self._metrics, self._settings.check_method_names)
        servable.memory_bytes, self._shares[servable] = share.bytes, share
        servable.batch_by(rules and replace(rules, timeout=0))  # no other request would come to fill a warm-up batch
        try:
            await self._warm(servable, address)
            await on_own_thread(_finish, model)
        except Exception:
            await self.free(servable)
            raise
        if rules is not None and rules.timeout:
            servable.batch_by(rules)
        return servable

    async def free(self, servable: Servable) -> None:
        """For a servable that no new request can find. Those that have borrowed it finish first."""
        servable.retired = True
        while servable.borrowers:
            await asyncio.sleep(_CHECK_BORROWERS_EVERY)
        await on_own_thread(_close, servable.model)
        self._room.give_back(self._shares.pop(servable))
        self._metrics.forget_version(servable.name, servable.version)

    async def _open(self, folder: Path, address: str, calls: InnerCalls) -> tuple[LoadedModel, BatchingRules | None]:
        async with self._opening:
            started = monotonic()
            try:
                opened = await on_own_thread(self._read, folder, calls)
            except Exception:
                self._metrics.load_attempts.add((address, "fail"))
                raise
        self._metrics.load_attempts.add((address, "success"))
        self._metrics.load_time.add((address,), round((monotonic() - started) * 1e6))
        return opened

    def _measure(self, folder: Path) -> int:
        """0 if it cannot be, for a reason that the load will give."""
        with suppress(SalverError, OSError):
            return footprint(folder, self._settings.engines)
        return 0

    def _read(self, folder: Path, calls: InnerCalls) -> tuple[LoadedModel, BatchingRules | None]:
        engines = self._settings.engines
        served_models.set(calls)
        require_whole(folder, engines)
        rules = rules_in_folder(folder) if self._rules and self._settings.per_model_batching else self._rules
        return open_model(folder, engines), rules

    async def _warm(self, servable: Servable, address: str) -> None:
        iterations = max(1, self._settings.warm_up_iterations)
        if self._settings.warm_up and not await warm_from_file(servable, address, iterations, self._metrics):
            await warm_from_made_up_input(servable)


def _finish(model: LoadedModel) -> None:
    give_memory_back()  # loading takes several times what the model keeps
    start_race(model)


def _close(model: LoadedModel) -> None:
    model.close()
    give_memory_back()
