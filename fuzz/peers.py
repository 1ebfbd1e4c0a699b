"""The far end of a connection object, with no socket between: it chooses the pieces, the pauses and the clock."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle
from typing import Any, TypeVar

from salver.api.access import Access
from salver.api.grpc.call import GrpcCall, Method
from salver.api.grpc.methods import GrpcMethods
from salver.api.rest.messages import JSON, Reply, RestRequest
from salver.api.rest.router import RestApi
from salver.api.settings import ApiSettings
from salver.lifecycle.settings import ServingSettings
from salver.serving.service import Service
from salver.transport.capacity import Capacity
from salver.transport.channel_arguments import ChannelArguments
from salver.transport.connection import Connection
from salver.transport.http1 import Http1Connection
from salver.transport.http2.grpc import GrpcOverHttp2

T = TypeVar("T")
ECHO, SLOW_ECHO = "/test/Echo", "/test/SlowEcho"


class Peer(asyncio.Transport):
    """It is the connection's transport. What a paused connection is sent waits, as it would in the kernel."""

    def __init__(self, connection: Connection) -> None:
        super().__init__({"peername": ("127.0.0.1", 1)})
        self.connection, self.heard, self.unread = connection, bytearray(), 0
        self.reading = self.listening = True
        self.closed = self.shut = False
        self._queue: list[bytes] = []
        connection.connection_made(self)

    def send(self, data: bytes) -> None:
        self._queue.insert(0, data)
        self._deliver()

    def _deliver(self) -> None:
        while self._queue and self.reading and not self.closed:
            self.connection.data_received(self._queue.pop())

    async def settle(self) -> bytes:
        """All that has been heard, once the connection has no more to say."""
        calm = 0
        while calm < 6:
            before = len(self.heard), len(self._queue)
            await asyncio.sleep(0)
            self._deliver()
            taking_turns = self.connection._turn_asked
            calm = calm + 1 if before == (len(self.heard), len(self._queue)) and not taking_turns else 0
        return bytes(self.heard)

    def stop_listening(self) -> None:
        if self.listening:
            self.listening = False
            self.connection.pause_writing()

    def listen(self) -> None:
        if not self.listening:
            self.listening, self.unread = True, 0
            self.connection.resume_writing()

    def write(self, data: Any) -> None:
        assert not (self.closed or self.shut), "a write after the end"
        self.heard += data
        self.unread += 0 if self.listening else len(data)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            asyncio.get_running_loop().call_soon(self.connection.connection_lost, None)

    abort = close

    def is_closing(self) -> bool:
        return self.closed

    def pause_reading(self) -> None:
        self.reading = False

    def resume_reading(self) -> None:
        self.reading = True

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        self.shut = True

    def get_write_buffer_size(self) -> int:
        return self.unread

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        pass


class Host:
    """Stands in for the listeners, with APIs that echo. Its clock moves only when it is told to."""

    def __init__(self, connections: int = 10, buffered_bytes: int = 1 << 30, stall_seconds: int = 3) -> None:
        self.capacity, self.open = Capacity(connections, 2, buffered_bytes, stall_seconds), set[Connection]()

    def add(self, connection: Connection) -> None:
        self.open.add(connection)

    def discard(self, connection: Connection) -> None:
        self.open.discard(connection)

    def rest(self) -> Peer:
        return Peer(Http1Connection(self, _REST))

    def grpc(self) -> Peer:
        return Peer(_GRPC.connect(self))

    def wait(self, seconds: int) -> None:
        for _ in range(seconds):
            for connection in list(self.open):
                connection.tick()
            self.capacity.tick()


async def _echo(data: bytes, call: GrpcCall) -> bytes:
    return data


async def _slow_echo(data: bytes, call: GrpcCall) -> bytes:
    await asyncio.sleep(0)
    return data


class _EchoSection:
    def access_to(self, request: RestRequest) -> Access:
        return Access.CALLERS

    async def answer(self, request: RestRequest) -> Reply:
        return Reply(200, JSON, request.headers.get(b"authorization", b"") + request.body)


class _AtOnce(ThreadPoolExecutor):
    """No threads, so that a run can be repeated."""

    def submit(self, work: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:  # type: ignore[override]
        future: Future[T] = Future()
        try:
            future.set_result(work(*arguments, **options))
        except Exception as error:
            future.set_exception(error)
        return future


MAX_REQUEST_BYTES = 4 << 20
_SERVICE, _SETTINGS = Service(ServingSettings()), ApiSettings(MAX_REQUEST_BYTES, metrics_path=None)
_REST = RestApi(_SERVICE, _SETTINGS, {b"/v1/": _EchoSection()})
_METHODS = {ECHO: Method(_echo, inference=True), SLOW_ECHO: Method(_slow_echo)}
_GRPC = GrpcOverHttp2(GrpcMethods(_SERVICE, _SETTINGS, _METHODS), ChannelArguments())
_LOOP = asyncio.new_event_loop()
_LOOP.set_default_executor(_AtOnce())


def run(work: Awaitable[T]) -> T:
    """Fails if any callback or task raised meanwhile."""
    faults: list[dict[str, Any]] = []
    _LOOP.set_exception_handler(lambda loop, fault: faults.append(fault))
    result = _LOOP.run_until_complete(work)
    assert not faults, faults
    return result


def pieces(data: bytes, sizes: bytes) -> Iterator[bytes]:
    position = 0
    for size in cycle(sizes or b"\0"):
        if position >= len(data):
            return
        yield data[position : (position := position + 1 + size % 64)]


async def replies_to(connect: Callable[[Host], Peer], parts: Iterable[bytes]) -> bytes:
    host = Host()
    peer = connect(host)
    for part in parts:
        peer.send(part)
    return await finish(host, peer)


async def behave_badly(connect: Callable[[Host], Peer], data: bytes, choices: bytes) -> bytes:
    """Send `data` in pieces, with stalls, spells of not reading, a rival for the budget, a shutdown and a hang-up."""
    host = Host(connections=2, buffered_bytes=30_000)
    peer, rival = connect(host), host.rest()
    rival.send(b"POST /v1/m:predict HTTP/1.1\r\nContent-Length: 999999\r\n\r\n")
    mischief: list[Callable[[], object]] = [
        lambda: host.wait(2), peer.stop_listening, peer.listen, lambda: rival.send(bytes(5000)),
        peer.connection.wind_down, peer.close, host.rest,
    ]  # fmt: skip
    for piece, choice in zip(pieces(data, choices), cycle(choices + b"\xff")):
        peer.send(piece)
        if choice % 16 < len(mischief) and not peer.closed:
            mischief[choice % 16]()
        if choice & 16:
            await asyncio.sleep(0)
    return await finish(host, peer)


async def finish(host: Host, peer: Peer) -> bytes:
    """Close everything, and check that nothing is still counted."""
    heard = await peer.settle()
    for connection in list(host.open):
        connection.abort()
    await peer.settle()
    assert (host.open, host.capacity.budget.used, host.capacity.read_ahead_bytes) == (set(), 0, 0)
    return heard
