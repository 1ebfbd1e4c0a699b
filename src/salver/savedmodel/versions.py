"""Version folders under a base path."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from salver.errors import NotFound
from salver.savedmodel.reader import holds_model, no_model_error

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


def is_base_path(folder: Path) -> bool:
    return any(map(holds_model, versions_in(folder).values()))


def visible_folders(folder: Path) -> list[Path]:
    """Leaves out what tools put there, such as the `.snapshot` and `lost+found` of a volume's root."""
    names = sorted(folders_in(folder))
    return [folder / name for name in names if not name.startswith(".") and name not in ("lost+found", "__pycache__")]


def models_in(folder: Path) -> list[Path]:
    """Its SavedModels and base paths."""
    readable = (path for path in visible_folders(folder) if os.access(path, os.R_OK | os.X_OK))
    return [path for path in readable if holds_model(path) or is_base_path(path)]


def find_model(path: Path, version: int | None = None) -> Path:
    """The folder of a model, given that folder, its `saved_model.pb`, or a base path of versions."""
    try:
        if path.name in ("saved_model.pb", "saved_model.pbtxt") and path.is_file():
            path = path.parent
        if version is None and holds_model(path):
            return path
        versions = versions_in(path)
    except OSError:
        versions = {}
    if version is not None and version not in versions:
        present = ", ".join(map(str, sorted(versions))) or "none"
        raise NotFound(f"{path} has no version {version}. Versions there: {present}.")
    if not versions:
        raise no_model_error(path)
    return versions[max(versions) if version is None else version]
