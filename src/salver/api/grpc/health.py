"""gRPC's standard health service. As upstream, no model affects the server's own. A model's name is a service too."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

from salver.api.access import is_caller
from salver.api.grpc.call import GrpcCall, parse
from salver.api.settings import ApiSettings
from salver.errors import NotFound, clip
from salver.serving.service import Service
from salver.wire.proto.messages import HealthCheckRequest, HealthCheckResponse, HealthListResponse

HEALTH = "/grpc.health.v1.Health/"
# Upstream knows only the bare names. Probes are usually given the full ones.
_NAMES = {
    "",
    "inference.GRPCInferenceService",
    *(package + name for package in ("", "tensorflow.serving.") for name in ("ModelService", "PredictionService")),
}
_WATCH_EVERY = 0.5  # seconds


class Health:
    def __init__(self, service: Service, settings: ApiSettings) -> None:
        self._catalog, self._stopping, self._settings = service.catalog, service.stopping, settings

    async def check(self, data: bytes, call: GrpcCall) -> bytes:
        name = parse(HealthCheckRequest, data).service
        if (status := self._status(name, call.headers)) == "SERVICE_UNKNOWN":
            raise NotFound(f"There is no service '{clip(name)}'. Leave the name empty to ask about the whole server.")
        return HealthCheckResponse(status=status).SerializeToString()

    async def list(self, data: bytes, call: GrpcCall) -> bytes:
        models = self._catalog.labels if is_caller(self._settings, call.headers) else ()
        statuses = {name: {"status": self._status(name, call.headers)} for name in (*_NAMES, *models)}
        return HealthListResponse(statuses=statuses).SerializeToString()

    async def watch(self, requests: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """It ends when the server stops, or it would hold up the shutdown."""
        name, last, stopped = parse(HealthCheckRequest, await anext(requests, b"")).service, "", False
        while not stopped:
            stopped = self._stopping.is_set()
            if (status := self._status(name, {})) != last:
                last = status
                yield HealthCheckResponse(status=status).SerializeToString()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), None if name in _NAMES else _WATCH_EVERY)

    def _status(self, name: str, headers: Mapping[bytes, bytes]) -> str:
        if name not in _NAMES and not (name in self._catalog.labels and is_caller(self._settings, headers)):
            return "SERVICE_UNKNOWN"
        serving = name in _NAMES or self._catalog.ready(name) or self._catalog.awaits_demand(name)
        return "SERVING" if serving and not self._stopping.is_set() else "NOT_SERVING"
