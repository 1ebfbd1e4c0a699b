"""Listening sockets and their connections, whatever protocol they speak."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import cast

from salver.api.grpc.methods import GrpcMethods
from salver.api.rest.router import RestApi
from salver.transport.capacity import Capacity
from salver.transport.connection import LINGER_SECONDS, Connection, Owner
from salver.transport.eager_task import EagerTask
from salver.transport.http1 import Http1Connection
from salver.transport.http2.grpc import GrpcOverHttp2
from salver.transport.ports import BACKLOG, room_for_connections, tcp_listener, unix_listener
from salver.transport.settings import NetworkSettings
from salver.transport.tls import ssl_context

GRACE_SECONDS = 25  # Kubernetes kills a pod 30 s after SIGTERM
_TICKS_A_TURN = 500


class Listener:
    def __init__(
        self, listen: Callable[[], socket.socket], connect: Callable[[Owner], Connection], tls: ssl.SSLContext | None,
        capacity: Capacity,
    ) -> None:  # fmt: skip
        self._listen, self._connect, self._tls, self.capacity = listen, connect, tls, capacity
        self._open: set[Connection] = set()
        self._stopping = False

    async def start(self) -> None:
        """Returns once connections are accepted. Raises a SalverError if the address cannot be had."""
        loop, listener = asyncio.get_running_loop(), self._listen()
        create = loop.create_unix_server if listener.family == socket.AF_UNIX else loop.create_server
        self._server = await create(lambda: self._connect(self), sock=listener, backlog=BACKLOG)
        self._clock = asyncio.create_task(self._tick())

    def add(self, connection: Connection) -> None:
        self._open.add(connection)
        if self._stopping:
            connection.abort()
        elif self._tls is not None:
            EagerTask(self._secure(connection, self._tls))  # a task would begin after the first bytes had been read

    def discard(self, connection: Connection) -> None:
        self._open.discard(connection)

    async def _secure(self, connection: Connection, tls: ssl.SSLContext) -> None:
        """The loop's own TLS server says nothing of a connection until its handshake ends, so it cannot be counted."""
        loop, wire = asyncio.get_running_loop(), connection.wire
        try:
            # An idle client does not answer TLS's goodbye, and would hold up a shutdown.
            secured = await loop.start_tls(wire, connection, tls, server_side=True, ssl_shutdown_timeout=LINGER_SECONDS)
        except OSError:
            wire.abort()
        else:
            connection.transport = cast(asyncio.Transport, secured)
        if wire.is_closing():
            connection.connection_lost(None)

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(1)
            for count, connection in enumerate(list(self._open), 1):
                if connection in self._open:
                    connection.tick()
                if not count % _TICKS_A_TURN:
                    await asyncio.sleep(0)
            self.capacity.tick()

    async def stop(self) -> None:
        """Accept nothing more, give the calls in flight `GRACE_SECONDS` to finish, and close."""
        self._stopping = True
        self._server.close()
        for connection in list(self._open):
            connection.wind_down()
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                while self._open:
                    await asyncio.sleep(0.01)
        self._clock.cancel()
        for connection in list(self._open):
            connection.abort()


def grpc_listeners(methods: GrpcMethods, network: NetworkSettings) -> list[Listener]:
    sockets: list[Callable[[], socket.socket]] = []
    if network.grpc_port:
        sockets.append(partial(tcp_listener, network, network.grpc_port))
    if network.grpc_socket:
        sockets.append(partial(unix_listener, network.grpc_socket))
    tls = ssl_context(network.grpc_tls, "h2") if network.grpc_tls else None
    connect = GrpcOverHttp2(methods, network.channel).connect
    return [Listener(listen, connect, tls, _capacity(network)) for listen in sockets]


def rest_listeners(api: RestApi, network: NetworkSettings) -> list[Listener]:
    if not network.rest_port:
        return []
    tls = ssl_context(network.rest_tls) if network.rest_tls else None
    listen = partial(tcp_listener, network, network.rest_port)
    return [Listener(listen, partial(Http1Connection, api=api), tls, _capacity(network))]


@cache
def _capacity(network: NetworkSettings) -> Capacity:
    """One for all the ports, as they share the process's files and memory."""
    connections, leaving = room_for_connections(network.max_connections)
    return Capacity(connections, leaving, network.max_buffered_bytes, network.max_stall_seconds)
