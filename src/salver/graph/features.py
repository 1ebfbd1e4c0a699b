"""The `tf.Example` features that a signature parses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from salver.graph.flat import FlatGraph, Node
from salver.graph.op_kinds import EXAMPLE_PARSERS
from salver.savedmodel.signatures import shape_of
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


def _features(node: Node) -> Iterator[tuple[str, FeatureSpec]]:
    dense_types, sparse_types = node.attr("Tdense").list.type, node.attr("sparse_types").list.type
    inputs, sparse_count, dense_count = node.inputs, len(sparse_types), len(dense_types)
    if node.op == "ParseExampleV2":
        sparse_keys, dense_keys, ragged_keys = (_strings(inputs[index].node) for index in (2, 3, 4))
        yield from _any_length(ragged_keys, node.attr("ragged_value_types").list.type)
    elif node.op == "ParseExample":
        keys = [next(iter(_strings(key.node)), "") for key in inputs[2 : 2 + sparse_count + dense_count]]
        sparse_keys, dense_keys = keys[:sparse_count], keys[sparse_count:]
    else:
        sparse_keys, dense_keys = (
            [key.decode(errors="replace") for key in node.attr(name).list.s] for name in ("sparse_keys", "dense_keys")
        )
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
