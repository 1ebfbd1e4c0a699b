"""The workers that serve together, as one of them sees the group. A single process is a group of one."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from salver.errors import SalverError
from salver.lifecycle.model_config import buckets_in
from salver.servables.catalog import State, Status
from salver.telemetry.prometheus import Snapshot
from salver.wire.proto.messages import ModelServerConfig

# What a worker does at its peers' request, by name. Arguments and results must pickle.
Operations: TypeAlias = dict[str, Callable[..., Awaitable[Any]]]


class Peers(Protocol):
    async def ask(self, operation: str, *arguments: Any) -> list[Any]:
        """Each worker's result, this one's included."""

    async def change(self, topic: str, operation: str, *arguments: Any) -> None:
        """Run an operation in every worker, and in any that replaces one later. Changes run one at a time.

        A change states the whole of its topic, such as `config`: only the last one on each topic is replayed.
        It must be quick, and if it raises it must have changed nothing.
        """

    async def metrics(self) -> Snapshot:
        """The series of all workers together, those that have died included."""


class Alone:
    def __init__(self, operations: Operations) -> None:
        self._operations = operations

    async def ask(self, operation: str, *arguments: Any) -> list[Any]:
        return [await self._operations[operation](*arguments)]

    async def change(self, topic: str, operation: str, *arguments: Any) -> None:
        await self._operations[operation](*arguments)

    async def metrics(self) -> Snapshot:
        snapshot: Snapshot = await self._operations["metrics"]()
        return snapshot


async def apply_config(peers: Peers, config: bytes) -> None:
    """The operator's own. The wait for the models is no part of the change, so a slow load holds up no other change."""
    await peers.change("config", "adopt", config, True)
    await peers.change("buckets", "buckets", buckets_in(ModelServerConfig.FromString(config)))
    await peers.ask("loaded", config)


def common_statuses(answers: Sequence[Mapping[int, Status] | SalverError]) -> dict[int, Status]:
    """One status for each version, highest first. A version is AVAILABLE only when it is so in every worker."""
    known = [answer for answer in answers if not isinstance(answer, SalverError)]
    if not known:
        raise next(answer for answer in answers if isinstance(answer, SalverError))
    versions = sorted({version for statuses in known for version in statuses}, reverse=True)
    return {v: _common([statuses[v] for statuses in known if v in statuses], len(answers)) for v in versions}


def _common(statuses: list[Status], workers: int) -> Status:
    if failed := next((status for status in statuses if status.error is not None), None):
        return failed
    states = {status.state for status in statuses}
    if min(states) < State.AVAILABLE:
        return Status(min(states))
    if states == {State.AVAILABLE}:
        return Status(State.AVAILABLE if len(statuses) == workers else State.LOADING)
    return Status(State.END if states == {State.END} else State.UNLOADING)
