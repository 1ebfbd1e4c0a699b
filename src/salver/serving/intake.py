"""The queue of large requests that wait to be decoded.

They are decoded on asyncio's default threads, whose own queue has no limit, and each then takes several times the
memory of its body. So only a few are let in at once, each until it reaches its model's queue.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from time import monotonic
from typing import TypeVar

from salver.errors import DeadlineExceeded
from salver.serving.admission import Backlog, Claim, Pace, QueueLimits
from salver.serving.jobs import patience_of
from salver.serving.settings import ServingSettings
from salver.serving.timeline import current_party

_Reply = TypeVar("_Reply")
_FEWEST_TURNS = 4  # so that one or two huge requests do not hold up all the others


class Intake:
    def __init__(self, settings: ServingSettings) -> None:
        turns = max(_FEWEST_TURNS, settings.engines.threads)
        self._turns, self._backlog = asyncio.Semaphore(turns), Backlog(QueueLimits.of(settings), turns, "to be decoded")
        self._paces: defaultdict[Hashable, Pace] = defaultdict(Pace)

    def in_turn(
        self, answer: Callable[[], Awaitable[_Reply]], kind: Hashable, size: int, deadline: float | None
    ) -> Awaitable[_Reply]:
        """Requests of one `kind`, of which there are few, decode at about the same speed for each of their bytes."""
        return asyncio.create_task(self._answer(answer, Claim(self._paces[kind], size, max(1, size)), deadline))

    async def _answer(self, answer: Callable[[], Awaitable[_Reply]], claim: Claim, deadline: float | None) -> _Reply:
        await self._wait_for_turn(claim, deadline)
        started, holding = monotonic(), True

        def decoded() -> None:
            nonlocal holding
            if holding:
                holding = False
                self._turns.release()
                self._backlog.measured(claim.pace, (monotonic() - started) / claim.units)

        current_party.set(replace(current_party.get(), on_queued=decoded))
        try:
            return await answer()
        finally:
            if holding:
                holding = False
                self._turns.release()

    async def _wait_for_turn(self, claim: Claim, deadline: float | None) -> None:
        patience = patience_of(deadline, monotonic())
        self._backlog.admit(claim, patience, vacancy=not self._turns.locked())
        self._backlog.add(claim)
        try:
            async with asyncio.timeout(None if deadline is None else patience):
                await self._turns.acquire()
        except TimeoutError:
            raise DeadlineExceeded("Timed out waiting to be decoded. Allow more time, or send less at once.") from None
        finally:
            self._backlog.remove(claim)
