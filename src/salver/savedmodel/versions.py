"""Version folders under a base path."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from salver.errors import NotFound
from salver.savedmodel.reader import holds_model, no_model_error

_INTEGER = re.compile(r"\s*[-+]?[0-9]+\s*", re.ASCII)


def version_names(names: Iterable[str]) -> dict[int, str]:
    """The names that are versions, by number. Of two names for one number, the last in string order wins."""
    numbered = {int(name): name for name in sorted(names) if _INTEGER.fullmatch(name)}
    return {number: name for number, name in numbered.items() if -(2**63) <= number < 2**63}


def versions_in(base_path: Path) -> dict[int, Path]:
    """Raises OSError if the base path cannot be listed."""
    folders = (entry.name for entry in base_path.iterdir() if entry.is_dir())
    return {number: base_path / name for number, name in version_names(folders).items()}


def is_base_path(folder: Path) -> bool:
    return any(map(holds_model, versions_in(folder).values()))


def models_in(folder: Path) -> list[Path]:
    """Its SavedModels and base paths. A volume's root also has `.snapshot` and an unreadable `lost+found`."""
    visible = (path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith("."))
    readable = (path for path in visible if os.access(path, os.R_OK | os.X_OK))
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
