"""Version folders under a base path."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

URI_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_INTEGER = re.compile(r"\s*[-+]?[0-9]+\s*", re.ASCII)
_LIKE_A_VERSION = re.compile(r"(v|ver|version)?[ _-]?[0-9]+([._-][0-9]+)*", re.IGNORECASE)


def is_uri(path: str) -> bool:
    return URI_SCHEME.match(path) is not None


def version_names(names: Iterable[str]) -> dict[int, str]:
    """The names that are versions, by number. Of two names for one number, the last in string order wins."""
    numbered = {int(name): name for name in sorted(names) if _INTEGER.fullmatch(name)}
    return {number: name for number, name in numbered.items() if -(2**63) <= number < 2**63}


def misnamed(names: Collection[str]) -> list[str]:
    """Those that were meant as versions, such as `v2` and `0.1`. Other names may be copies in progress."""
    return [name for name in names if _LIKE_A_VERSION.fullmatch(name) and not version_names([name])]


def folders_in(path: Path) -> list[str]:
    """Raises OSError if it cannot be listed."""
    return [entry.name for entry in path.iterdir() if entry.is_dir()]


def versions_in(base_path: Path) -> dict[int, Path]:
    return {number: base_path / name for number, name in version_names(folders_in(base_path)).items()}
