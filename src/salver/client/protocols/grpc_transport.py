"""Bytes to a gRPC server and back, and grpcio's failures as Salver's."""

import re
from typing import Any

import grpc

from salver.client.calls import Send
from salver.client.endpoint import Endpoint, Misdirected, NotSent
from salver.errors import Code, SalverError, clip, error_for

_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # Left alone, a channel waits from 1 s to 2 minutes before it connects again, and fails every call meanwhile.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),  # or a new client inherits that wait from an older one
)
# grpcio tells the causes of UNAVAILABLE apart only in its text.
_NOT_CONNECTED = re.compile(r"failed to connect to all addresses|DNS resolution failed|errors resolving")
_SPEAKS_HTTP1 = re.compile(r"http1\.x server|Expected SETTINGS frame|Failed parsing HTTP/2")
_TLS_FAILED = re.compile(r"(?:Ssl|Tls) handshake failed|TSI_|Peer name .* is not in peer|Hostname Verification", re.I)
_HUNG_UP = re.compile(r"Socket closed|Connection reset|End of TCP stream|Broken pipe")


class GrpcTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._metadata = endpoint, tuple(endpoint.headers.items())
        self._channel = _open(grpc, endpoint)

    def send(self, request: Send) -> bytes:
        try:
            reply: bytes = self._channel.unary_unary(request.path)(request.body, request.timeout, self._metadata)
        except grpc.RpcError as error:
            if _broke(error):
                self._channel = _open(grpc, self._endpoint)
            raise _translated(error, self._endpoint) from None
        return reply

    def close(self) -> None:
        self._channel.close()


class AsyncGrpcTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._metadata = endpoint, tuple(endpoint.headers.items())
        self._channel = _open(grpc.aio, endpoint)

    async def send(self, request: Send) -> bytes:
        method = self._channel.unary_unary(request.path)
        try:
            reply: bytes = await method(request.body, timeout=request.timeout, metadata=self._metadata)
        except grpc.RpcError as error:
            if _broke(error):
                self._channel = _open(grpc.aio, self._endpoint)
            raise _translated(error, self._endpoint) from None
        return reply

    async def close(self) -> None:
        await self._channel.close()


def _open(api: Any, endpoint: Endpoint) -> Any:
    if not endpoint.is_secure:
        return api.insecure_channel(endpoint.address, _OPTIONS)
    files = map(endpoint.pem, (endpoint.ca_cert, endpoint.client_key, endpoint.client_cert))
    return api.secure_channel(endpoint.address, grpc.ssl_channel_credentials(*files), _OPTIONS)


def _broke(error: Any) -> bool:
    """The connection has. Its channel learns that a moment later, and meanwhile fails calls as if they were sent."""
    details = error.details() or ""
    return error.code().name == "UNAVAILABLE" and bool(_HUNG_UP.search(details)) and not _NOT_CONNECTED.match(details)


def _translated(error: Any, endpoint: Endpoint) -> SalverError:
    code, details = error.code().value[0], error.details() or error.code().name
    if code != Code.UNAVAILABLE:
        return error_for(code, details)
    if _SPEAKS_HTTP1.search(details):
        scheme = "https" if endpoint.is_secure else "http"
        return Misdirected(
            f"{endpoint.address} is a REST port, not a gRPC one. "
            f"Use {scheme}://{endpoint.address}, or the server's gRPC port (usually 8500)."
        )
    if not (_NOT_CONNECTED.search(details) or _HUNG_UP.search(details)):
        return error_for(code, details)
    reason = clip(re.sub(r"^.*?last error: \w+: (?:(?:ipv[46]|unix):\S+: )?", "", details).rstrip(". "), 200)
    if _TLS_FAILED.search(details):
        return endpoint.tls_failure(reason)
    failure = endpoint.hung_up() if _HUNG_UP.search(details) else endpoint.unreachable(reason)
    return NotSent(*failure.args) if _NOT_CONNECTED.match(details) else failure
