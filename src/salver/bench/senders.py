"""Requests that are already encoded, sent at little cost, over either protocol."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from itertools import cycle
from typing import TypeAlias

import aiohttp

from salver.client.calls import Send
from salver.client.endpoint import Endpoint
from salver.client.protocols.grpc_transport import AsyncGrpcTransport
from salver.client.protocols.rest_transport import tls_context
from salver.errors import DeadlineExceeded, Unavailable, Unknown, clip

Sender: TypeAlias = Callable[[Send], Awaitable[bytes]]  # raises a SalverError for anything but a success
_CHANNELS = 16  # a server's workers, and most balancers, are given connections and not calls


def sender_to(endpoint: Endpoint) -> AbstractAsyncContextManager[Sender]:
    return _over_rest(endpoint) if endpoint.is_rest else _over_grpc(endpoint)


@asynccontextmanager
async def _over_grpc(endpoint: Endpoint) -> AsyncIterator[Sender]:
    async with AsyncExitStack() as stack:
        channels = [AsyncGrpcTransport(endpoint) for _ in range(_CHANNELS)]
        for channel in channels:
            stack.push_async_callback(channel.close)
        turns = cycle(channels)
        yield lambda request: next(turns).send(request)


@asynccontextmanager
async def _over_rest(endpoint: Endpoint) -> AsyncIterator[Sender]:
    """On aiohttp, since a call on httpx costs more than a small model's answer."""

    async def send(request: Send) -> bytes:
        timeout = aiohttp.ClientTimeout(request.timeout)
        try:
            async with session.post(
                base + request.path, data=request.body, timeout=timeout, allow_redirects=False
            ) as reply:
                body = await reply.read()
        except TimeoutError:
            raise DeadlineExceeded(f"{endpoint.address} did not answer in time.") from None
        except aiohttp.ClientError as error:
            raise Unavailable(f"{endpoint.address}: {clip(str(error), 200)}") from None
        if reply.status != 200:
            raise Unknown(f"HTTP {reply.status}: {clip(body[:1000].decode(errors='replace'), 300)}")
        return body

    base, headers = endpoint.address.rstrip("/"), {"content-type": "application/json", **endpoint.headers}
    connector = aiohttp.TCPConnector(limit=0, ssl=tls_context(endpoint))
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        yield send
