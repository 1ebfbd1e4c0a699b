"""Bytes to a REST server and back, and HTTP's failures as Salver's."""

import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx

from salver import errors
from salver.client.calls import Send
from salver.client.endpoint import Endpoint, Misdirected, NotSent
from salver.client.protocols.json_values import parse_reply
from salver.errors import DeadlineExceeded, SalverError, clip

_Client = TypeVar("_Client", httpx.Client, httpx.AsyncClient)

# Where several errors share a status, the last one listed stands for it.
_KINDS: list[type[SalverError]] = SalverError.__subclasses__()
_KINDS += (errors.TooLarge, errors.InvalidArgument, errors.Aborted, errors.Internal)
_BY_STATUS = {kind.http_status: kind for kind in _KINDS} | {502: errors.Unavailable}


class RestTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._client = _open(httpx.Client, endpoint)

    def send(self, request: Send) -> bytes:
        started, chunks = time.monotonic(), []
        with _translating(self._endpoint), self._client.stream(**_arguments(request)) as response:
            for chunk in response.iter_bytes():
                chunks.append(chunk)
                # httpx's timeout is for each read, so a reply that trickles in would never meet it.
                if request.timeout is not None and time.monotonic() - started > request.timeout:
                    raise TimeoutError
        return _checked(response, b"".join(chunks), self._endpoint)

    def close(self) -> None:
        self._client.close()


class AsyncRestTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._client = _open(httpx.AsyncClient, endpoint)

    async def send(self, request: Send) -> bytes:
        import asyncio  # here, to spare the blocking client's start-up

        with _translating(self._endpoint):
            async with asyncio.timeout(request.timeout):
                response = await self._client.request(**_arguments(request))
        return _checked(response, response.content, self._endpoint)

    async def close(self) -> None:
        await self._client.aclose()


def _open(kind: type[_Client], endpoint: Endpoint) -> _Client:
    try:
        return kind(
            base_url=endpoint.address,
            headers={"content-type": "application/json", **endpoint.headers},
            verify=tls_context(endpoint),
            limits=httpx.Limits(max_connections=100, max_keepalive_connections=100),
        )
    except (httpx.InvalidURL, ImportError, OSError, ValueError) as error:  # httpx reads these variables here
        raise errors.FailedPrecondition(
            f"Cannot set up a client for {endpoint.address}: {clip(str(error), 200).rstrip('.')}. "
            "Check the variables HTTP_PROXY, HTTPS_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE, in either letter case."
        ) from None


def tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    # Loading the public authorities takes longer than a call, so it is done only where they are needed.
    public = endpoint.is_secure and endpoint.ca_cert is None
    return endpoint.load_pems(httpx.create_ssl_context() if public else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))


def _arguments(request: Send) -> dict[str, Any]:
    method = request.verb or ("GET" if request.body is None else "POST")
    return {"method": method, "url": request.path, "content": request.body, "timeout": request.timeout}


@contextmanager
def _translating(endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except (httpx.TimeoutException, TimeoutError):
        raise DeadlineExceeded(f"{endpoint.address} did not answer in time.") from None
    except (httpx.RequestError, ssl.SSLError) as error:
        raise _translated(error, endpoint) from None


def _translated(error: Exception, endpoint: Endpoint) -> SalverError:
    reason = clip(str(error) or type(error).__name__, 200).rstrip(".")
    if "[SSL" in reason and "EOF" not in reason:
        return endpoint.tls_failure(reason)
    if isinstance(error, httpx.RemoteProtocolError) and "illegal" in reason:  # HTTP/2's first frame is no status line
        return _grpc_port(endpoint)
    if isinstance(error, httpx.RemoteProtocolError | httpx.ReadError | httpx.WriteError):
        return endpoint.hung_up()
    failure = endpoint.unreachable(reason)
    return NotSent(*failure.args) if isinstance(error, httpx.ConnectError | httpx.ProxyError) else failure


def _grpc_port(endpoint: Endpoint) -> Misdirected:
    return Misdirected(
        f"{endpoint.address} is a gRPC port, not a REST one. "
        f"Use {httpx.URL(endpoint.address).netloc.decode()} without a scheme, or the server's REST port (usually 8501)."
    )


def _checked(response: httpx.Response, body: bytes, endpoint: Endpoint) -> bytes:
    is_grpc = "grpc-status" in response.headers or "grpc" in response.headers.get("content-type", "")
    if is_grpc or response.status_code == httpx.codes.UNSUPPORTED_MEDIA_TYPE:  # as gRPC's specification asks
        raise _grpc_port(endpoint)
    if response.status_code == httpx.codes.OK:
        return body
    try:
        message = str(parse_reply(body)["error"])
    except (ValueError, LookupError, TypeError):
        message = (
            f"{endpoint.address} answered {response.status_code} {response.reason_phrase}, "
            f"and not as a model server does: '{clip(body[:200].decode(errors='replace'))}'"
        )
    raise _BY_STATUS.get(response.status_code, errors.Unknown)(message)
