"""Large requests are decoded on threads, a few at a time: each takes many times its size while it is being read."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from time import monotonic
from typing import Any, TypeAlias, TypeVar

from salver.errors import DeadlineExceeded
from salver.lifecycle.settings import ServingSettings
from salver.scheduling.admission import Backlog, Claim, Pace, QueueLimits, patience_of

Runner: TypeAlias = Callable[..., Awaitable[Any]]  # takes a function and its arguments
_Result = TypeVar("_Result")
_HUGE_BYTES = 8 << 20
_FEWEST_TURNS = 4
_COURTESY_SECONDS = 0.1  # the longest that one request in single file can hold up the next


async def _call_here(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


ON_THE_LOOP = nullcontext[Runner](_call_here)  # in place of a turn, for a small request


class _DecodeQueue:
    def __init__(self, width: int, limits: QueueLimits) -> None:
        self.turns, self.backlog = asyncio.Semaphore(width), Backlog(limits, width, "to be decoded")
        # A caller who leaves gives up the turn, but the thread goes on. The next must wait for that too.
        self.threads = ThreadPoolExecutor(width, "salver-decode")
        self.paces: defaultdict[str, Pace] = defaultdict(Pace)
        self._last_in_file: asyncio.Future[None] | None = None

    async def enter(self, claim: Claim, patience: float) -> None:
        """It may be driven with no task, which rules out `asyncio.timeout`."""
        if not self.turns.locked():
            await self.turns.acquire()
            return
        self.backlog.admit(claim, patience)
        self.backlog.add(claim)
        waiting, entered = asyncio.ensure_future(self.turns.acquire()), False
        try:
            await asyncio.wait([waiting], timeout=None if patience == math.inf else patience)
            entered = waiting.done()
        finally:
            self.backlog.remove(claim)
            if not entered and not waiting.cancel():  # the turn came just as the caller left
                self.turns.release()
        if not entered:
            raise DeadlineExceeded("Timed out waiting to be decoded. Allow more time, or send less at once.")

    @asynccontextmanager
    async def single_file(self) -> AsyncIterator[None]:
        """Work that holds the GIL gains nothing side by side, and then needs fresh pages of memory for each request."""
        ahead, finished = self._last_in_file, asyncio.get_running_loop().create_future()
        self._last_in_file = finished
        try:
            if ahead is not None and not ahead.done():
                await asyncio.wait([ahead], timeout=_COURTESY_SECONDS)
            yield
        finally:
            finished.set_result(None)


class DecodePool:
    """Huge requests have a queue of their own, so that a photo does not wait behind one."""

    def __init__(self, settings: ServingSettings) -> None:
        limits, width = settings.queue_limits, max(_FEWEST_TURNS, settings.engines.threads)
        self._large, self._huge = _DecodeQueue(width, limits), _DecodeQueue(1, limits)
        self._huge_bytes = min(_HUGE_BYTES, settings.max_request_bytes // (2 * width))

    @asynccontextmanager
    async def turn(
        self, kind: str, size: int, deadline: float | None, holds_gil: bool = False
    ) -> AsyncIterator[Runner]:
        """Requests of one `kind`, of which there are few, take about the same time for each of their bytes.

        Leaving never suspends, so a model that was borrowed until then can be borrowed again.
        """
        queue = self._huge if size > self._huge_bytes else self._large
        claim = Claim(queue.paces[kind], size, max(1, size))
        await queue.enter(claim, patience_of(deadline, monotonic()))
        try:
            started = monotonic()
            async with queue.single_file() if holds_gil else nullcontext():
                yield partial(asyncio.get_running_loop().run_in_executor, queue.threads)
            queue.backlog.measured(claim.pace, (monotonic() - started) / claim.units)
        finally:
            queue.turns.release()

    async def run(self, decode: Callable[..., _Result], size: int, deadline: float | None, *arguments: Any) -> _Result:
        """A turn of one step."""
        async with self.turn(decode.__qualname__, size, deadline) as on_thread:
            result: _Result = await on_thread(decode, *arguments)
            return result
