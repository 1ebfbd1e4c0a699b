"""A server's life: load the models, open the ports, follow the config file, and stop at a signal."""

import asyncio
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Protocol
from urllib.parse import quote

import uvloop

from salver.errors import clip
from salver.log import log
from salver.server.config.flags import Program
from salver.server.config.settings import ServerSettings, with_stored_edits
from salver.server.config_polling import follow_config_file
from salver.server.signals import STOP_SIGNALS, exit_now
from salver.transport import ALL_INTERFACES
from salver.transport.ports import address, reserved
from salver.transport.settings import NetworkSettings

_MAX_ANNOUNCED = 50


class Server(Protocol):
    """An instance in this process, or a supervisor of several. Configs are serialized ModelServerConfigs."""

    async def load(self, config: bytes) -> None: ...
    async def apply(self, config: bytes) -> None: ...
    async def open(self) -> list[str]: ...
    async def stop(self) -> None: ...


def serve(settings: ServerSettings) -> None:
    """Returns after a signal, and raises if the server cannot start. Either way, follow it with `exit_now`."""
    uvloop.new_event_loop().run_until_complete(_serve(with_stored_edits(settings)))


async def _serve(settings: ServerSettings) -> None:
    server = _server(settings)
    try:
        await until_signalled(_run(server, settings), impatient=True)
        log.info("Shutting down, once the calls in flight have finished")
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


def announce(names: list[str], settings: ServerSettings) -> None:
    network = settings.network
    _log_addresses(network)
    if settings.api.console and network.rest_port:
        log.info("The console is at %s/", _rest_url(network))
    if settings.program is Program.SALVER:
        with suppress(OSError, UnicodeError):  # whatever stdout is, the server goes on
            print(_where_served(names, network), flush=True)


def _log_addresses(network: NetworkSettings) -> None:
    """Scripts wait for these lines, so they are upstream's to the letter."""
    if network.grpc_port:
        log.info("Running gRPC ModelServer at %s ...", address(network.host, network.grpc_port))
    if network.grpc_socket:
        log.info("Running gRPC ModelServer at UNIX socket %s ...", network.grpc_socket)
    if network.rest_port:
        log.info("Exporting HTTP/REST API at:localhost:%d ...", network.rest_port)


def _host_to_call(network: NetworkSettings) -> str:
    return "localhost" if network.host in (ALL_INTERFACES, "0.0.0.0", "::") else network.host


def _rest_url(network: NetworkSettings) -> str:
    return f"{'https' if network.rest_tls else 'http'}://{address(_host_to_call(network), network.rest_port)}"


def _where_served(names: list[str], network: NetworkSettings) -> str:
    rest = f"{_rest_url(network)}/v1/models"
    grpc = address(_host_to_call(network), network.grpc_port) if network.grpc_port else f"unix:{network.grpc_socket}"
    lines = []
    for name in names[:_MAX_ANNOUNCED]:
        places = [f"{rest}/{quote(name, safe='')}"] if network.rest_port else []
        places += [f"{grpc} (gRPC)"] if network.grpc_port or network.grpc_socket else []
        lines.append(f"Serving {clip(name)} at {' and '.join(places)}")
    if len(names) > _MAX_ANNOUNCED:
        lines.append(f"and {len(names) - _MAX_ANNOUNCED} more")
    return "\n".join(lines) or "Serving no models yet"
