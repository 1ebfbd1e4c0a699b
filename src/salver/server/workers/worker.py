"""A worker process. It does what its supervisor says, and stops when that is gone."""

import asyncio
import socket
import sys
from typing import Any

import uvloop

from salver.autotune.accelerated import demotions
from salver.errors import clip, listing
from salver.formats.loaded import LoadedModel
from salver.log import log
from salver.servables.catalog import Catalog
from salver.server.config.settings import ServerSettings
from salver.server.instance import Instance
from salver.server.interpreter import limit_arenas
from salver.server.logs import start_logging
from salver.server.process import until_signalled
from salver.server.signals import exit_now
from salver.server.workers.channel import Channel
from salver.serving.peers import Operations
from salver.serving.service import Service
from salver.telemetry.prometheus import Snapshot


class _Supervised:
    """`Peers`, by way of the supervisor."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def ask(self, operation: str, *arguments: Any) -> list[Any]:
        answers: list[Any] = await self._channel.call("ask", operation, *arguments)
        return answers

    async def change(self, topic: str, operation: str, *arguments: Any) -> None:
        await self._channel.call("change", topic, operation, *arguments)

    async def metrics(self) -> Snapshot:
        snapshot: Snapshot = await self._channel.call("metrics")
        return snapshot


class _Worker:
    def __init__(self, slot: int) -> None:
        self._slot = slot
        self._operations: Operations = {
            "configure": self._configure,
            "ping": _ping,
        }
        self._instance: Instance | None = None

    async def run(self, end: socket.socket) -> None:
        self._channel = await Channel.over(end, self._operations)
        await until_signalled(self._until_orphaned())
        if self._instance is not None:
            await self._instance.stop()

    async def _until_orphaned(self) -> None:
        await asyncio.shield(self._channel.closed)  # the channel is needed until the last call has finished
        log.error("The supervisor has gone. Shutting down.")

    async def _configure(self, settings: ServerSettings) -> None:
        instance = self._instance = Instance.in_own_process(settings)
        instance.service.peers = _Supervised(self._channel)
        share_demotions(instance.service)
        instance.prepare()
        self._operations |= {**instance.service.operations, "open": instance.open}
        if self._slot == 0:
            self._watching = asyncio.create_task(_warn_of_state(instance.service.catalog))


async def _ping() -> None:
    """An answer shows that the event loop turns."""


async def _warn_of_state(catalog: Catalog) -> None:
    seen: set[tuple[str, int]] = set()
    while True:
        models = {(each.name, each.version): each.model for each in catalog.servables()}
        for name, version in models.keys() - seen:
            if writers := await asyncio.to_thread(_state_writers, models[name, version]):
                log.warning(
                    "Version %d of %s changes its own state (%s), and each worker has its own copy. "
                    "Callers will see different values; use --workers=1 if that matters.",
                    *(version, clip(name), listing(writers)),
                )
        seen = set(models)
        models.clear()  # or an unloaded model would stay in memory
        await asyncio.sleep(1)


def _state_writers(model: LoadedModel) -> list[str]:
    return [name for name, traits in model.traits.items() if traits.writes_state]


def share_demotions(service: Service) -> None:
    loop = asyncio.get_running_loop()

    async def adopt(key: str, reason: str) -> None:
        demotions.adopt(key, reason)

    def announce(key: str, reason: str) -> None:
        asyncio.run_coroutine_threadsafe(service.peers.change(f"demotion of {key}", "demote", key, reason), loop)

    service.operations["demote"] = adopt
    demotions.announcers.append(announce)


if __name__ == "__main__":
    slot, descriptor = map(int, sys.argv[1:])
    limit_arenas()
    start_logging(slot)
    channel_end = socket.socket(fileno=descriptor)
    channel_end.set_inheritable(False)  # a child that held it would hide this worker's death
    uvloop.new_event_loop().run_until_complete(_Worker(slot).run(channel_end))
    exit_now(0)
