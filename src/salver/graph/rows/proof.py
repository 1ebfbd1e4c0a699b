"""Whether a graph treats the rows of a batch independently, so that several requests can share one run.

This is a proof from structure: the batch axis is followed through the ops that have rules, and any other op that
touches a request's data ends it. Trying sample inputs would prove nothing: `where(max(x) > 1e6, 0, x)` passes them.

It holds for requests that fit the shapes stated in the graph, have one dim 0 in all inputs, and agree in the rest.
"""

from salver.graph.flat import FEED, FlatGraph, Node, Tensor
from salver.graph.op_kinds import EXAMPLE_PARSERS, PER_IMAGE
from salver.graph.rows.rules import RULES
from salver.graph.rows.size_rules import SIZE_RULES
from salver.graph.rows.values import Finding, Kind, Value

_REFUSE_OTHER_RANKS = PER_IMAGE | EXAMPLE_PARSERS | {"MatMul"}
_SIZES = {Kind.FIXED, Kind.COUNT, Kind.SHAPE}
_AS_BLOCKS: dict[Value, Value] = {Kind.ROWS: Kind.BLOCKS, Kind.COUNT: Kind.BLOCK_COUNT, Kind.SHAPE: Kind.BLOCK_SHAPE}
_AS_ROWS = {blocks: rows for rows, blocks in _AS_BLOCKS.items()}


def keeps_rows_apart(graph: FlatGraph) -> bool:
    shapes = [feed.shape for feed in graph.feeds.values()]
    if not shapes or any(shape is not None and shape[:1] != (-1,) for shape in shapes):
        return False
    values: dict[Node, Value | list[Value]] = {}
    of_any_rank = _ranked_by_the_request(graph)

    def value_of(tensor: Tensor) -> Value:
        value = values.get(tensor.node, Kind.MIXED)  # absent on the back edge of a loop
        if isinstance(value, list):
            value = value[tensor.port] if tensor.port < len(value) else Kind.MIXED
        # A rank that only `set_shape` vouches for. Given a lower one, the "last axis" can be the batch.
        claimed = value in (Kind.ROWS, Kind.BLOCKS) and tensor.node in of_any_rank and tensor.shape is not None
        return Kind.MIXED if claimed else value

    for node in graph.nodes:
        values[node] = _value(node, [value_of(tensor) for tensor in node.inputs])
        if values[node] is Kind.MIXED:
            return False
    return all(value_of(fetch) is Kind.ROWS for fetch in graph.fetches.values())


def _ranked_by_the_request(graph: FlatGraph) -> set[Node]:
    """The inputs of no stated rank, and what follows from them before an op insists on one."""
    nodes = {feed.node for feed in graph.feeds.values() if feed.shape is None}
    for node in graph.nodes:
        if node.op not in _REFUSE_OTHER_RANKS and any(tensor.node in nodes for tensor in node.inputs):
            nodes.add(node)
    return nodes


def _value(node: Node, inputs: list[Value]) -> Value | list[Value]:
    if node.op == FEED:
        return Kind.ROWS
    if all(value is Kind.FIXED for value in inputs):
        return Kind.FIXED
    if Kind.MIXED in inputs:
        return Kind.MIXED
    return (_by_rule(node, inputs) if _AS_ROWS.keys().isdisjoint(inputs) else _for_blocks(node, inputs)) or Kind.MIXED


def _by_rule(node: Node, inputs: list[Value]) -> Finding:
    rule = (SIZE_RULES if _SIZES.issuperset(inputs) else RULES).get(node.op)
    return rule is not None and rule(node, inputs)


def _for_blocks(node: Node, inputs: list[Value]) -> Finding:
    """What keeps rows apart keeps blocks of them apart. If its operands' blocks differ in size, the batch fails."""
    found = _by_rule(node, [_AS_ROWS.get(value, value) for value in inputs])
    if found is False or (node.op == "Reshape" and inputs[1] is Kind.SHAPE):
        return found
    return [_AS_BLOCKS.get(each, each) for each in found] if isinstance(found, list) else _AS_BLOCKS.get(found, found)
