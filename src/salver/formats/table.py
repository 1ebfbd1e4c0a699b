"""The formats, and which of them a folder has."""

from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from salver.errors import NotFound, SalverError, Unimplemented, listing
from salver.formats.foreign import way_in
from salver.formats.format import Format, OpenFormat
from salver.formats.onnx.format import OnnxFormat
from salver.formats.python.format import PythonFormat
from salver.formats.savedmodel.arrival import refuse_awaited_graph
from salver.formats.savedmodel.format import SavedModelFormat
from salver.formats.text.format import TextFormat
from salver.formats.tflite.format import TfliteFormat
from salver.savedmodel.reader import VERSION_RULE, unreadable

if TYPE_CHECKING:
    from salver.engines.settings import EngineSettings

FORMATS: list[Format] = [  # the first that serves a folder gets it
    TfliteFormat(),
    SavedModelFormat(),
    PythonFormat(),
    TextFormat(),
    OnnxFormat(),
]
GRAPHS = tuple(name for each in FORMATS for name in each.graphs)
_FIXED_GRAPHS = tuple(name for each in FORMATS if not isinstance(each, OpenFormat) for name in each.graphs)
_FOLDERS = tuple(name for each in FORMATS for name in (*each.weights, *each.assets))
# How the paths begin of the files that decide a version's answers.
_CONTENT = (*_FIXED_GRAPHS, *(f"{name}/" for name in _FOLDERS))
# What a load can read. Anything else in a version's folder is neither watched nor fetched.
MODEL_FILES, MODEL_FOLDERS = (
    (*_FIXED_GRAPHS, "fingerprint.pb", "keras_metadata.pb", "batching_params.pbtxt"),
    (*(name for name in _FOLDERS if "/" not in name), "assets.extra"),
)
_EXPORTABLE = (".h5", ".hdf5", ".keras", ".meta", ".pb", ".onnx")


def holds_model(folder: Path) -> bool:
    return any(each.recognizes(folder) for each in FORMATS)


def is_open(names: Collection[str]) -> bool:
    """Whether a version with these files at its top may read any other file in it."""
    served = (each for each in FORMATS if not each.hint and any(name in names for name in each.graphs))
    return isinstance(next(served, None), OpenFormat)


def model_files(names: Collection[str]) -> list[str]:
    """Of the paths in a version, those that a load can read."""
    if is_open(names):
        return [name for name in names if not any(map(is_litter, name.split("/")))]
    folders = tuple(f"{folder}/" for folder in MODEL_FOLDERS)
    return [name for name in names if name in MODEL_FILES or name.startswith(folders)]


def deciding_files(names: Collection[str]) -> list[str]:
    """Of those, the ones that decide its answers."""
    if is_open(names):
        return [name for name in names if not name.startswith("assets.extra/")]
    return [name for name in names if name.startswith(_CONTENT)]


def is_litter(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def format_of(folder: Path, settings: "EngineSettings") -> Format:
    try:
        for each in FORMATS:
            if each.serves(folder, settings):
                return each
    except OSError as error:
        raise unreadable(error) from None
    raise no_model_error(folder)


def require_whole(folder: Path, settings: "EngineSettings") -> None:
    """Raises Incomplete for a copy in progress, and another error for a fault that waiting cannot cure."""
    if not any(each.serves(folder, settings) for each in FORMATS):
        refuse_awaited_graph(folder)
    format_of(folder, settings).require_whole(folder, settings)


def no_model_error(path: Path) -> SalverError:
    """Why `path` is not a model: what is there instead, and what to do about it."""
    try:
        if (path / "export.meta").exists():
            return Unimplemented(f"Session Bundle is deprecated and removed: export {path} again as a SavedModel.")
        found = _found_instead(path)
    except OSError as error:
        return unreadable(error)
    return NotFound(f"{path} does not appear to contain a SavedModel bundle (no saved_model.pb): {found}")


def _found_instead(path: Path) -> str:
    if not path.exists():
        return "there is no such path."
    entries = list(islice(path.iterdir(), 200)) if path.is_dir() else [path]
    if not entries:
        return "the folder is empty."
    found = f"found {listing((entry.name for entry in entries), limit=6)}."
    if nested := next((entry for entry in entries if entry.is_dir() and holds_model(entry)), None):
        if path.name.isdigit():  # so `path` is a version's folder, and no base path
            return f"{found} There is a model one level down, in {nested}."
        return f"{found} {VERSION_RULE} Rename {nested}, or give that path itself."
    for each in FORMATS:
        if each.hint and any(entry.name in each.graphs for entry in entries):
            return f"{found} {each.hint}"
    if (path / "config.json").is_file():
        return f"{found} If it is a Hugging Face folder, convert it with `salver export`."
    if source := next((entry for entry in entries if entry.suffix in _EXPORTABLE), None):
        return f"{found} Convert {source.name} with `salver export`."
    return " ".join([found, *islice(filter(None, map(way_in, entries)), 1)])
