"""What the blocking and the asyncio client have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from salver.client.calls import Call, Operation
from salver.client.endpoint import Endpoint, PemFile
from salver.client.protocols.base import Protocol
from salver.errors import FailedPrecondition


class BaseClient(ABC):
    def __init__(
        self,
        address: str,
        *,
        timeout: float | None = 60.0,
        retries: int = 3,
        idempotent: bool = False,
        token: str | None = None,
        tls: bool = False,
        ca_cert: PemFile = None,
        client_cert: PemFile = None,
        client_key: PemFile = None,
    ) -> None:
        """Nothing is sent until the first call.

        The usual proxy variables apply, and a reply may be as large as 2 GiB.

        Args:
            address: `host:port` or `unix:PATH` for gRPC. For REST, a URL, which may have a path in front of `/v1`.
            timeout: Seconds for a whole call, retries included, or None for no limit. Each call can pass its own.
            retries: How often to repeat a call that is known not to have run, with pauses that double from 0.2 s.
            idempotent: Whether a second run does no harm, so that a call which may have run is repeated too.
            token: Sent as `authorization: Bearer ...`, in the clear unless you use TLS.
            tls: Use TLS for gRPC. Any of the three PEM files implies it. For REST, write `https://`.
            ca_cert: A PEM file of the authority to trust, in place of the public ones.
            client_cert: A PEM file of this client's certificate, for mutual TLS.
            client_key: A PEM file of that certificate's key.
        """
        self._endpoint = Endpoint(address, tls, ca_cert, client_cert, client_key, token)
        self._protocol = protocol_for(self._endpoint)
        self._timeout, self._retries, self._idempotent = timeout, retries, idempotent
        self._closed = False
        self._call()  # a bad timeout or count is reported here, not at the first call
        self._prepare()

    @abstractmethod
    def _prepare(self) -> None: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._endpoint.address!r})"

    def _admin_operation(self, method: str, fields: Mapping[str, Any], timeout: float | None) -> Operation[Any]:
        from salver.client.admin_requests import admin_request  # few clients need it, and all should start quickly

        return self._call(timeout).ask(admin_request(method, fields, self._endpoint.is_rest))

    def _call(self, timeout: float | None = None, retries: int | None = None) -> Call:
        if self._closed:
            raise FailedPrecondition("This client is closed. Make a new one.")
        timeout = self._timeout if timeout is None else timeout
        return Call(self._endpoint.address, timeout, self._retries if retries is None else retries, self._idempotent)


def protocol_for(endpoint: Endpoint) -> Protocol:
    if endpoint.is_rest:
        from salver.client.protocols.rest import RestProtocol

        return RestProtocol()
    from salver.client.protocols.grpc import GrpcProtocol

    return GrpcProtocol()
