"""Large requests are read on threads, a few at a time: each takes many times its size while it is being read."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from time import monotonic
from typing import Any, TypeAlias

from salver.errors import DeadlineExceeded, Unavailable

OnThread: TypeAlias = Callable[..., Awaitable[Any]]  # takes a function and its arguments
_HUGE_BYTES = 8 << 20
_LARGE_AT_ONCE = 4


async def _call_here(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


ON_THE_LOOP = nullcontext[OnThread](_call_here)  # in place of a turn, for a small request


class _Line:
    def __init__(self, width: int) -> None:
        self.turns = asyncio.Semaphore(width)
        # A caller who leaves gives up the turn, but the thread goes on. The next must wait for that too.
        self.threads = ThreadPoolExecutor(width, "salver-read")
        self.bytes = 0


class BulkReader:
    """Huge requests have a line of their own, so that a photo does not wait behind one."""

    def __init__(self, max_waiting_bytes: int) -> None:
        self._limit, self._large, self._huge = max_waiting_bytes, _Line(_LARGE_AT_ONCE), _Line(1)

    @asynccontextmanager
    async def turn(self, size: int, deadline: float | None) -> AsyncIterator[OnThread]:
        line = self._huge if size > _HUGE_BYTES else self._large
        if line.bytes and line.bytes + size > self._limit:
            raise Unavailable(
                f"The server is overloaded: {line.bytes:,} bytes of large requests already wait to be read "
                "(--max_waiting_bytes). Try again after a pause."
            )
        line.bytes += size
        try:
            async with line.turns:
                if deadline is not None and deadline <= monotonic():
                    raise DeadlineExceeded("Timed out behind other large requests. Allow more time, or send less.")
                yield partial(asyncio.get_running_loop().run_in_executor, line.threads)
        finally:
            line.bytes -= size
