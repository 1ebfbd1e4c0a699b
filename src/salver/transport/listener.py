"""A listening socket and its connections, whatever protocol they speak."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from salver.transport.capacity import Capacity
from salver.transport.connection import LINGER_SECONDS, Connection, Owner
from salver.transport.eager_task import EagerTask
from salver.transport.ports import BACKLOG

GRACE_SECONDS = 25  # Kubernetes kills a pod 30 s after SIGTERM
_TICKS_A_TURN = 500


class Connections:
    """A Listener."""

    def __init__(
        self, listen: Callable[[], socket.socket], connect: Callable[[Owner], Connection], tls: ssl.SSLContext | None,
        capacity: Capacity,
    ) -> None:  # fmt: skip
        self._listen, self._connect, self._tls, self.capacity = listen, connect, tls, capacity
        self._open: set[Connection] = set()
        self._stopping = False

    async def start(self) -> None:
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
