"""Spawns the workers, and replaces one that dies or hangs. It loads no model and takes no request itself."""

import asyncio
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import psutil

from salver.errors import SalverError, Unavailable
from salver.log import log
from salver.server.config.settings import ServerSettings
from salver.server.workers.catching_up import catch_up
from salver.server.workers.channel import Channel, Gone
from salver.server.workers.group import Group
from salver.serving.peers import apply_config
from salver.transport.listeners import GRACE_SECONDS
from salver.transport.ports import remove_unix_socket

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 30.0
_BEING_REPLACED = "It has died, and is being replaced."
# Silence is counted in checks and not by the clock, so a pause of the whole machine counts against no one.
CHECK_EVERY = 1.0  # seconds
IDLE_CHECKS = 5  # in a row, in which it neither ran nor waited for a core or a disk
BUSY_CHECKS = 300  # parsing a graph of gigabytes on a crowded machine can hold the GIL for minutes
_WANTS_TO_RUN = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


class Worker:
    def __init__(self, process: asyncio.subprocess.Process, channel: Channel) -> None:
        self.process, self._channel = process, channel
        self._watching = asyncio.create_task(self._kill_if_hung())

    async def call(self, operation: str, *arguments: Any) -> Any:
        return await self._channel.call(operation, *arguments)

    def kill(self, number: int = signal.SIGKILL) -> None:
        with suppress(ProcessLookupError):
            self.process.send_signal(number)

    async def _kill_if_hung(self) -> None:
        if await has_hung(self.process.pid, lambda: self.call("ping")):
            log.error("The worker in process %d has stopped answering. Killing it.", self.process.pid)
            self.kill()


class Supervisor:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings, self._group = settings, Group()
        self._workers: dict[int, Worker] = {}  # by slot
        self._monitors: list[asyncio.Task[None]] = []
        self._file_config = settings.models
        self._absences: dict[int, str] = {}  # by slot, as the workers have been told

    async def load(self, config: bytes) -> None:
        for worker in await asyncio.gather(*map(self._spawn, range(self._settings.workers))):
            self._group.admit(worker)
        await self.apply(config)

    async def apply(self, config: bytes) -> None:
        await apply_config(self._group, config)
        self._file_config = config

    async def open(self) -> list[str]:
        names: list[list[str]] = await asyncio.gather(*(worker.call("open") for worker in self._workers.values()))
        self._monitors = [asyncio.create_task(self._monitor(slot)) for slot in self._workers]
        return names[0]

    async def stop(self) -> None:
        for monitor in self._monitors:
            monitor.cancel()
        for number, patience in ((signal.SIGTERM, GRACE_SECONDS + 5), (signal.SIGKILL, 1)):
            for worker in self._workers.values():
                worker.kill(number)
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(w.process.wait() for w in self._workers.values())), patience)
        if self._monitors:
            remove_unix_socket(self._settings.network.grpc_socket)

    async def _spawn(self, slot: int) -> Worker:
        """A new interpreter, since TensorFlow does not survive a fork. Ctrl-C reaches only the supervisor."""
        ours, theirs = socket.socketpair()
        group, settings = self._group, self._settings
        channel = await Channel.over(ours, {"ask": group.ask, "change": group.change, "metrics": group.metrics})
        with theirs:
            command = (sys.executable, "-P", "-m", "salver.server.workers.worker", str(slot), str(theirs.fileno()))
            process = await asyncio.create_subprocess_exec(*command, pass_fds=[theirs.fileno()], start_new_session=True)
        worker = self._workers[slot] = Worker(process, channel)
        log.info("Started worker %d, process %d", slot, process.pid)
        if slot:  # a Unix socket cannot be bound twice
            settings = replace(settings, network=replace(settings.network, grpc_socket=""))
        await worker.call("configure", settings)
        return worker

    async def _monitor(self, slot: int) -> None:
        while True:
            status = await self._workers[slot].process.wait()
            self._group.leave(self._workers[slot])
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            log.error("Worker %d %s. Starting another.", slot, how)
            await self._set_absence(slot, _BEING_REPLACED)
            await self._replace(slot)

    async def _replace(self, slot: int) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                worker = await self._spawn(slot)
                await catch_up(worker, self._group, self._file_config, partial(self._report_stuck, slot))
                self._group.admit(worker)
                await self._set_absence(slot, "")
                await worker.call("open")
            except (SalverError, OSError) as error:
                log.error("Worker %d did not start, and will be tried again in %g s: %s", slot, pause, error)
                reason = f"It did not start: {error}"
            else:
                return log.info("Worker %d is serving again", slot)
            self._workers[slot].kill()
            self._group.leave(self._workers[slot])
            await self._set_absence(slot, reason)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _report_stuck(self, slot: int, reason: str) -> None:
        if reason != self._absences.get(slot):
            log.error("Worker %d is not serving. %s", slot, reason)
            await self._set_absence(slot, reason)

    async def _set_absence(self, slot: int, reason: str) -> None:
        """For the other workers' readiness checks to tell. An empty reason says that it is back."""
        self._absences[slot] = reason
        with suppress(Unavailable):  # there are no others
            await self._group.change(f"absence {slot}", "absence", slot, reason)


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
