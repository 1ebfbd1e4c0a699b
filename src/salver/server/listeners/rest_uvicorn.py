"""REST on uvicorn. It speaks HTTP/1.0, which nginx's `proxy_pass` does by default and h2corn refuses."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from salver.api.rest import RestApi
from salver.api.rest_asgi import RestApp
from salver.server.listeners import GRACE_SECONDS
from salver.server.ports import BACKLOG, tcp_listener
from salver.server.settings import NetworkSettings
from salver.server.tls import ssl_context

# Longer than the idle limits of common load balancers, so that they never reuse a connection as it closes.
_KEEP_ALIVE_SECONDS = 620


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the process handles them, for every listener at once


class UvicornListener:
    def __init__(self, api: RestApi, network: NetworkSettings) -> None:
        config = uvicorn.Config(
            RestApp(api),
            http="httptools",
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        config.load()
        config.ssl = ssl_context(network.rest_tls) if network.rest_tls else None
        self._server, self._network = _Server(config), network

    async def start(self) -> None:
        self._serving = asyncio.create_task(self._server.serve([tcp_listener(self._network, self._network.rest_port)]))
        while not self._server.started:
            await asyncio.wait([self._serving], timeout=0.001)
            if self._serving.done():
                return self._serving.result()

    async def stop(self) -> None:
        self._server.should_exit = True
        await self._serving
