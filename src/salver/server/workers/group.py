"""The workers that are serving, and what keeps them alike. This is the supervisor's side of `Peers`."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import Any, Protocol

from salver.errors import SalverError, Unavailable
from salver.server.workers.channel import Gone
from salver.serving.prometheus import Gauge, Snapshot, combined

_ANSWER_SECONDS = 5


class Member(Protocol):
    async def call(self, operation: str, *arguments: Any) -> Any: ...
    def kill(self) -> None: ...


class Group:
    def __init__(self) -> None:
        self._members: dict[Member, Snapshot] = {}  # with the series that each last reported
        self._joining: set[Member] = set()
        self._departed: Snapshot = {}
        self._journal: dict[str, tuple[Any, ...]] = {}  # the last change on each topic, oldest topic first
        self._changing = asyncio.Lock()

    async def join(self, worker: Member) -> None:
        """Bring a new worker up to date. That can take long, so changes do not wait for it: they overtake it."""
        self._joining.add(worker)
        try:
            for change in list(self._journal.values()):
                await worker.call(*change)
            async with self._changing:
                if worker not in self._joining:
                    raise Gone("A change overtook it while it loaded.")
                self._members[worker] = {}
        finally:
            self._joining.discard(worker)

    def leave(self, worker: Member) -> None:
        """What it last reported stays in the totals, so that no counter goes backwards."""
        counts = {key: series for key, series in self._members.pop(worker, {}).items() if key[1] != Gauge.kind}
        self._departed = combined([self._departed, counts])

    async def ask(self, operation: str, *arguments: Any) -> list[Any]:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                answers = await _call_each(self._members, operation, *arguments)
        except TimeoutError:
            raise Unavailable("A worker is not answering. Try again.") from None
        return [await answer for answer in answers.values()]

    async def change(self, topic: str, *change: Any) -> None:
        async with self._changing:
            answers = await _call_each(self._members, *change)
            failed = [answer for answer in answers.values() if answer.exception()]
            if failed:
                await self._undo(topic, [worker for worker, answer in answers.items() if not answer.exception()])
                await failed[0]
            if self._journal.get(topic) != change:
                self._journal[topic] = change
                while self._joining:
                    self._joining.pop().kill()

    async def metrics(self) -> Snapshot:
        await asyncio.gather(*map(self._collect, self._members))
        return combined([self._departed, *self._members.values()])

    async def _collect(self, worker: Member) -> None:
        with suppress(Gone, TimeoutError):  # its last report stands
            snapshot = await asyncio.wait_for(worker.call("metrics"), _ANSWER_SECONDS)
            if worker in self._members:
                self._members[worker] = snapshot

    async def _undo(self, topic: str, workers: list[Member]) -> None:
        """These took a change that another refused. One that cannot go back is replaced."""
        for worker in workers:
            try:
                await worker.call(*self._journal[topic])
            except (KeyError, SalverError):
                worker.kill()


async def _call_each(workers: Collection[Member], *call: Any) -> dict[Member, asyncio.Task[Any]]:
    """The finished calls of those that are still alive."""
    answers = {worker: asyncio.create_task(worker.call(*call)) for worker in workers}
    await asyncio.gather(*answers.values(), return_exceptions=True)
    alive = {worker: answer for worker, answer in answers.items() if not isinstance(answer.exception(), Gone)}
    if not alive:
        raise Unavailable("No worker is running. The lines of the log above say why.")
    return alive
