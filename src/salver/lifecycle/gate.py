"""Where a check on new versions plugs into the service."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, Protocol

from salver.lifecycle.sources.interface import Stamps
from salver.servables.servable import Exchange, Servable


class Candidate(NamedTuple):
    name: str
    version: int
    address: str  # where the operator put it
    folder: Path  # local
    stamps: Stamps
    supersedes: bool  # a version serves, and none that does is higher


class Gate(Protocol):
    def observe(self, servable: Servable, exchange: Exchange) -> None: ...

    def keep_only(self, names: Collection[str]) -> None:
        """These models are all that the config has."""

    async def recall(self, candidate: Candidate) -> str:
        """Before the load. Gives the fingerprint of its content, or raises HeldBack if that has been held back."""

    async def judge(self, candidate: Candidate, fingerprint: str, new: Servable) -> None:
        """After the load, while no request can reach it. May raise HeldBack."""
