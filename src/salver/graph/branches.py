"""Whether a run of a signature can get by without a given node."""

import re
from collections.abc import Iterator

from salver.graph.flat import FlatGraph, GraphIndex, Node
from salver.wire.proto.messages import NodeDef

_CHOICES = re.compile(r"(Stateless)?(If|Case|While)|For|(Ref)?Switch|_SwitchN")


def always_runs(graph: FlatGraph, name: str) -> bool:
    """`name` is as TensorFlow's errors give it: the node's own, perhaps after those of the calls that lead to it."""
    nodes = graph.with_nested()
    choices = list(filter(_chooses, nodes))
    behind = {node for node in choices if "Switch" in node.op}  # in TF1, a branch is whatever follows a Switch
    for node in nodes:
        if not behind.isdisjoint(node.sources):
            behind.add(node)
    optional = {node.proto.name for node in behind}
    optional.update(proto.name for proto in _called_by([node.proto for node in (*choices, *behind)], graph.index))
    named = {node.proto.name for node in nodes if f"/{name}".endswith(f"/{node.proto.name}")}
    return not choices or (bool(named) and optional.isdisjoint(named))


def _chooses(node: Node) -> bool:
    """A loop over a tensor's rows, as in tf.map_fn, skips its body only when there is nothing to answer."""
    over_rows = "While" in node.op and any(source.op == "TensorListFromTensor" for source in node.sources)
    return bool(_CHOICES.fullmatch(node.op)) and not over_rows


def _called_by(pending: list[NodeDef], index: GraphIndex) -> Iterator[NodeDef]:
    """The nodes of the functions that these name, at any depth."""
    seen = set()
    while pending:
        proto = pending.pop()
        functions = (function for value in proto.attr.values() for function in (value.func, *value.list.func))
        for name in (proto.op, *(function.name for function in functions)):
            if name in index.functions and name not in seen:
                seen.add(name)
                pending += index.functions[name].node_def
                yield from index.functions[name].node_def
