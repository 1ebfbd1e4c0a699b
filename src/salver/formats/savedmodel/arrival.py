"""Whether a SavedModel has arrived whole. A copy in progress is told apart from faults that waiting cannot cure."""

from collections.abc import Collection
from pathlib import Path

from salver.errors import DataLoss, listing
from salver.formats.format import Incomplete
from salver.savedmodel.checkpoint import is_whole_index, shard_sizes
from salver.savedmodel.completeness import missing_assets, missing_variables
from salver.savedmodel.lowered import missing_lowered_files
from salver.savedmodel.reader import GRAPH_FILES, read_meta_graph, refuse_lfs_pointer
from salver.wire.proto.fields import read_varint

# How the names begin that a copy can deliver before the graph. Copying tools hide their temporary files with a dot.
_EARLY_NAMES = ("variables", "assets", "fingerprint", "keras_metadata", "saved_model", "batching_params", "debug", ".")
_GRAPH_HEAD = b"\x08\x01\x12"  # schema version 1, then the tag of the first MetaGraphDef


def refuse_awaited_graph(folder: Path) -> None:
    """Raises Incomplete for a folder that is empty, or has only what a copy can deliver before the graph."""
    names = {entry.name for entry in folder.iterdir()}
    if names.isdisjoint(GRAPH_FILES) and (not names or any(name.startswith(_EARLY_NAMES) for name in names)):
        raise Incomplete(
            f"{folder} does not appear to contain a SavedModel bundle: it is missing saved_model.pb. "
            "Copy the whole SavedModel folder."
        )


def require_whole(folder: Path, tags: Collection[str]) -> None:
    try:
        meta_graph = read_meta_graph(folder, tags)
    except DataLoss:
        if _is_cut_short(folder / "saved_model.pb"):
            raise _cut_short(folder, ["saved_model.pb"]) from None
        raise
    if (
        missing := missing_variables(folder, meta_graph)
        + missing_assets(folder, meta_graph)
        + missing_lowered_files(folder)
    ):
        raise Incomplete(f"{folder} is missing {listing(missing, limit=5)}. Copy the whole SavedModel folder.")
    if short := _short_variables(folder / "variables"):
        raise _cut_short(folder, [f"variables/{name}" for name in short])


def _is_cut_short(graph: Path) -> bool:
    """Whether a file that does not parse begins as a SavedModel does, and ends before the length that it states."""
    if not graph.is_file():
        return False
    with graph.open("rb") as file:
        head = file.read(16)
    if not _GRAPH_HEAD.startswith(head[: len(_GRAPH_HEAD)]):
        return False
    try:
        length, start = read_varint(head, len(_GRAPH_HEAD))
    except IndexError:
        return True
    return graph.stat().st_size < start + length


def _short_variables(variables: Path) -> list[str]:
    index_file = variables / "variables.index"
    if not index_file.is_file():
        return []
    refuse_lfs_pointer(index_file)
    index = index_file.read_bytes()
    if not is_whole_index(index):
        return [index_file.name]
    shards = ((variables / name, size) for name, size in shard_sizes(index).items())
    short = [path for path, size in shards if path.is_file() and path.stat().st_size < size]
    for path in short:
        refuse_lfs_pointer(path)
    return [path.name for path in short]


def _cut_short(folder: Path, names: list[str]) -> Incomplete:
    return Incomplete(f"{folder} has only the start of {listing(names, limit=5)}. Copy the whole SavedModel folder.")
