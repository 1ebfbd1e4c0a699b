"""Which versions to serve, and when an old one may go. Pure functions of version numbers."""

from collections.abc import Collection, Set
from dataclasses import dataclass
from typing import Self

from salver.wire.messages import Message


@dataclass(frozen=True, slots=True)
class Policy:
    latest: int | None = 1  # how many of the highest; None for no limit
    specific: frozenset[int] | None = None  # None for any

    @classmethod
    def from_proto(cls, policy: Message) -> Self:
        match policy.WhichOneof("policy_choice"):
            case "all":
                return cls(None)
            case "specific":
                return cls(None, frozenset(policy.specific.versions))
        return cls(policy.latest.num_versions or 1)

    def wanted(self, present: Collection[int]) -> set[int]:
        allowed = (version for version in present if self.specific is None or version in self.specific)
        return set(sorted(allowed, reverse=True)[: self.latest])

    def absent(self, present: Collection[int]) -> list[int]:
        """The versions that it names and cannot have."""
        return sorted(version for version in self.specific or () if version not in present)


def to_unload(wanted: Set[int], serving: Set[int]) -> list[int]:
    """The unwanted versions, lowest first. The last one stays until a wanted one serves in its place."""
    unwanted = sorted(serving - wanted)
    return unwanted if serving & wanted or not wanted else unwanted[:-1]
