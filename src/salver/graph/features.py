"""The `tf.Example` features that a signature parses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from salver.graph.flat import FlatGraph, Node
from salver.graph.op_kinds import EXAMPLE_PARSERS
from salver.savedmodel.specs import shape_of
from salver.wire.dtypes import BY_NUMBER
from salver.wire.proto.tensors import from_proto


@dataclass(frozen=True, slots=True)
class FeatureSpec:
    dtype: str  # "float32", "int64" or "string"
    shape: tuple[int, ...] | None  # None for any number of values
    required: bool


def parsed_features(graph: FlatGraph) -> dict[str, FeatureSpec]:
    """By name. A feature whose name the graph computes at run time is left out."""
    features: dict[str, FeatureSpec] = {}
    for node in graph.with_nested():
        if node.op in EXAMPLE_PARSERS:
            features.update(_features(node))
    return dict(sorted(features.items()))


def keys_of(node: Node) -> tuple[list[str], list[str], list[str]]:
    """The names of a parser's sparse, dense and ragged features. One that is computed is empty, or left out."""
    if node.op == "ParseExampleV2":
        return _strings(node.inputs[2].node), _strings(node.inputs[3].node), _strings(node.inputs[4].node)
    if node.op == "ParseExample":
        sparse_count, dense_count = (len(node.attr(name).list.type) for name in ("sparse_types", "Tdense"))
        keys = [next(iter(_strings(key.node)), "") for key in node.inputs[2 : 2 + sparse_count + dense_count]]
        return keys[:sparse_count], keys[sparse_count:], []
    sparse, dense = (node.attr(name).list.s for name in ("sparse_keys", "dense_keys"))
    return [key.decode(errors="replace") for key in sparse], [key.decode(errors="replace") for key in dense], []


def _features(node: Node) -> Iterator[tuple[str, FeatureSpec]]:
    dense_types, sparse_types = node.attr("Tdense").list.type, node.attr("sparse_types").list.type
    inputs, dense_count, (sparse_keys, dense_keys, ragged_keys) = node.inputs, len(dense_types), keys_of(node)
    yield from _any_length(ragged_keys, node.attr("ragged_value_types").list.type)
    yield from _any_length(sparse_keys, sparse_types)
    defaults = inputs[len(inputs) - dense_count :]
    shapes = map(shape_of, node.attr("dense_shapes").list.shape)
    for key, dtype, shape, default in zip(dense_keys, dense_types, shapes, defaults, strict=False):
        if key:
            fixed = shape is not None and -1 not in shape
            yield key, FeatureSpec(BY_NUMBER[dtype].name, shape if fixed else None, _is_empty(default.node))


def _any_length(keys: list[str], dtypes: Iterable[int]) -> Iterator[tuple[str, FeatureSpec]]:
    for key, dtype in zip(keys, dtypes, strict=False):
        if key:
            yield key, FeatureSpec(BY_NUMBER[dtype].name, None, required=False)


def _strings(node: Node) -> list[str]:
    if node.op != "Const":
        return []
    return [key.decode(errors="replace") for key in from_proto(node.attr("value").tensor).flat]


def _is_empty(default: Node) -> bool:
    """An empty default is how a graph says that a feature is required."""
    return default.op == "Const" and any(dim.size == 0 for dim in default.attr("value").tensor.tensor_shape.dim)
