"""The dense core of a graph: the network itself, without the decoding before it or the look-ups and NMS after it.

The core holds only float arithmetic that cannot fail on a value, so another engine can run it and give the same
answers and the same errors. It is convex: no path leaves it and comes back.
"""

from collections import Counter
from dataclasses import dataclass

from salver.graph import op_kinds
from salver.graph.flat import FEED, FlatGraph, Node, Tensor
from salver.wire.dtypes import BY_NAME

_FLOAT, _BOOL, _UINT8 = (BY_NAME[name].number for name in ("float32", "bool", "uint8"))
_INTEGERS = (BY_NAME["int32"].number, BY_NAME["int64"].number)
_CORE_OPS = (
    op_kinds.HEAVY | op_kinds.ARITHMETIC | op_kinds.FORWARDERS | op_kinds.REDUCTIONS | op_kinds.BATCH_NORMS
    | (op_kinds.PER_IMAGE - {"ExtractImagePatches", "LRN"})
    | op_kinds.ops("""
        BatchToSpaceND BiasAdd BroadcastTo Cast ClipByValue ConcatV2 ExpandDims Fill GatherV2 LogSoftmax MirrorPad
        Pack Pad PadV2 Range Reshape SelectV2 Shape Slice Softmax SpaceToBatchND Split SplitV Squeeze StridedSlice Tile
        Transpose Unpack
    """)
)  # fmt: skip
_PARTIAL = op_kinds.ops("Log Pow Reciprocal Sqrt")  # not Rsqrt: a normalization adds an epsilon first
_FRAME_STEP = {"Enter": 1, "RefEnter": 1, "Exit": -1, "RefExit": -1}


@dataclass(frozen=True, slots=True)
class DenseCore:
    nodes: list[Node]  # each after its sources
    inputs: list[Tensor]  # that depend on the request
    constants: list[Tensor]  # that do not: weights, and what is computed from them
    outputs: list[Tensor]


def dense_core(graph: FlatGraph) -> DenseCore | None:
    """None if no matrix product or convolution depends on the request."""
    varying, eligible = _classify(graph)
    core = _heaviest_stage([node for node in graph.nodes if node in varying], eligible)
    if not core:
        return None
    readers: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
    for node in graph.nodes:
        for source in node.sources:
            readers[source].append(node)
    fetched = {tensor.node for tensor in graph.fetches.values()}
    for node in reversed(graph.nodes):
        inside = [reader in core for reader in readers[node]]
        if node in eligible and inside and all(inside) and node not in fetched and not _can_give_nan(node, varying):
            core.add(node)  # such as the scaling of an image
        elif node in core and node.op != "Shape" and Tensor(node, 0).dtype != _FLOAT and not any(inside):
            core.remove(node)  # arithmetic on shapes that only later ops need
    nodes = [node for node in graph.nodes if node in core]
    taken = dict.fromkeys(tensor for node in nodes for tensor in node.inputs if tensor.node not in core)
    given = [*graph.fetches.values(), *(tensor for node in graph.nodes if node not in core for tensor in node.inputs)]
    return DenseCore(
        nodes,
        [tensor for tensor in taken if tensor.node in varying],
        [tensor for tensor in taken if tensor.node not in varying],
        [tensor for tensor in dict.fromkeys(given) if tensor.node in core],
    )


def _can_give_nan(node: Node, varying: set[Node]) -> bool:
    """Ahead of the core, its NaN is seen and sent to TensorFlow. Inside, another engine's Relu may turn it to 0."""
    return node.op in _PARTIAL or (node.op == "RealDiv" and node.inputs[1].node in varying)


def _classify(graph: FlatGraph) -> tuple[set[Node], set[Node]]:
    """The nodes that depend on the request, and those of them that a core may hold."""
    varying: set[Node] = set()
    carrying: set[Node] = set()  # the request's values, not merely its shapes
    eligible: set[Node] = set()
    loop_depth: dict[Node, int] = {}
    for node in graph.nodes:
        loop_depth[node] = max((loop_depth.get(source, 0) for source in node.sources), default=0)
        loop_depth[node] += _FRAME_STEP.get(node.op, 0)
        if node.op != FEED and not loop_depth[node] and not any(source in varying for source in node.sources):
            continue
        varying.add(node)
        data = [tensor for tensor in node.inputs if tensor.node in carrying]
        if node.op not in _CORE_OPS or (data and node.op != "Shape"):
            carrying.add(node)
        if node.op in _CORE_OPS and not node.after and not loop_depth[node] and _is_plain_arithmetic(node, data):
            eligible.add(node)
    return varying, eligible


def _is_plain_arithmetic(node: Node, data: list[Tensor]) -> bool:
    """A request's integers stay out: engines narrow them, and do not check the indices among them."""
    if not data or node.op == "Shape":
        allowed = (_FLOAT, *_INTEGERS)
        return Tensor(node, 0).dtype in allowed and all(tensor.dtype in allowed for tensor in data)
    also = {"Cast": (_BOOL, _UINT8), "SelectV2": (_BOOL,)}.get(node.op, ())
    training = node.op in op_kinds.BATCH_NORMS and node.attr("is_training").b
    return Tensor(node, 0).dtype == _FLOAT and not training and all(t.dtype in (_FLOAT, *also) for t in data)


def _heaviest_stage(nodes: list[Node], eligible: set[Node]) -> set[Node]:
    """An op that must stay on TensorFlow, and that reads the network's results, starts a new stage."""
    stage: dict[Node, int] = {}
    dense: set[Node] = set()  # at or after a heavy op of their own stage
    for node in nodes:
        stage[node] = max((stage.get(source, 0) for source in node.sources), default=0)
        follows = any(source in dense and stage[source] == stage[node] for source in node.sources)
        if node not in eligible:
            stage[node] += follows
        elif follows or node.op in op_kinds.HEAVY:
            dense.add(node)
    weights = Counter(stage[node] for node in nodes if node in dense and node.op in op_kinds.HEAVY)
    heaviest = max(weights, key=weights.__getitem__, default=None)
    return {node for node in dense if stage[node] == heaviest}
