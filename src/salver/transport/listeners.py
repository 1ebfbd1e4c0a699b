"""Which listeners the settings call for."""

import socket
from collections.abc import Callable
from functools import cache, partial
from typing import Protocol

from salver.api.grpc.methods import GrpcMethods
from salver.api.rest.router import RestApi
from salver.transport.capacity import Capacity
from salver.transport.http1 import Http1Connection
from salver.transport.http2.grpc import GrpcOverHttp2
from salver.transport.listener import Connections
from salver.transport.ports import room_for_connections, tcp_listener, unix_listener
from salver.transport.settings import NetworkSettings
from salver.transport.tls import ssl_context


class Listener(Protocol):
    async def start(self) -> None:
        """Returns once connections are accepted. Raises a SalverError if the address cannot be had."""

    async def stop(self) -> None:
        """Accept nothing more, give the calls in flight `GRACE_SECONDS` to finish, and close."""


def grpc_listeners(methods: GrpcMethods, network: NetworkSettings) -> list[Listener]:
    sockets: list[Callable[[], socket.socket]] = []
    if network.grpc_port:
        sockets.append(partial(tcp_listener, network, network.grpc_port))
    if network.grpc_socket:
        sockets.append(partial(unix_listener, network.grpc_socket))
    tls = ssl_context(network.grpc_tls, "h2") if network.grpc_tls else None
    connect = GrpcOverHttp2(methods, network.channel).connect
    return [Connections(listen, connect, tls, _capacity(network)) for listen in sockets]


def rest_listeners(api: RestApi, network: NetworkSettings) -> list[Listener]:
    if not network.rest_port:
        return []
    tls = ssl_context(network.rest_tls) if network.rest_tls else None
    listen = partial(tcp_listener, network, network.rest_port)
    return [Connections(listen, partial(Http1Connection, api=api), tls, _capacity(network))]


@cache
def _capacity(network: NetworkSettings) -> Capacity:
    """One for all the ports, as they share the process's files and memory."""
    connections, leaving = room_for_connections(network.max_connections)
    return Capacity(connections, leaving, network.max_buffered_bytes, network.max_stall_seconds)
