"""The servers that carry the protocols. Each is imported only if it is used."""

from typing import Protocol

from salver.api.grpc_methods import GrpcMethods
from salver.api.rest import RestApi
from salver.server.settings import NetworkSettings


class Listener(Protocol):
    async def start(self) -> None:
        """Returns once connections are accepted. Raises a SalverError if the address cannot be had."""

    async def stop(self) -> None:
        """Accept nothing more, give the calls in flight `GRACE_SECONDS` to finish, and close."""


GRACE_SECONDS = 25  # Kubernetes kills a pod 30 s after SIGTERM


def grpc_listeners(methods: GrpcMethods, network: NetworkSettings) -> list[Listener]:
    if not (network.grpc_port or network.grpc_socket):
        return []
    if network.use_grpcio:
        from salver.server.listeners.grpc_grpcio import GrpcioListener

        return [GrpcioListener(methods, network)]
    from salver.server.listeners.grpc_h2corn import h2corn_listeners

    return [*h2corn_listeners(methods, network)]


def rest_listeners(api: RestApi, network: NetworkSettings) -> list[Listener]:
    if not network.rest_port:
        return []
    from salver.server.listeners.rest_uvicorn import UvicornListener

    return [UvicornListener(api, network)]
