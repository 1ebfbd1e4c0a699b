"""Where a check on new versions plugs into the service."""

from collections.abc import Collection
from typing import NamedTuple, Protocol

from salver.errors import FailedPrecondition
from salver.serving.servable import Exchange, Servable


class HeldBack(FailedPrecondition):
    """The version loads, but must not take traffic."""


class Candidate(NamedTuple):
    name: str
    version: int
    fingerprint: str  # changes with its address or any of its files
    supersedes: bool  # it is higher than every version that serves, and one does


class Gate(Protocol):
    def observe(self, servable: Servable, exchange: Exchange) -> None: ...

    def keep_only(self, names: Collection[str]) -> None:
        """These models are all that the config has."""

    async def recall(self, candidate: Candidate) -> None:
        """Before the load. Raises HeldBack for files that have been held back before."""

    async def judge(self, candidate: Candidate, new: Servable) -> None:
        """After the load, while no request can reach it. May raise HeldBack."""
