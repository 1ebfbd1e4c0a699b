"""The text of TensorFlow's `saved_model_cli show`, to the letter, for the scripts that parse it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from salver.errors import NotFound, clip, listing
from salver.savedmodel.reader import read_saved_model
from salver.savedmodel.specs import shape_of
from salver.wire.proto.messages import GraphDef, MetaGraphDef
from salver.wire.proto.pool import POOL

_DTYPE_NAMES = {value.number: value.name for value in POOL.FindEnumTypeByName("tensorflow.DataType").values}
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def lines(
    folder: Path, *, show_all: bool, tags: list[str] | None, signature: str | None, list_ops: bool
) -> Iterator[str]:
    meta_graphs = read_saved_model(folder).meta_graphs
    if show_all:
        for meta_graph in sorted(meta_graphs, key=_tags):
            yield from _everything(meta_graph)
    elif tags is None:
        if list_ops:
            yield "--list_ops must be paired with a tag-set or with --all."
        yield "The given SavedModel contains the following tag-sets:"
        yield from (repr(", ".join(sorted(tag_set))) for tag_set in sorted(map(_tags, meta_graphs)))
    else:
        meta_graph = _tagged(meta_graphs, tags)
        if list_ops:
            yield _ops_line(meta_graph)
        yield from _keys(meta_graph) if signature is None else _signature(meta_graph, signature)


def _tags(meta_graph: MetaGraphDef) -> list[str]:
    return list(meta_graph.meta_info_def.tags)


def _tagged(meta_graphs: Sequence[MetaGraphDef], tags: list[str]) -> MetaGraphDef:
    for meta_graph in meta_graphs:
        if set(_tags(meta_graph)) == set(tags):
            return meta_graph
    present = listing((",".join(_tags(meta_graph)) for meta_graph in meta_graphs), " or ")
    raise NotFound(f"The model has no tag-set '{listing(tags, ',')}'. Pass --tag_set {present}.")


def _everything(meta_graph: MetaGraphDef) -> Iterator[str]:
    yield f"\nMetaGraphDef with tag-set: '{', '.join(_tags(meta_graph))}' contains the following SignatureDefs:"
    for key in sorted(meta_graph.signature_def):
        yield f"\nsignature_def['{key}']:"
        yield from (f"  {line}" for line in _signature(meta_graph, key))
    yield _ops_line(meta_graph)


def _keys(meta_graph: MetaGraphDef) -> Iterator[str]:
    yield "The given SavedModel MetaGraphDef contains SignatureDefs with the following keys:"
    yield from (f'SignatureDef key: "{key}"' for key in sorted(meta_graph.signature_def))


def _signature(meta_graph: MetaGraphDef, key: str) -> Iterator[str]:
    if key not in meta_graph.signature_def:
        raise NotFound(f'Could not find signature "{clip(key)}". Choose from: {listing(meta_graph.signature_def)}.')
    signature = meta_graph.signature_def[key]
    for role, infos in (("input", signature.inputs), ("output", signature.outputs)):
        yield f"The given SavedModel SignatureDef contains the following {role}(s):"
        for alias, info in sorted(infos.items()):
            shape = shape_of(info.tensor_shape)
            yield f"  {role}s['{alias}'] tensor_info:"
            yield f"      dtype: {_DTYPE_NAMES.get(info.dtype, info.dtype)}"
            yield "      shape: " + ("unknown_rank" if shape is None else f"({', '.join(map(str, shape))})")
            yield f"      name: {info.name}"
    yield f"Method name is: {signature.method_name}"


def _ops_line(meta_graph: MetaGraphDef) -> str:
    ops = ", ".join(map(repr, sorted(_called_ops(meta_graph.graph_def))))
    as_a_set = f"{{{ops}}}" if ops else "set()"
    return f"The MetaGraph with tag set {_tags(meta_graph)} contains the following ops: {as_a_set}"


def _called_ops(graph_def: GraphDef) -> set[str]:
    """That tool follows function calls, but does not look inside branches or loop bodies."""
    unvisited = {function.signature.name: function.node_def for function in graph_def.library.function}
    functions, used, pending = set(unvisited), set[str](), [graph_def.node]
    while pending:
        nodes = pending.pop()
        names = {node.op for node in nodes}
        if not names.isdisjoint(_CALLS):
            names |= {node.attr["f"].func.name for node in nodes if node.op in _CALLS}
        used |= names
        pending += (unvisited.pop(name) for name in names if name in unvisited)
    return used - functions
