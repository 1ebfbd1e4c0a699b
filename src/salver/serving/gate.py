"""Where a check on new versions plugs into the service."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol, TypeAlias

from salver.errors import FailedPrecondition
from salver.serving.servable import Exchange, Servable


class HeldBack(FailedPrecondition):
    """The version loads, but must not take traffic."""


class Candidate(NamedTuple):
    name: str
    version: int
    fingerprint: str  # changes with its address or any of its files
    supersedes: bool  # it is higher than every version that serves, and one does


Judge: TypeAlias = Callable[[Servable], Awaitable[None]]


class Gate(Protocol):
    def observe(self, servable: Servable, exchange: Exchange) -> None: ...

    def keep_only(self, names: Collection[str]) -> None:
        """These models are all that the config has."""

    def trial(self, candidate: Candidate) -> AbstractAsyncContextManager[Judge]:
        """Around one attempt to load. Entering it may raise HeldBack, and so may the judge of what was loaded."""
