"""Which versions to serve, and when an old one may go. Pure functions of version numbers."""

from collections.abc import Collection, Set
from dataclasses import dataclass
from typing import Self

from salver.wire.proto.messages import FileSystemStoragePathSourceConfig


@dataclass(frozen=True, slots=True)
class Policy:
    latest: int | None = 1  # how many of the highest; None for no limit
    specific: frozenset[int] | None = None  # None for any

    @classmethod
    def from_proto(cls, policy: FileSystemStoragePathSourceConfig.ServableVersionPolicy) -> Self:
        match policy.WhichOneof("policy_choice"):
            case "all":
                return cls(None)
            case "specific":
                return cls(None, frozenset(policy.specific.versions))
        return cls(policy.latest.num_versions or 1)

    def wanted(self, present: Collection[int], uncounted: Collection[int] = ()) -> set[int]:
        """A version in `uncounted` is wanted as any other is, but takes no place from a lower one."""
        allowed = sorted((v for v in present if self.specific is None or v in self.specific), reverse=True)
        counted = [version for version in allowed if version not in uncounted]
        if self.latest is None or len(counted) < self.latest:
            return set(allowed)
        return {version for version in allowed if version >= counted[self.latest - 1]}

    def absent(self, present: Collection[int]) -> list[int]:
        """The versions that it names and cannot have."""
        return sorted(version for version in self.specific or () if version not in present)


def to_unload(wanted: Set[int], serving: Set[int]) -> list[int]:
    """The unwanted versions, lowest first. The last one stays until a wanted one serves in its place.

    If none is wanted, all stay: that is a mistake on disk or in the policy. To unload a model, remove it.
    """
    unwanted = sorted(serving - wanted) if wanted else []
    return unwanted if serving & wanted else unwanted[:-1]
