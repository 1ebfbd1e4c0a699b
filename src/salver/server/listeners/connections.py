"""A listening socket and its connections, whatever protocol they speak."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from salver.server.ports import BACKLOG

GRACE_SECONDS = 25  # Kubernetes kills a pod 30 s after SIGTERM
_SWEEP_SECONDS = 10
_FIRST_WORD_SECONDS = 120
_LINGER_SECONDS = 2


class Connection(asyncio.Protocol):
    def __init__(self, connections: "Connections") -> None:
        self._connections = connections
        self.patience: float | None = _FIRST_WORD_SECONDS  # seconds left to the peer, if it is being waited for

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        address = transport.get_extra_info("peername")
        self.peer = str(address[0]) if isinstance(address, tuple) else ""
        self._connections.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._connections.discard(self)

    def pause_writing(self) -> None:
        """A peer that does not read its answers gets no more."""
        self.transport.pause_reading()

    def resume_writing(self) -> None:
        self.transport.resume_reading()

    def refuse(self, reply: bytes) -> None:
        """Answer and hang up. What the peer is still sending is read first, or a reset would destroy the answer."""
        self.transport.write(reply)
        self.data_received = self._linger  # type: ignore[method-assign]
        self.transport.set_protocol(self)  # uvloop keeps the methods that it was first given
        self._hang_up = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.transport.close)
        self.transport.resume_reading()
        if self.transport.can_write_eof():
            self.transport.write_eof()

    def _linger(self, data: bytes) -> None:
        self._hang_up.cancel()
        self._hang_up = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.transport.close)

    def wind_down(self) -> None:
        """Finish what is in flight, then close."""
        raise NotImplementedError


class Connections:
    """A Listener."""

    def __init__(
        self, listen: Callable[[], socket.socket], connect: Callable[["Connections"], Connection],
        tls: ssl.SSLContext | None,
    ) -> None:  # fmt: skip
        self._listen, self._connect, self._tls = listen, connect, tls
        self._open: set[Connection] = set()
        self._stopping = False

    async def start(self) -> None:
        loop, listener = asyncio.get_running_loop(), self._listen()
        create = loop.create_unix_server if listener.family == socket.AF_UNIX else loop.create_server
        # An idle client does not answer TLS's goodbye, and would hold up a shutdown.
        goodbye = None if self._tls is None else _LINGER_SECONDS
        self._server = await create(
            lambda: self._connect(self), sock=listener, backlog=BACKLOG, ssl=self._tls, ssl_shutdown_timeout=goodbye
        )
        self._sweeper = asyncio.create_task(self._sweep())

    def add(self, connection: Connection) -> None:
        self._open.add(connection)
        if self._stopping:
            connection.wind_down()

    def discard(self, connection: Connection) -> None:
        self._open.discard(connection)

    async def _sweep(self) -> None:
        """One timer for all: setting one for each request would cost more than parsing it."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for connection in list(self._open):
                if connection.patience is not None:
                    connection.patience -= _SWEEP_SECONDS
                    if connection.patience < 0:
                        connection.transport.abort()

    async def stop(self) -> None:
        self._stopping = True
        self._server.close()
        for connection in list(self._open):
            connection.wind_down()
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                while self._open:
                    await asyncio.sleep(0.01)
        self._sweeper.cancel()
        for connection in list(self._open):
            connection.transport.abort()
