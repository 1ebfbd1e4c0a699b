"""The one service behind every protocol."""

import asyncio
from time import monotonic

from salver.errors import Code, SalverError, Unavailable, encodable
from salver.serving.catalog import Catalog, Selector, Status
from salver.serving.intake import Intake
from salver.serving.manager import Manager
from salver.serving.metrics import Metrics
from salver.serving.peers import Alone, Operations, Peers, apply_config, common_statuses
from salver.serving.prometheus import Snapshot
from salver.serving.settings import ServingSettings
from salver.wire.messages import GetModelStatusResponse, Message, ModelServerConfig

_STATUS_SECONDS = 10


class Service:
    def __init__(self, settings: ServingSettings) -> None:
        self.settings, self.catalog, self.metrics = settings, Catalog(), Metrics()
        self.manager = Manager(settings, self.catalog, self.metrics)
        self.intake = Intake(settings)
        self.stopping = asyncio.Event()  # set once the process has been told to stop
        self.operations: Operations = {
            "adopt": self._adopt,
            "loaded": self._loaded,
            "settled": self._settled,
            "serving": self._serving,
            "statuses": self._statuses,
            "metrics": self._snapshot,
        }
        self.peers: Peers = Alone(self.operations)
        self._loading: dict[bytes, asyncio.Task[None]] = {}  # by config

    async def apply(self, config: bytes, *, from_file: bool) -> None:
        """As `Manager.apply`, for a serialized config, in every worker."""
        await apply_config(self.peers, config, from_file)

    def count(self, name: str, version: int | None, api: str, entrypoint: str, started: float, code: Code) -> None:
        """Record a request that began at `started`, on the clock of `time.monotonic`, and the version that it got."""
        label = name if name in self.catalog.labels else self._label_for(self.catalog.full_name(name))
        self.metrics.answered((label, version, api, entrypoint, code._name_), monotonic() - started)

    def _label_for(self, name: str) -> str:
        return name if self.catalog.knows(name) else self.metrics.label_for_unknown(name)

    async def status(self, selector: Selector) -> Message:
        try:
            async with asyncio.timeout(_STATUS_SECONDS):
                answers = await self.peers.ask("statuses", selector)
        except TimeoutError:
            raise Unavailable("A worker is not answering. Try again.") from None
        response = GetModelStatusResponse()
        for version, (state, error) in common_statuses(answers).items():
            reason = {} if error is None else {"error_code": error.code.name, "error_message": encodable(str(error))}
            response.model_version_status.add(version=version, state=state.name, status=reason)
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

    async def _settled(self) -> bool:
        """Whether each model in the config serves, or has failed to."""
        for name in self.catalog.labels.keys() - self.catalog.names():
            statuses = await self._statuses(Selector(name))
            if isinstance(statuses, SalverError) or not any(status.error for status in statuses.values()):
                return False
        return True

    async def _serving(self) -> set[tuple[str, int]]:
        return {(servable.name, servable.version) for servable in self.catalog.servables()}

    async def _statuses(self, selector: Selector) -> dict[int, Status] | SalverError:
        try:
            return self.catalog.statuses(selector)
        except SalverError as error:  # another worker may know the version already
            return error

    async def _snapshot(self) -> Snapshot:
        """Every family, with those that are derived from other state brought up to date."""
        metrics = self.metrics
        routes = [
            ((servable.name, str(servable.version), signature), route)
            for servable in self.catalog.servables()
            for signature, route in servable.model.routes.items()
        ]
        metrics.engines.set_all(((*labels, route.engine), 1) for labels, route in routes)
        metrics.demotions.set_all((labels, 1) for labels, route in routes if route.demoted)
        return {(family.name, family.kind): family.series for family in metrics.families}
