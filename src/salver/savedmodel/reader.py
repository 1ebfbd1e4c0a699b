"""Reading `saved_model.pb`, and saying in a line why it cannot be read."""

from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from salver.errors import DataLoss, NotFound, PermissionDenied, SalverError, Unimplemented, listing
from salver.wire.proto.messages import Message, SavedModel
from salver.wire.text import as_text

SERVE_TAGS = ("serve",)
VERSION_RULE = "The name of a version's folder is a whole number, such as 1."
_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt", "model.tflite")
_LFS_POINTER = b"version https://git-lfs"
_EXPORTABLE = (".h5", ".hdf5", ".keras", ".meta", ".pb")


def holds_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _MODEL_FILES)


def read_saved_model(folder: Path) -> Message:
    binary, text = folder / "saved_model.pb", folder / "saved_model.pbtxt"
    try:
        path = binary if binary.is_file() else text
        if not path.is_file():
            raise no_model_error(folder)
        refuse_lfs_pointer(path)
        if path is binary:
            saved_model = SavedModel.FromString(path.read_bytes())
        else:
            saved_model = text_format.Parse(
                as_text(path.read_bytes(), "strict"), SavedModel(), allow_unknown_field=True
            )
    except OSError as error:
        raise unreadable(error) from None
    except (DecodeError, text_format.ParseError, UnicodeDecodeError):
        saved_model = SavedModel()
    if not saved_model.meta_graphs:
        raise DataLoss(
            f"{path} is not a whole SavedModel: it is cut short, damaged or of another kind. Copy it again; "
            "or, if it is a frozen graph, convert it with `salver export`."
        )
    return saved_model


def pick_meta_graph(saved_model: Message, tags: Collection[str] = SERVE_TAGS) -> Message:
    """The MetaGraphDef whose tags equal `tags`."""
    for meta_graph in saved_model.meta_graphs:
        if set(meta_graph.meta_info_def.tags) == set(tags):
            return meta_graph
    present = listing(("{" + ",".join(graph.meta_info_def.tags) + "}" for graph in saved_model.meta_graphs), " and ")
    raise NotFound(
        f"Could not find meta graph def matching supplied tags: {{{listing(tags, ',')}}}. "
        f"The model has {present}; name one of those with --saved_model_tags."
    )


def graph_nodes(graph_def: Message) -> Iterator[Message]:
    """Every NodeDef, those inside functions included."""
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise DataLoss(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.")


def unreadable(error: OSError) -> SalverError:
    kind = PermissionDenied if isinstance(error, PermissionError) else NotFound
    return kind(f"Cannot read {error.filename}: {error.strerror}.")


def no_model_error(path: Path) -> SalverError:
    """Why `path` is not a SavedModel: what is there instead, and what to do about it."""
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
    if any(entry.name == "model.tflite" for entry in entries):
        return f"{found} To serve model.tflite, pass --prefer_tflite_model."
    if source := next((entry for entry in entries if entry.suffix in _EXPORTABLE), None):
        return f"{found} Convert {source.name} with `salver export`."
    return found
