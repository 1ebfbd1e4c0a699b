"""A coroutine that starts at once, where a task would wait for the next turn of the event loop."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class EagerTask:
    """Most small requests are answered without ever suspending, and a task would cost more than they do.

    The coroutine may await futures, but has no current task, so it must not use `asyncio.timeout`.
    """

    __slots__ = ("_awaited", "_coroutine")

    def __init__(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._coroutine = coroutine
        self._awaited: asyncio.Future[Any] | None = None
        self._resume()

    def _resume(self, _: object = None) -> None:
        self._awaited = None
        try:
            awaited = self._coroutine.send(None)  # the future itself gives the coroutine its result or its error
        except (StopIteration, asyncio.CancelledError):
            return
        if awaited is None:  # asyncio.sleep(0)
            asyncio.get_running_loop().call_soon(self._resume)
        else:
            awaited._asyncio_future_blocking = False  # part of the contract between a future and whoever drives it
            awaited.add_done_callback(self._resume)
            self._awaited = awaited

    def cancel(self) -> None:
        if self._awaited is not None:
            self._awaited.cancel()
