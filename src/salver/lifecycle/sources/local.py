"""Where versions come from. Every method here may block, and raises SalverError or OSError."""

import os
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias

from salver.errors import FailedPrecondition, InvalidArgument, clip
from salver.formats.table import MODEL_FILES, MODEL_FOLDERS, holds_model, no_model_error
from salver.savedmodel.versions import URI_SCHEME, folders_in, misnamed, version_names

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


def resolved_base_path(base_path: str) -> str:
    scheme = URI_SCHEME.match(base_path)
    if scheme is None or scheme[1] == "file":
        return _absolute(base_path.removeprefix("file://"))
    if scheme[1] not in ("s3", "gs"):
        raise InvalidArgument(f"Cannot read {clip(scheme[0])} base paths. Use a local folder, s3:// or gs://.")
    if find_spec("obstore") is None:
        raise FailedPrecondition(f"{scheme[0]} base paths need the cloud extra: pip install 'salver[cloud]'.")
    return base_path.rstrip("/")


def _absolute(path: str) -> str:
    try:
        return str(Path(path).absolute())
    except OSError:
        raise FailedPrecondition(f"The server's working folder has gone. Give {clip(path, 300)} in full.") from None


def bucket_of(uri: str) -> str:
    """With its scheme."""
    return "/".join(uri.split("/")[:3])


class LocalSource:
    def __init__(self, base_path: str) -> None:
        self._path = Path(base_path)

    def scan(self) -> Scan:
        return scan_of(str(self._path), folders_in(self._path), holds_model(self._path))

    def found_instead(self) -> str:
        return str(no_model_error(self._path))

    def files(self, address: str) -> VersionFiles:
        return _LocalFiles(Path(address))


class _LocalFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def stamps(self) -> Stamps:
        stamps = {}
        for path in self._paths():
            with suppress(OSError):  # absent or unreadable, which the load will report
                stat = path.stat()
                stamps[str(path.relative_to(self._folder))] = (
                    stat.st_size,
                    stat.st_mtime_ns,
                    stat.st_mode,
                    stat.st_uid,
                )
        return stamps

    def _paths(self) -> Iterator[Path]:
        yield from (self._folder / name for name in MODEL_FILES)
        for folder in MODEL_FOLDERS:
            for parent, _, names in os.walk(self._folder / folder):
                yield from (Path(parent, name) for name in names)

    def fetch(self, stamps: Stamps) -> Path:
        return self._folder

    def discard(self) -> None:
        """They are served where they lie."""
