"""A flat graph, fused as TensorFlow's optimizer would fuse it, and written out whole or as its dense core."""

from collections.abc import Iterable, Sequence

from salver.graph.dense_core import DenseCore
from salver.graph.flat import FEED, FlatGraph, Node, Tensor, ancestors
from salver.wire.dtypes import BY_NAME, BY_NUMPY, FLOAT32, Array
from salver.wire.proto.messages import GraphDef, VersionDef
from salver.wire.proto.tensors import from_proto, to_proto

_REFERENCE_OFFSET = 100  # DT_FLOAT_REF is DT_FLOAT plus this


class FlatCopy:
    """A signature's graph with its functions inlined, to be added to the model's session under `prefix`.

    There, any tensor of it can be fed or fetched. It shares the model's variables, tables and top-level constants.
    """

    def __init__(self, graph: FlatGraph, prefix: str) -> None:
        self._prefix = prefix
        feeds = [feed.node for feed in graph.feeds.values()]  # also those that no output needs
        self._names = {node: f"n{number}" for number, node in enumerate(dict.fromkeys([*graph.nodes, *feeds]))}
        shared = {node for node in graph.nodes if not node.sources and graph.index.nodes.get(node.name) is node.proto}
        shared -= {node for node in shared if node.op in ("NoOp", FEED)}
        self.links = {self._names[node]: f"{node.name}:0" for node in shared}
        self.graph_def = GraphDef(versions=graph.index.graph_def.versions)
        dtypes = {feed.node: feed.dtype % _REFERENCE_OFFSET for feed in graph.feeds.values()}
        for node, name in self._names.items():
            if node.op == FEED or node in shared:
                _add_placeholder(self.graph_def, name, dtypes.get(node, FLOAT32.number), None)
            else:
                after = [f"^{self._names[source]}" for source in node.after if source not in shared]
                _add_copy(self.graph_def, name, node, [*map(self._local_name, node.inputs), *after])

    def tensor_name(self, tensor: Tensor) -> str:
        return self.links.get(self._names[tensor.node]) or f"{self._prefix}/{self._local_name(tensor)}"

    def node_name(self, node: Node) -> str:
        return f"{self._prefix}/{self._names[node]}"

    def add_sizes(self, tensors: Sequence[Tensor]) -> list[str]:
        """Adds a node that counts the elements of each tensor, and returns their outputs."""
        for number, tensor in enumerate(tensors):
            size = self.graph_def.node.add(name=f"size{number}", op="Size", input=[self._local_name(tensor)])
            size.attr["T"].type, size.attr["out_type"].type = tensor.dtype, BY_NAME["int64"].number
        return [f"{self._prefix}/size{number}:0" for number in range(len(tensors))]

    def _local_name(self, tensor: Tensor) -> str:
        return f"{self._names[tensor.node]}:{0 if tensor.node.op == FEED else tensor.port}"


def core_graph_def(
    core: DenseCore, constants: Sequence[Array], samples: Sequence[Array], versions: VersionDef
) -> GraphDef:
    """The core alone, frozen. Its inputs are `input_0` and so on, and its outputs `output_0` and so on.

    `samples` are values of its inputs. They give the dtypes, and the ranks where the graph does not.
    """
    graph_def = GraphDef(versions=versions)
    names = {tensor: f"input_{number}" for number, tensor in enumerate(core.inputs)}
    for tensor, sample in zip(core.inputs, samples, strict=True):
        shape = tensor.shape if tensor.shape is not None else (-1,) * sample.ndim
        _add_placeholder(graph_def, names[tensor], BY_NUMPY[sample.dtype].number, shape)
    for number, (tensor, value) in enumerate(zip(core.constants, constants, strict=True)):
        constant = graph_def.node.add(name=names.setdefault(tensor, f"constant_{number}"), op="Const")
        constant.attr["dtype"].type = BY_NUMPY[value.dtype].number
        constant.attr["value"].tensor.CopyFrom(to_proto(value, content=True))
    numbers = {node: number for number, node in enumerate(core.nodes)}

    def name_of(tensor: Tensor) -> str:
        return names.get(tensor) or f"n{numbers[tensor.node]}:{tensor.port}"

    for node, number in numbers.items():
        _add_copy(graph_def, f"n{number}", node, map(name_of, node.inputs))
    for number, tensor in enumerate(core.outputs):
        output = graph_def.node.add(name=f"output_{number}", op="Identity", input=[name_of(tensor)])
        output.attr["T"].type = tensor.dtype
    return graph_def


def _add_placeholder(graph_def: GraphDef, name: str, dtype: int, shape: Sequence[int] | None) -> None:
    placeholder = graph_def.node.add(name=name, op="Placeholder")
    placeholder.attr["dtype"].type = dtype
    stated = placeholder.attr["shape"].shape
    stated.unknown_rank = shape is None
    for size in shape or ():
        stated.dim.add(size=size)


def _add_copy(graph_def: GraphDef, name: str, node: Node, inputs: Iterable[str]) -> None:
    """With its default attributes written out, and without the private ones, which name other nodes."""
    copy = graph_def.node.add(name=name, op=node.op, input=inputs, device=node.proto.device)
    if node.op != "NoOp":
        declared = [attr.name for attr in node.op_def.attr] if node.op_def else []
        for key in {*declared, *node.proto.attr}:
            if not key.startswith("_"):
                copy.attr[key].CopyFrom(node.attr(key))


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
