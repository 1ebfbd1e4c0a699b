"""Which inputs of a TF2 signature are the parts of one ragged or sparse tensor, and what that tensor is called.

TensorFlow saves the parts as inputs of their own, such as `args_0` and `args_0_1`. The function inside the signature
still takes them whole, and Keras keeps their names in a file of its own.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from salver.savedmodel.composites import grouped_info, layout_of
from salver.savedmodel.reader import graph_nodes
from salver.savedmodel.specs import RAGGED, SPARSE, TensorSpec
from salver.wire.proto.messages import (
    FunctionDef,
    MetaGraphDef,
    NodeDef,
    SavedMetadata,
    SignatureDef,
    StructuredValue,
    TensorInfo,
)

KERAS_FILE = "keras_metadata.pb"
_INDICES = ("int32", "int64")


def input_groups(folder: Path, meta_graph: MetaGraphDef) -> dict[str, SignatureDef]:
    """For each signature that has such parts, its inputs by their real names. Their `name`s are the saved aliases."""
    groups = {}
    for name, signature in meta_graph.signature_def.items():
        specs = {alias: TensorSpec.from_proto(info) for alias, info in signature.inputs.items()}
        if len(specs) > 1 and any(spec.dtype in _INDICES and len(spec.shape or ()) == 1 for spec in specs.values()):
            with suppress(LookupError, ValueError, RecursionError):  # the parts can still be sent
                if inputs := _regrouped(folder, meta_graph, specs):
                    groups[name] = SignatureDef(inputs=inputs)
    return groups


def _regrouped(folder: Path, meta_graph: MetaGraphDef, specs: Mapping[str, TensorSpec]) -> dict[str, TensorInfo]:
    functions = {function.signature.name: function for function in meta_graph.graph_def.library.function}
    aliases = {spec.name.removesuffix(":0"): alias for alias, spec in specs.items()}
    wrapper, order = _callee(meta_graph.graph_def.node, aliases, functions)
    arguments = dict(zip((each.name for each in wrapper.signature.input_arg), order, strict=False))
    wrapped, order = _callee(wrapper.node_def, arguments, functions)
    saved = meta_graph.object_graph_def.concrete_functions
    if wrapped.signature.name not in saved:
        return dict(_by_argument_names(wrapped, order, specs)) if _uses_composites(meta_graph) else {}
    leaves = [*_leaves(saved[wrapped.signature.name].canonicalized_input_signature)]
    if not any(leaf.HasField("type_spec_value") for _, leaf in leaves):
        return {}
    keras_names = _keras_names(folder) if "_wrapped_model" in wrapped.signature.name else []
    remaining, inputs = iter(order), {}
    for position, (key, leaf) in enumerate(leaves):
        layout, shape, count = layout_of(leaf.type_spec_value) if leaf.HasField("type_spec_value") else ("", None, 1)
        parts = [*islice(remaining, count)]
        name = key or (keras_names[position] if len(keras_names) == len(leaves) else parts[0])
        if len(parts) != count or name in inputs or (name in specs and name != parts[0]):
            raise ValueError
        inputs[name] = grouped_info(layout, parts, shape)
    return inputs


def _callee(
    nodes: Sequence[NodeDef], aliases: Mapping[str, str], functions: Mapping[str, FunctionDef]
) -> tuple[FunctionDef, list[str]]:
    """The function that is called with all these tensors, and their aliases in the order of its arguments."""
    for node in nodes:
        if node.op.endswith("PartitionedCall") and {*node.input[: len(aliases)]} == aliases.keys():
            return functions[node.attr["f"].func.name], [aliases[name] for name in node.input[: len(aliases)]]
    raise LookupError


def _leaves(value: StructuredValue, key: str = "") -> Iterator[tuple[str, StructuredValue]]:
    """In the order of `tf.nest.flatten`, each with its key if it is a dict's value."""
    match value.WhichOneof("kind"):
        case "tensor_spec_value" | "type_spec_value":
            yield key, value
        case "dict_value":
            for name in sorted(value.dict_value.fields):
                yield from _leaves(value.dict_value.fields[name], name)
        case "named_tuple_value":
            for pair in value.named_tuple_value.values:
                yield from _leaves(pair.value, pair.key)
        case "list_value" | "tuple_value":
            for each in (*value.list_value.values, *value.tuple_value.values):
                yield from _leaves(each)


def _keras_names(folder: Path) -> list[str]:
    with suppress(OSError, LookupError, TypeError, ValueError, DecodeError):
        config: Any = json.loads(SavedMetadata.FromString((folder / KERAS_FILE).read_bytes()).nodes[0].metadata)[
            "config"
        ]
        if "input_layers" not in config:  # a Sequential model
            return [str(config["layers"][0]["config"]["name"])]
        return [str(layer[0]) for layer in config["input_layers"]]
    return []


def _uses_composites(meta_graph: MetaGraphDef) -> bool:
    outputs = (info for signature in meta_graph.signature_def.values() for info in signature.outputs.values())
    named = (word in node.name for node in graph_nodes(meta_graph.graph_def) for word in ("Ragged", "Sparse"))
    return any(info.WhichOneof("encoding") != "name" for info in outputs) or any(named)


def _by_argument_names(
    function: FunctionDef, order: Sequence[str], specs: Mapping[str, TensorSpec]
) -> Iterator[tuple[str, TensorInfo]]:
    """A function that was saved only as a signature has lost its types, but an argument's parts share its name."""
    names = {alias: function.arg_attr[index].attr["_user_specified_name"].s for index, alias in enumerate(order)}
    for _, group in groupby(order, names.__getitem__):
        first, *_ = parts = list(group)
        forms = [(specs[alias].dtype, specs[alias].shape) for alias in parts]
        match forms:
            case [("int64", (-1, int(rank))), (_, (-1,)), ("int64", (int(length),))] if rank == length > 0:
                yield first, grouped_info(SPARSE, parts, None)
            case [(_, (-1, *_)), _, *_] if all(
                dtype in _INDICES and len(shape or ()) == 1 for dtype, shape in forms[1:]
            ):
                yield first, grouped_info(RAGGED, parts, None)
