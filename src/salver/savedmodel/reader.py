"""Reading `saved_model.pb`, and saying in a line why it cannot be read."""

from collections.abc import Collection, Iterator
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from salver.errors import DataLoss, NotFound, PermissionDenied, SalverError, listing
from salver.wire.proto.messages import GraphDef, MetaGraphDef, NodeDef, SavedModel
from salver.wire.text import as_text

SERVE_TAGS = ("serve",)
VERSION_RULE = "The name of a version's folder is a whole number, such as 1."
GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")
_LFS_POINTER = b"version https://git-lfs"


def read_saved_model(folder: Path) -> SavedModel:
    binary, text = (folder / name for name in GRAPH_FILES)
    try:
        path = text if text.is_file() and not binary.is_file() else binary
        refuse_lfs_pointer(path)
        content = path.read_bytes()
        if path is binary:
            saved_model = SavedModel.FromString(content)
        else:
            saved_model = text_format.Parse(as_text(content, "strict"), SavedModel(), allow_unknown_field=True)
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


def read_meta_graph(folder: Path, tags: Collection[str] = SERVE_TAGS) -> MetaGraphDef:
    saved_model = read_saved_model(folder)
    for meta_graph in saved_model.meta_graphs:
        if set(meta_graph.meta_info_def.tags) == set(tags):
            return meta_graph
    present = listing(("{" + ",".join(graph.meta_info_def.tags) + "}" for graph in saved_model.meta_graphs), " and ")
    raise NotFound(
        f"Could not find meta graph def matching supplied tags: {{{listing(tags, ',')}}}. "
        f"The model has {present}; name one of those with --saved_model_tags."
    )


def graph_nodes(graph_def: GraphDef) -> Iterator[NodeDef]:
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
