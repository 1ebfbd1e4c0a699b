"""The tail of a network: all that lies between its last matrix products and the signature's outputs.

Two engines are compared here. An op that ranks or rounds can turn a difference in the last bit into another label or
another box, so what it reads is compared in place of what it gives.
"""

from dataclasses import dataclass

from salver.graph import op_kinds
from salver.graph.dense_core import FLOAT, DenseCore
from salver.graph.flat import FlatGraph, Node, Tensor
from salver.wire.dtypes import BY_NAME

_DOUBLE = BY_NAME["float64"].number
_DECISIONS = op_kinds.ops("""
    ApproxTopK ArgMax ArgMin AsString Bucketize CTCBeamSearchDecoder CTCGreedyDecoder Ceil CombinedNonMaxSuppression
    Equal Floor FloorDiv FloorMod Greater GreaterEqual InTopK InTopKV2 Less LessEqual NonMaxSuppression
    NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5 NonMaxSuppressionWithOverlaps
    NotEqual Rint Round Sign TopK TopKV2 Where
""")
_CONTROL_FLOW = op_kinds.ops("Case Enter If Merge StatelessCase StatelessIf StatelessWhile Switch While")


@dataclass(frozen=True, slots=True)
class Tail:
    inputs: list[Tensor]  # what the last matrix products read
    scores: list[Tensor]  # the last floats ahead of a decision, a loop or a branch
    decided: list[str]  # the aliases of the outputs that follow a decision on the core's results


def tail_of(graph: FlatGraph, core: DenseCore) -> Tail:
    inside = set(core.nodes)
    decides_within = any(map(_decides, graph.with_nested()[len(graph.nodes) :]))
    smooth, following = set(inside), set(inside)  # the nodes that the core's values reach
    decided: set[Node] = set()
    scores: list[Tensor] = []
    for node in graph.nodes:
        if node in inside or node.op in op_kinds.SHAPE_READERS or following.isdisjoint(_data_sources(node)):
            continue
        following.add(node)
        branches = node.op in _CONTROL_FLOW
        if _decides(node) or (branches and decides_within) or not decided.isdisjoint(_data_sources(node)):
            decided.add(node)
        rough = node in decided or branches or Tensor(node, 0).dtype not in (FLOAT, _DOUBLE)
        if rough or not smooth.issuperset(following.intersection(_data_sources(node))):
            scores += (tensor for tensor in node.inputs if tensor.node in smooth)
        else:
            smooth.add(node)
    aliases = [alias for alias, tensor in graph.fetches.items() if tensor.node in decided]
    return Tail(_last_operands(core), list(dict.fromkeys(scores)), aliases)


def _data_sources(node: Node) -> list[Node]:
    return [tensor.node for tensor in node.inputs if tensor.node.op != "Shape"]


def _decides(node: Node) -> bool:
    if node.op == "Cast":
        return node.attr("SrcT").type in (FLOAT, _DOUBLE) and node.attr("DstT").type not in (FLOAT, _DOUBLE)
    # A loop compares its counter too. These ops take floats, or say in `T` whether they do.
    return node.op in _DECISIONS and node.attr("T").type in (0, FLOAT, _DOUBLE)


def _last_operands(core: DenseCore) -> list[Tensor]:
    reached, constants = {tensor.node for tensor in core.outputs}, set(core.constants)
    operands: list[Tensor] = []
    for node in reversed(core.nodes):
        if node in reached and node.op in op_kinds.HEAVY:
            operands += (tensor for tensor in node.inputs if tensor not in constants and tensor.dtype == FLOAT)
        elif node in reached and node.op != "Shape":
            reached.update(node.sources)
    return list(dict.fromkeys(operands))
