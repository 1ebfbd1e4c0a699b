"""The workers that are serving, and what keeps them alike. This is the supervisor's side of `Peers`."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import Any, Protocol

from salver.errors import SalverError, Unavailable
from salver.server.workers.channel import Gone
from salver.telemetry.prometheus import Gauge, Snapshot, combined

_ANSWER_SECONDS = 5


class Member(Protocol):
    async def call(self, operation: str, *arguments: Any) -> Any: ...
    def kill(self) -> None: ...


class Group:
    def __init__(self) -> None:
        self._members: dict[Member, Snapshot] = {}  # with the series that each last reported
        self._followers: set[Member] = set()
        self._departed: Snapshot = {}
        self._journal: dict[str, tuple[Any, ...]] = {}  # the last change on each topic, oldest first
        self._changing = asyncio.Lock()

    async def follow(self, worker: Member) -> None:
        """Give a new worker every change, past and future. It has no say in answers until it is admitted."""
        async with self._changing:
            for topic in sorted(self._journal, key="config".__eq__):  # nothing may load before the holds are known
                await worker.call(*self._journal[topic])
            self._followers.add(worker)

    def last_change(self, topic: str) -> tuple[Any, ...]:
        """The operation, and then its arguments."""
        return self._journal[topic]

    def admit(self, worker: Member) -> None:
        self._followers.discard(worker)
        self._members[worker] = {}

    def leave(self, worker: Member) -> None:
        """What it last reported stays in the totals, so that no counter goes backwards."""
        self._followers.discard(worker)
        counts = {key: series for key, series in self._members.pop(worker, {}).items() if key[1] != Gauge.kind}
        self._departed = combined([self._departed, counts])

    async def ask(self, operation: str, *arguments: Any) -> list[Any]:
        return [await answer for answer in (await _call_each(self._members, operation, *arguments)).values()]

    async def change(self, topic: str, operation: str, *arguments: Any) -> None:
        async with self._changing:
            deciding = list(self._members or self._followers)  # every member may have died
            followers = list(self._followers.difference(deciding))  # one may be admitted while the members answer
            answers = await _call_each(deciding, operation, *arguments)
            if failed := [answer for answer in answers.values() if answer.exception()]:
                willing = [worker for worker, answer in answers.items() if not answer.exception()]
                await _impose(self._journal.get(topic), willing)
                await failed[0]
            self._journal.pop(topic, None)
            self._journal[topic] = (operation, *arguments)
            await _impose(self._journal[topic], followers)

    async def metrics(self) -> Snapshot:
        await asyncio.gather(*map(self._collect, self._members))
        return combined([self._departed, *self._members.values()])

    async def _collect(self, worker: Member) -> None:
        with suppress(Gone, TimeoutError):  # its last report stands
            snapshot = await asyncio.wait_for(worker.call("metrics"), _ANSWER_SECONDS)
            if worker in self._members:
                self._members[worker] = snapshot


async def _impose(change: tuple[Any, ...] | None, workers: list[Member]) -> None:
    """A worker that cannot be brought into line is killed, and so replaced."""
    for worker in workers:
        with suppress(SalverError):
            if change is not None:
                await worker.call(*change)
                continue
        worker.kill()


async def _call_each(workers: Collection[Member], *call: Any) -> dict[Member, asyncio.Task[Any]]:
    """The finished calls of those that are still alive."""
    answers = {worker: asyncio.create_task(worker.call(*call)) for worker in workers}
    await asyncio.gather(*answers.values(), return_exceptions=True)
    alive = {worker: answer for worker, answer in answers.items() if not isinstance(answer.exception(), Gone)}
    if not alive:
        raise Unavailable("No worker is running. The lines of the log above say why.")
    return alive
