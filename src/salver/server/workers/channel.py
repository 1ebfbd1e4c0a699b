"""Calls in both directions between the supervisor and a worker.

They are pickled. That is safe here: the socket pair has no name, and only these two processes hold it.
"""

import asyncio
import pickle
import socket
import struct
from contextlib import suppress
from itertools import count
from typing import Any

from salver.api.access import as_salver_error
from salver.errors import Unavailable
from salver.serving.peers import Operations

_LENGTH = struct.Struct(">Q")


class Gone(Unavailable):
    """The process at the other end has exited."""


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, operations: Operations) -> None:
        self._reader, self._writer, self._operations = reader, writer, operations
        self._numbers = count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self.closed = asyncio.create_task(self._listen())

    @classmethod
    async def over(cls, end: socket.socket, operations: Operations) -> "Channel":
        """`operations` are what the other end may call."""
        return cls(*await asyncio.open_unix_connection(sock=end), operations)

    async def call(self, operation: str, *arguments: Any) -> Any:
        """Raises what the operation raised, or Gone."""
        number, answer = next(self._numbers), asyncio.get_running_loop().create_future()
        self._waiting[number] = answer
        try:
            self._send(number, operation, arguments)
            await asyncio.wait([answer, self.closed], return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._waiting[number]
        if not answer.done():
            raise Gone("A process of this server has exited. Try again.")
        result, error = answer.result()
        if error is not None:
            raise error
        return result

    async def _listen(self) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                (length,) = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
                number, operation, content = pickle.loads(await self._reader.readexactly(length))
                if operation is not None:
                    task = asyncio.create_task(self._answer(number, operation, content))
                    self._answering.add(task)
                    task.add_done_callback(self._answering.discard)
                elif number in self._waiting:
                    self._waiting[number].set_result(content)
        self._writer.close()

    async def _answer(self, number: int, operation: str, arguments: tuple[Any, ...]) -> None:
        try:
            self._send(number, None, (await self._operations[operation](*arguments), None))
        except Exception as failure:
            self._send(number, None, (None, as_salver_error(failure)))

    def _send(self, number: int, operation: str | None, content: object) -> None:
        """A message with no operation is an answer."""
        data = pickle.dumps((number, operation, content))
        if not self._writer.is_closing():
            self._writer.write(_LENGTH.pack(len(data)) + data)
