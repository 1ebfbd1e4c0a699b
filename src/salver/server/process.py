"""A server's life: load the models, open the ports, follow the config file, and stop at a signal."""

import asyncio
import logging
import signal
from collections.abc import Coroutine
from typing import Any, Protocol

import uvloop

from salver.server.announcements import announce
from salver.server.config.settings import ServerSettings, with_stored_edits
from salver.server.config_polling import follow_config_file
from salver.server.interpreter import limit_arenas
from salver.server.signals import STOP_SIGNALS, exit_now
from salver.transport.ports import reserved

_logger = logging.getLogger("salver")


class Server(Protocol):
    """An instance in this process, or a supervisor of several. Configs are serialized ModelServerConfigs."""

    async def load(self, config: bytes) -> None: ...
    async def apply(self, config: bytes) -> None: ...
    async def open(self) -> list[str]: ...
    async def stop(self) -> None: ...


def serve(settings: ServerSettings) -> None:
    """Returns after a signal, and raises if the server cannot start. Either way, follow it with `exit_now`."""
    limit_arenas()
    uvloop.new_event_loop().run_until_complete(_serve(with_stored_edits(settings)))


async def _serve(settings: ServerSettings) -> None:
    server = _server(settings)
    try:
        await until_signalled(_run(server, settings), impatient=True)
        _logger.info("Shutting down, once the calls in flight have finished")
    finally:
        await server.stop()


def _server(settings: ServerSettings) -> Server:
    if settings.workers > 1:
        from salver.server.workers.supervisor import Supervisor

        return Supervisor(settings)
    from salver.server.instance import Instance

    return Instance.in_own_process(settings)


async def until_signalled(work: Coroutine[Any, Any, None], impatient: bool = False) -> None:
    """Do `work` until SIGTERM or SIGINT. If `impatient`, a second Ctrl-C ends the process at once."""
    loop, task, signalled = asyncio.get_running_loop(), asyncio.create_task(work), asyncio.Event()

    def handle(number: int) -> None:
        if impatient and signalled.is_set() and number == signal.SIGINT:
            exit_now(128 + number)
        signalled.set()

    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, handle, number)
    waiting = asyncio.create_task(signalled.wait())
    await asyncio.wait([task, waiting], return_when=asyncio.FIRST_COMPLETED)
    waiting.cancel()
    if not task.cancel():
        task.result()


async def _run(server: Server, settings: ServerSettings) -> None:
    with reserved(settings.network):
        await server.load(settings.models)
    announce(await server.open(), settings)
    await follow_config_file(settings, server.apply)
    await asyncio.Event().wait()
