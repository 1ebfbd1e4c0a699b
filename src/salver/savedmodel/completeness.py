"""Which of its files a SavedModel lacks."""

import re
from pathlib import Path

from google.protobuf.message import DecodeError

from salver.errors import DataLoss, NotFound
from salver.savedmodel.reader import refuse_lfs_pointer
from salver.savedmodel.signatures import flat_signatures
from salver.wire.proto.messages import AssetFileDef, MetaGraphDef

_RESTORED_OPS = ("Variable", "VarHandleOp", "MutableHashTable", "MutableDenseHashTable")
_SHARD = re.compile(r"variables\.data-\d{5}-of-(\d{5})")


def missing_variables(folder: Path, meta_graph: MetaGraphDef) -> list[str]:
    """Paths inside `folder`. A frozen model needs no variables, so it lacks none."""
    variables = folder / "variables"
    names = {entry.name for entry in variables.iterdir()} if variables.is_dir() else set()
    if "variables.index" not in names and not _restores_variables(meta_graph):
        return []
    # A model with nothing to restore has an index and no shards. Beside stale shards, any one whole set will do.
    counts = {int(match[1]) for match in map(_SHARD.fullmatch, names) if match}
    shard_sets = [{f"variables.data-{shard:05}-of-{count:05}" for shard in range(count)} for count in counts]
    if not shard_sets and _restores_variables(meta_graph):
        shard_sets = [{"variables.data-*"}]
    absent = min((shards - names for shards in shard_sets), key=len, default=set()) | ({"variables.index"} - names)
    return [f"variables/{name}" for name in sorted(absent)]


def missing_assets(folder: Path, meta_graph: MetaGraphDef) -> list[str]:
    """Paths inside `folder`. A missing asset fails a load only if the init op reads it."""
    assets = list(meta_graph.asset_file_def)
    if not assets and "saved_model_assets" in meta_graph.collection_def:
        packed = meta_graph.collection_def["saved_model_assets"].any_list.value
        try:
            assets = [AssetFileDef.FromString(asset.value) for asset in packed]
        except DecodeError:
            raise DataLoss(f"The graph in {folder} has a damaged list of assets. Copy it again.") from None
    paths = {f"assets/{asset.filename}" for asset in assets}
    return sorted(path for path in paths if not (folder / path).exists())


def require_variables(folder: Path, meta_graph: MetaGraphDef) -> None:
    """TensorFlow would load a model without its variables, and then fail every request."""
    if missing := missing_variables(folder, meta_graph):
        raise NotFound(
            f"{folder} is missing {' and '.join(missing)}, which hold the model's variables. "
            "Copy the whole SavedModel folder."
        )
    for path in (folder / "variables").glob("variables.*"):
        if path.is_file():
            refuse_lfs_pointer(path)


def _restores_variables(meta_graph: MetaGraphDef) -> bool:
    """Whether an output reads a variable. Freezing can leave unused ones, and their saver, in the graph."""
    if not meta_graph.saver_def.restore_op_name:
        return False
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    signatures = flat_signatures(meta_graph.signature_def).values()
    pending = [spec.name for signature in signatures for spec in signature.outputs.values()]
    while pending:
        node = nodes.pop(pending.pop().lstrip("^").partition(":")[0], None)
        if node is not None:
            if node.op.startswith(_RESTORED_OPS):
                return True
            pending += node.input
    return False
