"""One process's service and its listeners: load, open, stop."""

import asyncio
from contextlib import suppress

from salver.formats.trials.trial import require_trials, start_fork_server, stop_fork_server, waive_trials
from salver.log import log
from salver.rollout.rollouts import Rollouts
from salver.server.config.needs import needs_tensorflow
from salver.server.config.settings import ServerSettings
from salver.server.interpreter import suit_interpreter_to_serving
from salver.server.protocols import Protocols
from salver.serving.service import Service
from salver.system.allocation_limit import limit_allocations
from salver.transport.listeners import Listener, grpc_listeners, rest_listeners
from salver.transport.ports import remove_unix_socket
from salver.wire.proto.messages import ModelServerConfig

_UNREADY_SECONDS = 2
_UNLOAD_SECONDS = 2


class Instance:
    def __init__(self, settings: ServerSettings) -> None:
        self.service, self._settings = Service(settings.serving), settings
        self.protocols = Protocols(self.service, Rollouts(self.service, settings.rollout), settings.api)
        self._closed: list[Listener] = []
        self._open: list[Listener] = []
        require_trials(self)

    @classmethod
    def in_own_process(cls, settings: ServerSettings) -> "Instance":
        """For a process that is not a user's, before it has any thread."""
        start_fork_server(
            needs_tensorflow(ModelServerConfig.FromString(settings.models), settings.serving.engines.prefer_tflite)
        )
        limit_allocations(settings.workers)
        return cls(settings)

    async def load(self, config: bytes) -> None:
        """Apply the first config. The listeners' libraries are imported meanwhile, while the loader is in C++."""
        await asyncio.gather(self.apply(config), asyncio.to_thread(self.prepare))

    async def apply(self, config: bytes) -> None:
        await self.service.apply(config)

    def prepare(self) -> None:
        suit_interpreter_to_serving()
        network, protocols = self._settings.network, self.protocols
        self._closed = grpc_listeners(protocols.grpc, network) + rest_listeners(protocols.rest, network)

    async def open(self) -> list[str]:
        """Call it before the first request, even with no listeners. Returns the names of the models."""
        stop_fork_server()
        for listener in self._closed:
            await listener.start()
            self._open.append(listener)
        return self.service.catalog.names()

    async def stop(self) -> None:
        self.service.stopping.set()
        # A busy server goes on answering for a moment, so that its health checks can say that it is leaving.
        with suppress(TimeoutError):
            async with asyncio.timeout(_UNREADY_SECONDS):
                while self._open and any(servable.borrowers for servable in self.service.catalog.servables()):
                    await asyncio.sleep(0.01)
        for failure in await asyncio.gather(*(listener.stop() for listener in self._open), return_exceptions=True):
            if failure is not None:
                log.warning("A listener did not stop cleanly: %s", failure)
        if self._open:
            remove_unix_socket(self._settings.network.grpc_socket)
        if self.protocols.flush_spans is not None:
            await self.protocols.flush_spans()
        await asyncio.wait([asyncio.create_task(self.service.manager.close())], timeout=_UNLOAD_SECONDS)
        waive_trials(self)
