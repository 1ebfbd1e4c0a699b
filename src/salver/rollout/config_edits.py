"""Changing one thing in the model config. Edits take turns across the workers, so that none undoes another."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from time import monotonic
from typing import TypeAlias

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from salver.errors import Aborted, FailedPrecondition
from salver.rollout.settings import RolloutSettings
from salver.serving.service import Service
from salver.system.background import on_own_thread
from salver.wire.proto.messages import ModelConfig, ModelServerConfig

Models: TypeAlias = RepeatedCompositeFieldContainer[ModelConfig]
_LONGEST_TURN = 30.0  # seconds; a worker may die during its turn
_PAUSE_SECONDS = 0.01


class ConfigEditor:
    def __init__(self, service: Service, settings: RolloutSettings) -> None:
        self._service, self._polled_file, self._stored = service, settings.polled_file, settings.stored_edits
        self._turn_ends = 0.0
        service.operations |= {"take_turn": self._take_turn, "end_turn": self._end_turn}
        service.on_reload.append(self._drop_replaced)

    def current(self) -> ModelServerConfig:
        """A copy."""
        return ModelServerConfig.FromString(self._service.manager.config.SerializeToString())

    async def adopt(self, change: Callable[[Models], None]) -> bytes:
        """`change` alters the list of models in place. If it raises, or the result is refused, nothing has changed."""
        if self._polled_file is not None:
            raise FailedPrecondition(
                f"This server applies {self._polled_file} again at every poll, which would undo this change. "
                "Edit that file, or run without --model_config_file_poll_wait_seconds."
            )
        async with self._turn():
            config = self.current()
            change(config.model_config_list.config)
            data = config.SerializeToString(deterministic=True)
            await self._service.peers.change("config", "adopt", data, False)
        return data

    async def keep(self, name: str) -> None:
        """Have a model's entry and its canary, as they now are, outlast a restart."""
        if self._stored is not None:
            async with self._turn():
                await on_own_thread(self._stored.keep, name, self.current(), dict(self._service.catalog.canaries))

    async def _drop_replaced(self) -> None:
        if self._stored is not None:
            async with self._turn():
                await on_own_thread(self._stored.drop_replaced, self.current())

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        await self._wait_for_turn()
        try:
            yield
        finally:
            await self._service.peers.change("turn", "end_turn")

    async def _wait_for_turn(self) -> None:
        while True:
            try:
                return await self._service.peers.change("turn", "take_turn", monotonic())
            except Aborted:
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _take_turn(self, now: float) -> None:
        """By the asker's reading of the machine's clock, so that every worker decides alike."""
        if now < self._turn_ends:
            raise Aborted("Another edit is being made.")
        self._turn_ends = now + _LONGEST_TURN

    async def _end_turn(self) -> None:
        self._turn_ends = 0.0
