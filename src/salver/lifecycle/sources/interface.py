"""What a source of versions offers. Every method may block, and raises SalverError or OSError."""

from collections.abc import Collection, Hashable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias

from salver.savedmodel.versions import misnamed, version_names

# For each file of a version, by its path inside it, a value that changes when the file does.
Stamps: TypeAlias = Mapping[str, Hashable]


class Scan(NamedTuple):
    versions: dict[int, str]  # their addresses
    misnamed: list[str]


def scan_of(base_path: str, folders: Collection[str], holds_model: bool) -> Scan:
    """A base path that holds a model itself, and no versions, is version 1."""
    versions = {number: f"{base_path.rstrip('/')}/{name}" for number, name in version_names(folders).items()}
    return Scan(versions or ({1: base_path} if holds_model else {}), misnamed(folders))


class VersionFiles(Protocol):
    def stamps(self) -> Stamps: ...

    def fetch(self, stamps: Stamps) -> Path:
        """A local folder that holds these files."""

    def discard(self) -> None:
        """Remove whatever `fetch` made."""


class Source(Protocol):
    def scan(self) -> Scan:
        """Raises if the base path is missing; one with no versions gives none."""

    def found_instead(self) -> str:
        """What a base path with no versions holds."""

    def files(self, address: str) -> VersionFiles:
        """Does not block."""


def bucket_of(uri: str) -> str:
    """With its scheme."""
    return "/".join(uri.split("/")[:3])
