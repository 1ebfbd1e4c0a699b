"""Spawns the workers, and replaces one that dies. It loads no model and takes no request itself."""

import asyncio
import logging
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any

from salver.errors import SalverError, Unavailable
from salver.server.listeners.connections import GRACE_SECONDS
from salver.server.ports import remove_unix_socket
from salver.server.settings import ServerSettings
from salver.server.workers.channel import Channel
from salver.server.workers.group import Group
from salver.serving.peers import apply_config
from salver.wire.messages import ModelServerConfig

_logger = logging.getLogger("salver")
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 30.0
_NO_MODELS = ModelServerConfig(model_config_list={}).SerializeToString()
_SOLE_SURVIVOR_SECONDS = 60


class Worker:
    def __init__(self, process: asyncio.subprocess.Process, channel: Channel) -> None:
        self.process, self._channel = process, channel

    async def call(self, operation: str, *arguments: Any) -> Any:
        return await self._channel.call(operation, *arguments)

    def kill(self, number: int = signal.SIGKILL) -> None:
        with suppress(ProcessLookupError):
            self.process.send_signal(number)


class Supervisor:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings, self._group = settings, Group()
        self._workers: dict[int, Worker] = {}  # by slot
        self._keepers: list[asyncio.Task[None]] = []
        self._file_config = settings.models

    async def load(self, config: bytes) -> None:
        for worker in await asyncio.gather(*map(self._spawn, range(self._settings.workers))):
            self._group.admit(worker)
        await self.apply(config)

    async def apply(self, config: bytes) -> None:
        await apply_config(self._group, config, from_file=True)
        self._file_config = config

    async def open(self) -> list[str]:
        names: list[list[str]] = await asyncio.gather(*(worker.call("open") for worker in self._workers.values()))
        self._keepers = [asyncio.create_task(self._keep(slot)) for slot in self._workers]
        return names[0]

    async def stop(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        for number, patience in ((signal.SIGTERM, GRACE_SECONDS + 5), (signal.SIGKILL, 1)):
            for worker in self._workers.values():
                worker.kill(number)
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(w.process.wait() for w in self._workers.values())), patience)
        if self._keepers:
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
        _logger.info("Started worker %d, process %d", slot, process.pid)
        if slot:  # a Unix socket cannot be bound twice
            settings = replace(settings, network=replace(settings.network, grpc_socket=""))
        await worker.call("configure", settings)
        return worker

    async def _keep(self, slot: int) -> None:
        while True:
            status = await self._workers[slot].process.wait()
            self._group.leave(self._workers[slot])
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            _logger.error("Worker %d %s. Starting another.", slot, how)
            await self._replace(slot)

    async def _replace(self, slot: int) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                worker = await self._spawn(slot)
                await self._catch_up(worker)
                self._group.admit(worker)
                await worker.call("open")
            except (SalverError, OSError) as error:
                _logger.error("Worker %d did not start, and will be tried again in %g s: %s", slot, pause, error)
            else:
                return _logger.info("Worker %d is serving again", slot)
            self._workers[slot].kill()
            self._group.leave(self._workers[slot])
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _catch_up(self, worker: Worker) -> None:
        """Until it serves what the others do. A model that is broken for them too does not keep it out."""
        models = ModelServerConfig.FromString(self._file_config).model_config_list.config
        if any(model.HasField("logging_config") for model in models):
            # Only a file can turn request logs on, and they outlast any reload call that came after it.
            await worker.call("adopt", self._file_config, True)
            await worker.call("adopt", _NO_MODELS, False)
        await self._group.follow(worker)
        try:
            while not set.intersection(*await self._group.ask("serving")) <= await worker.call("serving"):
                await asyncio.sleep(0.05)
        except Unavailable:  # there are no others to go by
            give_up = monotonic() + _SOLE_SURVIVOR_SECONDS
            while not await worker.call("settled") and monotonic() < give_up:
                await asyncio.sleep(0.05)
