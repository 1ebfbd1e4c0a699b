"""The one service behind every protocol."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic

from salver.errors import Code, NotFound, PermissionDenied, SalverError, Unavailable, clip, encodable
from salver.lifecycle.manager import Manager
from salver.lifecycle.model_config import buckets_in
from salver.lifecycle.settings import ServingSettings
from salver.servables.catalog import Catalog, Selector, Status
from salver.serving.decode_pool import DecodePool
from salver.serving.engine_remarks import engine_remarks
from salver.serving.peers import Alone, Operations, Peers, apply_config, common_statuses
from salver.serving.readiness import Readiness
from salver.telemetry.metrics import Metrics
from salver.telemetry.prometheus import Snapshot
from salver.wire.proto.messages import GetModelStatusResponse, ModelServerConfig

_STATUS_SECONDS = 10


def _not_loaded(versions: set[int], selector: Selector) -> GetModelStatusResponse:
    if not (chosen := versions if selector.version is None else versions & {selector.version}):
        raise NotFound(
            f"Could not find {'that version' if versions else 'any versions'} of model {clip(selector.name)}."
        )
    status = {"error_message": "It loads at its first request."}
    entries = [{"version": each, "state": "START", "status": status} for each in sorted(chosen, reverse=True)]
    return GetModelStatusResponse(model_version_status=entries)


class Service:
    def __init__(self, settings: ServingSettings) -> None:
        self.settings, self.catalog, self.metrics = settings, Catalog(), Metrics()
        self.manager = Manager(settings, self.catalog, self.metrics)
        self.decode_pool = DecodePool(settings)
        self.stopping = asyncio.Event()  # set once the process has been told to stop
        self.readiness = Readiness(self.catalog, self.manager, self.stopping)
        self.on_reload: list[Callable[[], Awaitable[None]]] = []  # awaited once a reload call's config is in effect
        self.operations: Operations = {
            "buckets": self._take_buckets,
            "absence": self._take_absence,
            "missing": self._missing,
            "adopt": self._adopt,
            "loaded": self._loaded,
            "keep": self._keep,
            "load": self.manager.residency.load,
            "settled": self._settled,
            "serving": self._serving,
            "statuses": self._statuses,
            "metrics": self._snapshot,
        }
        self.peers: Peers = Alone(self.operations)
        self._loading: dict[bytes, asyncio.Task[None]] = {}  # by config
        self._buckets: set[str] = set()  # those that the flags or the config file name

    async def apply(self, config: bytes) -> None:
        """As `Manager.apply`, for the operator's own serialized config, in every worker."""
        await apply_config(self.peers, config)

    async def reload(self, config: ModelServerConfig, *, by_admin: bool) -> None:
        """The same, for a caller's config. A model is a program, so only an admin may fetch one from a new place."""
        if not by_admin and (unknown := buckets_in(config) - self._buckets):
            raise PermissionDenied(
                f"Without the admin token, a reload cannot reach {clip(min(unknown))}, which this server's own config "
                "does not name. Start the server with --admin_token_file or SALVER_ADMIN_TOKEN, and send that token."
            )
        data = config.SerializeToString()
        await self.peers.change("config", "adopt", data, False)
        for listener in self.on_reload:
            await listener()
        await self.peers.ask("loaded", data)

    async def load(self, name: str) -> None:
        """A model of the config, in every worker."""
        self.manager.residency.check(name, loaded=True)
        await self.peers.change(f"model {name}", "keep", name, True)
        await self.peers.ask("load", name)

    async def unload(self, name: str) -> None:
        self.manager.residency.check(name, loaded=False)
        await self.peers.change(f"model {name}", "keep", name, False)

    def count(self, name: str, version: int | None, api: str, entrypoint: str, started: float, code: Code) -> None:
        """Record a request that began at `started`, on the clock of `time.monotonic`, and the version that it got."""
        label = name if name in self.catalog.labels else self._label_for(self.catalog.full_name(name))
        self.metrics.answered((label, version, api, entrypoint, code._name_), monotonic() - started)

    def count_stray(self, name: str, entrypoint: str, code: Code) -> None:
        """A failure that reached no handler, so its caller may have no token, and may not choose a label."""
        self.metrics.answered((name if name in self.catalog.labels else "", None, "", entrypoint, code._name_), 0)

    def _label_for(self, name: str) -> str:
        return name if self.catalog.knows(name) else self.metrics.label_for_unknown(name)

    async def status(self, selector: Selector) -> GetModelStatusResponse:
        try:
            async with asyncio.timeout(_STATUS_SECONDS):
                if self.catalog.awaits_demand(name := self.catalog.full_name(selector.name)):
                    return _not_loaded(await self.manager.versions_on_disk(name), selector)
                answers = await self.peers.ask("statuses", selector)
        except TimeoutError:
            raise Unavailable("A worker is not answering. Try again.") from None
        response, ready = GetModelStatusResponse(), self.catalog.ready(self.catalog.full_name(selector.name))
        for version, (state, error) in common_statuses(answers).items():
            status = {"error_code": error.code.name, "error_message": str(error)} if error else {}
            if not error and (servable := ready.get(version)):
                status["error_message"] = engine_remarks(servable.model.choices)
            status = {field: encodable(text) for field, text in status.items()}
            response.model_version_status.add(version=version, state=state.name, status=status)
        return response

    async def _adopt(self, config: bytes, from_file: bool) -> None:
        """The manager takes or refuses a config at once, and only then waits for its models. This is the first part."""
        self._loading = {key: task for key, task in self._loading.items() if not task.done()}
        applying = asyncio.create_task(self.manager.apply(ModelServerConfig.FromString(config), from_file=from_file))
        applying.add_done_callback(lambda task: task.cancelled() or task.exception())  # there may be no one to ask
        await asyncio.sleep(0)
        if applying.done():
            return applying.result()
        self._loading.setdefault(config, applying)

    async def _loaded(self, config: bytes) -> None:
        if config in self._loading:
            await asyncio.shield(self._loading[config])

    async def _take_buckets(self, buckets: set[str]) -> None:
        self._buckets = buckets

    async def _take_absence(self, worker: int, reason: str) -> None:
        self.readiness.absences[worker] = reason

    async def _missing(self, name: str) -> list[str]:
        return list(self.readiness.missing_of(name)) if name in self.catalog.labels else []

    async def _keep(self, name: str, loaded: bool) -> None:
        self.manager.residency.keep(name, loaded)

    async def _settled(self) -> bool:
        return self.manager.settled()

    async def _serving(self) -> set[tuple[str, int]]:
        """What a worker that joins must serve too."""
        lazy, pinned = self.settings.load_on_demand, self.settings.pinned_models
        return {(each.name, each.version) for each in self.catalog.servables() if not lazy or each.name in pinned}

    async def _statuses(self, selector: Selector) -> dict[int, Status] | SalverError:
        try:
            return self.catalog.statuses(selector)
        except SalverError as error:  # another worker may know the version already
            return error

    async def _snapshot(self) -> Snapshot:
        """Every family, with those that are derived from other state brought up to date."""
        metrics = self.metrics
        choices = [
            ((servable.name, str(servable.version), signature), choice)
            for servable in self.catalog.servables()
            for signature, choice in servable.model.choices.items()
        ]
        metrics.engines.set_all(((*labels, choice.engine), 1) for labels, choice in choices)
        metrics.precisions.set_all(((*labels, choice.precision), 1) for labels, choice in choices)
        changes = [(labels, each.output_change()) for labels, choice in choices if (each := choice.accelerator)]
        metrics.output_changes.set_all((labels, change) for labels, change in changes if change is not None)
        metrics.pending_races.set_all((labels, 1) for labels, choice in choices if choice.racing)
        metrics.demotions.set_all((labels, 1) for labels, choice in choices if choice.demoted)
        return metrics.snapshot()
