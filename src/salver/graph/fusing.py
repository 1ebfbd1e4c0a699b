"""What TensorFlow's optimizer does to a whole graph, and would miss in one that has been cut."""

from salver.graph.flat import FlatGraph, Node, Tensor, ancestors
from salver.wire.proto.tensors import from_proto


def fuse_as_tensorflow_does(graph: FlatGraph) -> None:
    """Turns log(x + 1) into log1p(x) and exp(x) - 1 into expm1(x), and skips the IdentityN of a custom gradient."""
    for node in graph.nodes:
        node.inputs = [
            source.inputs[port] if source.op == "IdentityN" and not source.after else Tensor(source, port)
            for source, port in node.inputs
        ]
        if node.op in ("Log", "Sub") and not (inner := node.inputs[0].node).after:
            if node.op == "Log" and inner.op in ("Add", "AddV2") and any(map(_is_one, inner.inputs)):
                _become(graph, node, "Log1p", inner.inputs[_is_one(inner.inputs[0])])
            elif node.op == "Sub" and inner.op == "Exp" and _is_one(node.inputs[1]):
                _become(graph, node, "Expm1", inner.inputs[0])
    graph.nodes = ancestors([*(tensor.node for tensor in graph.fetches.values()), *graph.effects])


def _is_one(tensor: Tensor) -> bool:
    return tensor.node.op == "Const" and tensor.shape == () and bool(from_proto(tensor.node.attr("value").tensor) == 1)


def _become(graph: FlatGraph, node: Node, op: str, operand: Tensor) -> None:
    node.op, node.op_def, node.inputs = op, graph.index.ops[op], [operand]
