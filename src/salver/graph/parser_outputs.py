"""The tensors that a signature's `ParseExample` gives, where they can be fed in its place."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from salver.graph.features import keys_of
from salver.graph.flat import FEED, FlatGraph, Node, Tensor
from salver.savedmodel.specs import shape_of
from salver.wire.dtypes import BY_NUMBER, Array, DType
from salver.wire.proto.tensors import from_proto


@dataclass(frozen=True, slots=True)
class ParsedFeature:
    dtype: DType
    tensors: tuple[str, ...]  # a dense feature's one; or a sparse one's indices, values and shape
    shape: tuple[int, ...] | None = None  # of each example's values, if it is dense
    default: Array | None = None  # if it is dense, and may be left out

    def takes(self, width: int) -> bool:
        """Whether examples with so many values each parse. With 0, they lack the feature."""
        return self.shape is None or (width == math.prod(self.shape) if width else self.default is not None)


def parser_outputs(graph: FlatGraph) -> Mapping[str, ParsedFeature]:
    """By feature. Empty unless the signature's one input goes only to one parser, outside any function."""
    readers = [node for node in graph.nodes if any(source.op == FEED for source in node.sources)]
    # TensorFlow refuses a tensor that is both fed and fetched.
    if (
        len(graph.feeds) != 1
        or len(readers) != 1
        or any(_is_fed(each.node, readers) for each in graph.fetches.values())
    ):
        return {}
    [node] = readers
    plain = node.op in ("ParseExample", "ParseExampleV2") and graph.index.nodes.get(node.name) is node.proto
    if not plain or node.after or any(node in other.after for other in graph.nodes) or node.inputs[0].node.op != FEED:
        return {}
    sparse, dense, ragged = keys_of(node)
    features = {key: _sparse(node, number, len(sparse)) for number, key in enumerate(sparse)}
    for number, key in enumerate(dense):
        if (feature := _dense(node, number, len(dense), 3 * len(sparse) + number)) is not None:
            features[key] = feature
    count = len(node.attr("sparse_types").list.type) + len(node.attr("Tdense").list.type)
    unnamed = _constant(node.inputs[1])
    whole = len(features) == count and "" not in features and not node.attr("ragged_value_types").list.type
    return features if whole and not ragged and unnamed is not None and not unnamed.size else {}


def _is_fed(node: Node, parsers: list[Node]) -> bool:
    return node.op == FEED or node in parsers


def _sparse(node: Node, number: int, count: int) -> ParsedFeature:
    tensors = tuple(f"{node.name}:{part * count + number}" for part in range(3))
    return ParsedFeature(BY_NUMBER[node.attr("sparse_types").list.type[number]], tensors)


def _dense(node: Node, number: int, count: int, port: int) -> ParsedFeature | None:
    shape, default = shape_of(node.attr("dense_shapes").list.shape[number]), _constant(node.inputs[number - count])
    if shape is None or min(shape, default=1) < 1 or default is None or default.size not in (0, math.prod(shape)):
        return None
    dtype = BY_NUMBER[node.attr("Tdense").list.type[number]]
    return ParsedFeature(dtype, (f"{node.name}:{port}",), shape, default.reshape(1, *shape) if default.size else None)


def _constant(tensor: Tensor) -> Array | None:
    """Its elements, in any shape. TensorFlow's Python reshapes each default."""
    node = tensor.node.inputs[0].node if tensor.node.op == "Reshape" else tensor.node
    return from_proto(node.attr("value").tensor) if node.op == "Const" else None
