"""Slow work, kept off the event loop and off its default executor, which requests use."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


async def on_own_thread(
    work: Callable[_Arguments, _Result], *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> _Result:
    """Unlike a pool's, a thread that is stuck on a dead mount holds up neither other work nor the process's exit."""
    outcome: Future[_Result] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work(*args, **kwargs))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="salver-background", daemon=True).start()
    return await asyncio.wrap_future(outcome)


async def to_the_end(work: Awaitable[_Result]) -> _Result:
    """It is finished even if the caller gives up. Its error is then dropped, where asyncio would log a traceback."""
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(task)


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> None:
    """Until it is set or the time is up. It is left clear."""
    timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, event.set)
    try:
        await event.wait()
    finally:
        event.clear()
        if timer is not None:
            timer.cancel()
