"""Turning part of a TF1 session into a function, which can be wrapped and saved like any other model."""

import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from salver.exporting.endpoints import Tensors
from salver.exporting.failures import blaming

v1 = tf.compat.v1
# A constant cannot stand where an op wants a variable, as batch normalization's training branch does.
_OPS_ON_VALUES = {"RefSwitch": "Switch", "RefEnter": "Enter", "AssignAdd": "AddV2", "AssignSub": "Sub"}


def table_initializers(needed: Collection[Any]) -> list[Any]:
    """The ops that fill the tables among `needed`. They go by type, since a frozen graph has lost its collections."""
    tables = (op for op in needed if op.type.startswith("HashTable"))
    users = (user for table in tables for user in table.outputs[0].consumers())
    return [op for op in users if op.type.startswith(("InitializeTable", "LookupTableImport"))]


@contextmanager
def frozen_function(
    session: Any, feeds: Tensors, fetches: Tensors, initializers: list[Any]
) -> Iterator[tuple[Any, Callable[[Tensors], Tensors]]]:
    """An object that owns the function's tables and files, and the function, from `feeds` to `fetches` by alias."""
    with tempfile.TemporaryDirectory() as folder:
        with blaming("TensorFlow cannot freeze the graph"):
            kept = [tensor.op for tensor in (*feeds.values(), *fetches.values())] + initializers
            _save(_frozen(session, kept), feeds, fetches, initializers, folder)
            # Of TensorFlow's ways to lift a graph, only its SavedModel loader also carries tables and their files.
            loaded = tf.saved_model.load(folder)

        def function(tensors: Tensors) -> Tensors:
            results = loaded.signatures["run"](**_numbered({alias: tensors[alias] for alias in feeds}))
            return {alias: results[key] for alias, key in zip(fetches, _numbered(fetches), strict=True)}

        yield loaded, function


def _frozen(session: Any, kept: list[Any]) -> Any:
    """TF2 cannot save the reference variables of TF1, so the weights become constants."""
    graph_def = v1.graph_util.convert_variables_to_constants(session, session.graph_def, [op.name for op in kept])
    for node in graph_def.node:
        if node.op in _OPS_ON_VALUES:
            node.op = _OPS_ON_VALUES[node.op]
            node.attr.pop("use_locking", None)
    return graph_def


def _save(graph_def: Any, feeds: Tensors, fetches: Tensors, initializers: list[Any], folder: str) -> None:
    with tf.Graph().as_default() as graph, v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        inputs, outputs = (
            {key: graph.get_tensor_by_name(tensor.name) for key, tensor in _numbered(group).items()}
            for group in (feeds, fetches)
        )
        fillers = [graph.get_operation_by_name(op.name) for op in initializers]
        builder = v1.saved_model.Builder(folder)
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"run": v1.saved_model.predict_signature_def(inputs, outputs)},
            assets_collection=[op.inputs[1] for op in fillers if "FromTextFile" in op.type],
            main_op=tf.group(fillers) if fillers else None,
        )
        builder.save()


def _numbered(tensors: Tensors) -> Tensors:
    """An alias may be any text, but these become Python keywords."""
    return {f"tensor_{position}": tensor for position, tensor in enumerate(tensors.values())}
