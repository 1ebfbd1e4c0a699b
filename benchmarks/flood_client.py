"""A gRPC client for one call, written once. grpcio's takes longer to send a call than the server does to refuse it."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple, cast

from benchmarks.calls import Call
from benchmarks.servers import HOST, Server
from salver.errors import Code
from salver.transport.http2 import frames as h2
from salver.transport.http2 import grpc as grpc_framing
from salver.transport.http2.header_blocks import HeaderDecoder, encode_headers


class Outcome(NamedTuple):
    code: str
    seconds: float
    ended: float


class FloodClient(asyncio.Protocol):
    """One connection. It leaves deadlines to the server, but counts an answer that comes late as a failure."""

    def __init__(self, call: Call, deadline: float | None) -> None:
        self.outcomes: list[Outcome] = []
        self.waiting: dict[int, float] = {}  # when each call was sent, by its stream
        self.on_replies: Callable[[int], None] = lambda count: None
        headers = {":method": "POST", ":scheme": "http", ":path": call.path, "content-type": "application/grpc"}
        headers |= {"grpc-timeout": f"{round(deadline * 1000)}m"} if deadline else {}
        self._block = encode_headers((name.encode(), value.encode()) for name, value in headers.items())
        self._message, self._deadline = grpc_framing.frame(call.body), deadline
        self._decoder, self._unread, self._next = HeaderDecoder(), b"", 1

    @classmethod
    async def connect(cls, server: Server, call: Call, deadline: float | None = None) -> "FloodClient":
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(lambda: cls(call, deadline), HOST, server.grpc_port))[1]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        window = h2.number_frame(h2.WINDOW_UPDATE, 0, h2.MAX_WINDOW - h2.DEFAULT_WINDOW)
        self.transport.write(h2.PREFACE + h2.settings_frame({h2.INITIAL_WINDOW_SIZE: h2.MAX_WINDOW}) + window)

    def send(self, count: int) -> None:
        """The call must fit one frame."""
        numbers = range(self._next, self._next + 2 * count, 2)
        self._next = numbers.stop
        self.waiting |= dict.fromkeys(numbers, time.monotonic())
        self.transport.write(b"".join(map(self._frames, numbers)))

    def _frames(self, number: int) -> bytes:
        opening = h2.frame(h2.HEADERS, h2.END_HEADERS, number, self._block)
        return opening + h2.frame(h2.DATA, h2.END_STREAM, number, self._message)

    def data_received(self, data: bytes) -> None:
        data, position, now, before = self._unread + data, 0, time.monotonic(), len(self.outcomes)
        while len(data) - position >= h2.HEAD_BYTES:
            word, flags, number = h2.HEAD.unpack_from(data, position)
            if (end := position + h2.HEAD_BYTES + (word >> 8)) > len(data):
                break
            if word & 255 == h2.HEADERS and flags & h2.END_STREAM:
                code = Code(int(self._decoder.decode(data[position + h2.HEAD_BYTES : end])[b"grpc-status"]))
                seconds = now - self.waiting.pop(number)
                late = self._deadline is not None and seconds > self._deadline
                self.outcomes.append(Outcome("DEADLINE_EXCEEDED" if late else code.name, seconds, now))
            position = end
        self._unread = data[position:]
        self.on_replies(len(self.outcomes) - before)

    async def finish(self) -> list[Outcome]:
        """Sends no more, and waits for the replies."""
        self.on_replies = lambda count: None
        while self.waiting and not self.transport.is_closing():
            await asyncio.sleep(0.01)
        self.transport.close()
        return self.outcomes
