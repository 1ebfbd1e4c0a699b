"""Keepalive pings, and the limits on a connection's age and idle time, as gRPC's proposal A9 describes them."""

import asyncio
import random
from collections.abc import Callable
from typing import Protocol

from salver.errors import SalverError, Unavailable
from salver.transport.channel_arguments import ChannelArguments
from salver.transport.http2 import frames as h2

KEEPALIVE = b"anybody?"  # a ping's payload
_IDLE_LOOKS = 4  # in each span of the idle limit. Noting the time of each call's end would slow every call
_AGE_JITTER = 0.1  # connections that came together must not all return together


class Timed(Protocol):
    last_stream: int

    def has_calls(self) -> bool: ...
    def write(self, data: bytes) -> None: ...
    def wind_down(self) -> None: ...
    def dismiss(self, error: SalverError) -> None: ...
    def abort(self) -> None: ...


class Timers:
    def __init__(self, connection: Timed, arguments: ChannelArguments) -> None:
        self._connection, self._arguments = connection, arguments
        self._pending: dict[str, asyncio.TimerHandle] = {}

    def start(self) -> None:
        self.await_next_ping()
        self._watch_idleness(0, 0)
        if (age := self._arguments.max_age_ms) is not None:
            self._set("age", age * random.uniform(1 - _AGE_JITTER, 1 + _AGE_JITTER), self._retire)

    def stop(self) -> None:
        while self._pending:
            self._pending.popitem()[1].cancel()

    def await_next_ping(self) -> None:
        self._set("keepalive", self._arguments.keepalive_ms, self._ping)

    def _ping(self) -> None:
        if self._connection.has_calls() or self._arguments.keepalive_without_calls:
            self._connection.write(h2.frame(h2.PING, 0, 0, KEEPALIVE))
            self._set("keepalive", self._arguments.keepalive_timeout_ms, self._connection.abort)
        else:
            self.await_next_ping()

    def _watch_idleness(self, last_stream: int | None, idle_looks: int) -> None:
        """`last_stream` is what the previous look found, or None if a call was open then."""
        connection, limit = self._connection, self._arguments.max_idle_ms
        found = None if connection.has_calls() else connection.last_stream
        if found is None or found != last_stream:
            idle_looks = 0
        if idle_looks == _IDLE_LOOKS:
            connection.wind_down()
        elif limit is not None:
            self._set("idle", limit / _IDLE_LOOKS, lambda: self._watch_idleness(found, idle_looks + 1))

    def _retire(self) -> None:
        self._connection.wind_down()
        error = Unavailable("The call outlasted its connection's grace period (grpc.max_connection_age_grace_ms).")
        self._set("age", self._arguments.max_age_grace_ms, lambda: self._connection.dismiss(error))

    def _set(self, name: str, milliseconds: float | None, action: Callable[[], None]) -> None:
        if (earlier := self._pending.pop(name, None)) is not None:
            earlier.cancel()
        if milliseconds is not None:
            self._pending[name] = asyncio.get_running_loop().call_later(milliseconds / 1000, action)
