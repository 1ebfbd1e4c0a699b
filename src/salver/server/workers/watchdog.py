"""Telling a worker that has hung from one that is only busy."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import psutil

from salver.server.workers.channel import Gone

# Silence is counted in checks and not by the clock, so a pause of the whole machine counts against no one.
CHECK_EVERY = 1.0  # seconds
IDLE_CHECKS = 5  # in a row, in which it neither ran nor waited for a core or a disk
BUSY_CHECKS = 300  # parsing a graph of gigabytes on a crowded machine can hold the GIL for minutes
_WANTS_TO_RUN = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


async def has_hung(pid: int, ping: Callable[[], Awaitable[object]], check_every: float = CHECK_EVERY) -> bool:
    """True once the process has hung, and False once it has exited."""
    with suppress(Gone, psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while await _answers(process, ping, check_every):
            await asyncio.sleep(check_every)
        return True
    return False


async def _answers(process: psutil.Process, ping: Callable[[], Awaitable[object]], check_every: float) -> bool:
    idle, used = 0, _cpu_seconds(process)
    answer = asyncio.ensure_future(ping())
    try:
        for _ in range(BUSY_CHECKS):
            await asyncio.wait([answer], timeout=check_every)
            if answer.done():
                answer.result()
                return True
            before, used = used, _cpu_seconds(process)
            idle = 0 if used > before or process.status() in _WANTS_TO_RUN else idle + 1
            if idle == IDLE_CHECKS:
                break
        return False
    finally:
        answer.cancel()


def _cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system
