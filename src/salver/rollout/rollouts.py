"""A service's guard and canaries, as the protocols see them. Every worker has the same."""

from salver.errors import FailedPrecondition
from salver.rollout.canaries import checked_canary
from salver.rollout.guard.gate import Guard
from salver.rollout.settings import RolloutSettings
from salver.servables.catalog import Canary
from salver.serving.service import Service
from salver.wire.proto import messages


class Rollouts:
    def __init__(self, service: Service, settings: RolloutSettings) -> None:
        self.settings, self._service = settings, service
        self._guard = Guard(service, settings.limits) if settings.guard else None
        if self._guard is not None:
            service.manager.install(self._guard)
        service.catalog.canaries.update(settings.canaries)
        service.operations["canary"] = self._take_canary

    def reports(self) -> list[messages.RolloutReport]:
        """The guard's, newest first."""
        return [] if self._guard is None else self._guard.reports()

    async def promote(self, name: str, version: int) -> None:
        if self._guard is None:
            raise FailedPrecondition("No version is held back: this server runs without --guard_rollouts.")
        await self._guard.promote(name, version)

    def canaries(self) -> list[messages.Canary]:
        canaries = sorted(self._service.catalog.canaries.items())
        return [messages.Canary(model_name=name, **canary._asdict()) for name, canary in canaries]

    async def set_canary(self, stated: messages.Canary) -> None:
        canary = checked_canary(stated, self._service.catalog.labels)
        await self._service.peers.change(f"canary {stated.model_name}", "canary", stated.model_name, canary)

    async def remove_canary(self, name: str) -> None:
        await self._service.peers.change(f"canary {name}", "canary", name, None)

    async def _take_canary(self, name: str, canary: Canary | None) -> None:
        if canary is None:
            self._service.catalog.canaries.pop(name, None)
        else:
            self._service.catalog.canaries[name] = canary
