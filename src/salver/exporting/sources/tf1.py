"""TF1 checkpoints and frozen graphs."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from salver.errors import DataLoss, FailedPrecondition, InvalidArgument, NotFound, clip, listing
from salver.exporting.endpoints import Endpoint, Tensors
from salver.exporting.failures import blaming
from salver.exporting.options import Aliases, Options, read_file
from salver.exporting.sources.detection import GraphFile
from salver.exporting.sources.freezing import frozen_function, table_initializers
from salver.savedmodel.links import linked
from salver.wire.text import as_text

v1 = tf.compat.v1
_TRAINING_SCOPE = re.compile(r"(^|/)(save|gradients|report_uninitialized_\w+)(_\d+)?/|/Initializer/")


@contextmanager
def graph_endpoint(file: GraphFile, options: Options) -> Iterator[Endpoint]:
    """The original stays open in a session of its own, for the export to be checked against."""
    meta_graph = _read(file)
    _fix_placeholders(meta_graph.graph_def, options.load.feed)
    graph = tf.Graph()
    with graph.as_default(), blaming(f"TensorFlow cannot import the graph in {file.path}"):
        saver = v1.train.import_meta_graph(meta_graph, clear_devices=True)
    if not options.inputs or not options.outputs:
        raise FailedPrecondition(
            "A TF1 graph does not say how it is called. Pass --inputs ALIAS=TENSOR and --outputs ALIAS=TENSOR. "
            f"{_suggestions(graph)}"
        )
    feeds, fetches = _tensors(graph, options.inputs), _tensors(graph, options.outputs)
    needed = _needed_ops(feeds, fetches)
    _check_needs(needed, file)
    session = v1.Session(graph=graph)
    try:
        if saver and file.checkpoint:
            fix = "Copy all its files again."
            with (
                blaming(f"Cannot restore {file.checkpoint}", fix),
                linked(file.checkpoint.parent) as folder,
                graph.as_default(),
            ):
                saver.restore(session, str(folder / file.checkpoint.name))
        with blaming("Cannot fill the graph's lookup tables", "Put their files where the graph looks for them."):
            session.run(table_initializers(needed))
        with frozen_function(session, feeds, fetches, table_initializers(needed)) as (owner, function):
            yield _endpoint(session, feeds, fetches, owner, function)
    finally:
        session.close()


def _read(file: GraphFile) -> Any:
    meta_graph, data = v1.MetaGraphDef(), read_file(file.path)
    message = meta_graph if file.checkpoint else meta_graph.graph_def
    try:
        if file.path.suffix == ".pbtxt":
            text_format.Parse(as_text(data, "strict"), message)
        else:
            message.ParseFromString(data)
    except (DecodeError, text_format.ParseError, UnicodeDecodeError):
        meta_graph.Clear()
    if not meta_graph.graph_def.node:
        raise DataLoss(f"{file.path} is not a whole TensorFlow graph: it is cut short, damaged or of another kind.")
    return meta_graph


def _fix_placeholders(graph_def: Any, feed: Mapping[str, Any]) -> None:
    """Turn placeholders such as a dropout rate into constants."""
    placeholders = {node.name: node for node in graph_def.node if node.op.startswith("Placeholder")}
    for name, value in feed.items():
        node = placeholders.get(name.removesuffix(":0"))
        if node is None:
            known = listing(other for other in placeholders if not _TRAINING_SCOPE.search(other))
            raise NotFound(f"--feed names {clip(name)}, but the graph's placeholders are {known}.")
        dtype = tf.as_dtype(node.attr["dtype"].type)
        with blaming(f"--feed gives {clip(name)} a value that is no {dtype.name}"):
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, dtype))
        node.op = "Const"
        del node.input[:]
        for attribute in set(node.attr) - {"dtype", "value"}:
            del node.attr[attribute]


def _tensors(graph: Any, aliases: Aliases) -> Tensors:
    """By alias. A tensor given without one goes by its op's name."""
    tensors = {}
    for alias, given in aliases.items():
        name = given or alias
        try:
            tensor = graph.get_tensor_by_name(name if ":" in name else f"{name}:0")
        except (KeyError, ValueError):
            raise NotFound(f"The graph has no tensor {clip(name)}. {_suggestions(graph)}") from None
        tensors[alias if given else tensor.name.removesuffix(":0").replace(":", "_")] = tensor
    return tensors


def _suggestions(graph: Any) -> str:
    ops = [op for op in graph.get_operations() if op.outputs and not _TRAINING_SCOPE.search(op.name)]
    inputs = [op.outputs[0].name for op in ops if op.type == "Placeholder"]
    ends = [op for op in ops if op.inputs and all(user.type == "Shape" for user in op.outputs[0].consumers())]
    ends = [op for op in ends if not re.search("Assign|Apply|Initialized|Summary|Switch|Exit", op.type)]
    # In a training graph the predictions are not last, since the loss follows them.
    outputs = {op.outputs[0].name for op in ops if op.type == "Softmax"} | {op.outputs[0].name for op in ends}
    placeholders, likely = (listing(names, limit=12) or "none" for names in (inputs, outputs))
    return f"Its placeholders: {placeholders}. Likely outputs: {likely}."


def _needed_ops(feeds: Tensors, fetches: Tensors) -> set[Any]:
    fed = {tensor.name for tensor in feeds.values()}
    pending, needed = [tensor.op for tensor in fetches.values() if tensor.name not in fed], set()
    while pending:
        if (op := pending.pop()) not in needed:
            needed.add(op)
            pending += [tensor.op for tensor in op.inputs if tensor.name not in fed] + op.control_inputs
    return needed


def _check_needs(needed: set[Any], file: GraphFile) -> None:
    """Refuse outputs that depend on a placeholder that nobody fills, or on weights that the file lacks."""
    if unfed := [op.outputs[0].name for op in needed if op.type == "Placeholder"]:
        raise FailedPrecondition(
            f"The outputs also depend on {listing(unfed)}. Add each to --inputs, or fix it with --feed TENSOR=VALUE."
        )
    if not file.checkpoint and any(op.type in ("Variable", "VariableV2", "VarHandleOp") for op in needed):
        raise InvalidArgument(f"{file.path} is not frozen: it lacks its weights. Export the checkpoint instead.")


def _endpoint(
    session: Any, feeds: Tensors, fetches: Tensors, owner: Any, function: Callable[[Tensors], Tensors]
) -> Endpoint:
    def call(tensors: Tensors) -> Tensors:
        if not tf.executing_eagerly():
            return function(tensors)
        results = session.run(fetches, {tensor: tensors[alias].numpy() for alias, tensor in feeds.items()})
        return {alias: tf.constant(results[alias], outputs[alias].dtype) for alias in fetches}

    inputs, outputs = (
        {alias: tf.TensorSpec(tensor.shape, tensor.dtype.base_dtype) for alias, tensor in group.items()}
        for group in (feeds, fetches)
    )
    return Endpoint(inputs, outputs, call, owner=owner)
