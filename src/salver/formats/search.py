"""Finding the models under a path."""

import os
from contextlib import suppress
from pathlib import Path

from salver.errors import FailedPrecondition, NotFound, SalverError
from salver.formats.savedmodel.format import SavedModelFormat
from salver.formats.table import FORMATS, holds_model, no_model_error
from salver.savedmodel.reader import GRAPH_FILES
from salver.savedmodel.versions import folders_in, versions_in


def is_base_path(folder: Path) -> bool:
    return any(map(holds_model, versions_in(folder).values()))


def visible_folders(folder: Path) -> list[Path]:
    """Leaves out what tools put there, such as the `.snapshot` and `lost+found` of a volume's root."""
    names = sorted(folders_in(folder))
    return [folder / name for name in names if not name.startswith(".") and name not in ("lost+found", "__pycache__")]


def models_in(folder: Path) -> list[Path]:
    """Its models and base paths."""
    readable = (path for path in visible_folders(folder) if os.access(path, os.R_OK | os.X_OK))
    return [path for path in readable if holds_model(path) or is_base_path(path)]


def find_model(path: Path, version: int | None = None) -> Path:
    """The folder of a model, given that folder, its `saved_model.pb`, or a base path of versions."""
    try:
        if path.name in GRAPH_FILES and path.is_file():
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


def find_saved_model(path: Path, version: int | None = None) -> Path:
    """The same, for a command that reads a SavedModel's graph itself."""
    folder = find_model(path, version)
    with suppress(OSError):  # reading it will say why
        if not SavedModelFormat().recognizes(folder):
            raise _other_format_error(folder)
    return folder


def _other_format_error(folder: Path) -> SalverError:
    for each in FORMATS:
        if not each.hint and each.recognizes(folder):
            return FailedPrecondition(
                f"{folder} is in the {each.name} format, and this command reads only SavedModels. "
                "`salver show`, `run`, `score` and `serve` take it as it is."
            )
    return no_model_error(folder)
