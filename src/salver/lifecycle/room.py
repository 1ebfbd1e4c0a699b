"""The memory that loaded versions may take, and making room in it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Protocol

from salver.errors import ResourceExhausted, clip

_CHECK_EVERY = 0.005  # seconds
_IDLE_ONLY_SECONDS, _PATIENCE_SECONDS = 1.0, 30.0


class NoRoom(ResourceExhausted):
    pass


class Tenants(Protocol):
    def is_leaving(self, name: str) -> bool: ...

    def must_stay(self, name: str) -> bool: ...

    def unload_one(self, holds_memory: Callable[[str], bool], even_if_busy: bool) -> bool:
        """False if none can go just now."""


@dataclass(eq=False, slots=True)
class Share:
    name: str
    bytes: int


class Room:
    def __init__(self, limit: int, tenants: Tenants) -> None:
        self._limit, self._tenants, self._shares = limit, tenants, set[Share]()

    async def take(self, name: str, size: int) -> Share:
        """Waits until those that were unloaded for it have ended their calls, and are freed."""
        started, tenants = monotonic(), self._tenants
        while self._limit and (excess := self._held(lambda other: True) + size - self._limit) > 0:
            staying = self._held(
                lambda other: not tenants.is_leaving(other) and (other == name or tenants.must_stay(other))
            )
            if staying + size > self._limit or monotonic() - started > _PATIENCE_SECONDS:
                raise NoRoom(
                    f"{clip(name)} needs {size:,} bytes, and --max_model_bytes allows a worker {self._limit:,}, "
                    f"of which {staying:,} are for its other versions and pinned or stateful models. Raise that flag."
                )
            holders, waited = {share.name for share in self._shares} - {name}, monotonic() - started
            if self._held(tenants.is_leaving) >= excess or not tenants.unload_one(
                holders.__contains__, waited > _IDLE_ONLY_SECONDS
            ):
                await asyncio.sleep(_CHECK_EVERY)
        self._shares.add(share := Share(name, size))
        return share

    def give_back(self, share: Share) -> None:
        self._shares.discard(share)

    def _held(self, by: Callable[[str], bool]) -> int:
        return sum(share.bytes for share in self._shares if by(share.name))
