"""gRPC on h2corn, whose HTTP/2 is in Rust. About three times as many small calls a second as grpcio's server."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import h2corn
import h2corn._lib

from salver.api.grpc_asgi import GrpcApp
from salver.api.grpc_methods import GrpcMethods
from salver.errors import InvalidArgument
from salver.server.listeners import GRACE_SECONDS
from salver.server.ports import tcp_listener, unix_listener
from salver.server.settings import NetworkSettings
from salver.server.tls import Tls, as_file

# No setting turns its banner off.
h2corn._lib.emit_banner = lambda config, tls: None


def h2corn_listeners(methods: GrpcMethods, network: NetworkSettings) -> Iterator["H2cornListener"]:
    """One of its servers cannot take both TCP and a Unix socket."""
    if network.grpc_port:
        yield H2cornListener(GrpcApp(methods), partial(tcp_listener, network, network.grpc_port), network.grpc_tls)
    if network.grpc_socket:
        yield H2cornListener(GrpcApp(methods), partial(unix_listener, network.grpc_socket), network.grpc_tls)


class H2cornListener:
    def __init__(self, app: Any, listen: Callable[[], socket.socket], tls: Tls | None) -> None:
        self._app, self._listen, self._tls = app, listen, tls

    async def start(self) -> None:
        with ExitStack() as borrowed:  # h2corn takes its own copy of the socket, and reads the files at once
            listener = borrowed.enter_context(self._listen())
            try:
                self._server = h2corn.Server(self._app, _config(listener, _tls_files(self._tls, borrowed)))
                started = asyncio.ensure_future(self._server.wait_started())
                self._serving = asyncio.create_task(self._server.serve())
                await started
            except ValueError as error:
                raise InvalidArgument(f"Cannot serve gRPC: {error}. Try --grpc_transport=grpcio.") from None

    async def stop(self) -> None:
        self._server.shutdown()
        await self._serving


def _config(listener: socket.socket, tls_files: dict[str, Any]) -> h2corn.Config:
    return h2corn.Config(
        bind=(f"fd://{listener.fileno()}",),
        grpc=True,
        lifespan="off",
        access_log=False,
        date_header=False,
        # A gRPC client keeps its channel for as long as it likes, and may connect well before its first call.
        timeout_keep_alive=0,
        timeout_graceful_shutdown=GRACE_SECONDS,
        **tls_files,
    )


def _tls_files(tls: Tls | None, stack: ExitStack) -> dict[str, Any]:
    if tls is None:
        return {}
    texts = {"certfile": tls.certificate, "keyfile": tls.key, "ca_certs": tls.client_ca}
    files = {name: stack.enter_context(as_file(text)) for name, text in texts.items() if text is not None}
    return {**files, "cert_reqs": "none" if tls.client_ca is None else "required"}
