"""gRPC's standard health service. As upstream, the state of a model never affects it."""

import asyncio
from collections.abc import AsyncIterator

from salver.api.grpc_call import GrpcCall, parse, serialized
from salver.errors import NotFound, clip
from salver.wire.messages import message_class

HEALTH = "/grpc.health.v1.Health/"
_Request = message_class("grpc.health.v1.HealthCheckRequest")
_Response = message_class("grpc.health.v1.HealthCheckResponse")
# Upstream knows only the bare names. Probes are usually given the full ones.
_NAMES = {
    "",
    "inference.GRPCInferenceService",
    *(package + name for package in ("", "tensorflow.serving.") for name in ("ModelService", "PredictionService")),
}


class Health:
    def __init__(self, stopping: asyncio.Event) -> None:
        self._stopping = stopping

    async def check(self, data: bytes, call: GrpcCall) -> bytes:
        name = parse(_Request, data).service
        if name not in _NAMES:
            raise NotFound(f"There is no service '{clip(name)}'. Leave the name empty to ask about the whole server.")
        return self._status()

    async def watch(self, requests: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """It ends when the server stops, or it would hold up the shutdown."""
        known = parse(_Request, await anext(requests, b"")).service in _NAMES
        if not self._stopping.is_set():
            yield self._status() if known else serialized(_Response(status="SERVICE_UNKNOWN"))
            await self._stopping.wait()
        if known:
            yield self._status()

    def _status(self) -> bytes:
        return serialized(_Response(status="NOT_SERVING" if self._stopping.is_set() else "SERVING"))
