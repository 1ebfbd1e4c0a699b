"""Writing endpoints as a SavedModel."""

import keyword
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from salver.errors import Unimplemented
from salver.exporting.endpoints import Endpoint
from salver.exporting.failures import blaming
from salver.graph.op_kinds import IMAGE_DECODERS
from salver.savedmodel.reader import graph_nodes

_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_WRITING_OPS = ("Assign", "ResourceScatter", "ResourceStridedSliceAssign", "LookupTableInsert", "LookupTableRemove")


def trace(endpoints: Mapping[str, Endpoint]) -> dict[str, Any]:
    with blaming("TensorFlow cannot build the signatures"):
        functions = {name: _concrete(endpoint) for name, endpoint in endpoints.items()}
    # Such a graph would pass verification here, where the Python function exists, and fail on every server.
    if _ops(functions) & _PYTHON_OPS:
        raise Unimplemented(
            "The model calls Python through tf.py_function or tf.numpy_function, which a SavedModel cannot hold. "
            "Rewrite that step with TensorFlow operations."
        )
    return functions


def changes_state(functions: Mapping[str, Any]) -> bool:
    return any(op.startswith(_WRITING_OPS) for op in _ops(functions))


def decodes_images(functions: Mapping[str, Any]) -> bool:
    return not _ops(functions).isdisjoint(IMAGE_DECODERS)


def save(functions: Mapping[str, Any], endpoints: Mapping[str, Endpoint], folder: Path) -> None:
    """Only what the signatures use is saved: no optimizer, and none of the per-layer graphs that slow a load."""
    root = tf.Module()
    root.weights = list({id(each): each for function in functions.values() for each in function.variables}.values())
    root.tables = [table for function in functions.values() for table in _tables(function)]
    root.owners = [endpoint.owner for endpoint in endpoints.values() if endpoint.owner is not None]
    with blaming("TensorFlow cannot save the model"):
        tf.saved_model.save(root, str(folder), dict(functions))
    _correct_signatures(folder, endpoints)


def _concrete(endpoint: Endpoint) -> Any:
    def signature(*tensors: Any) -> Any:
        return endpoint.call(dict(zip(endpoint.inputs, tensors, strict=True)))

    specs = [
        tf.TensorSpec(endpoint.inputs[alias].shape, endpoint.inputs[alias].dtype, name)
        for alias, name in _argument_names(endpoint).items()
    ]
    return tf.function(signature, autograph=False).get_concrete_function(*specs)


def _argument_names(endpoint: Endpoint) -> dict[str, str]:
    """By alias. TensorFlow makes an op's name and a lower-case Python parameter of each, so not every alias will do."""
    lowered = [alias.lower() for alias in endpoint.inputs]
    return {
        alias: alias if _is_parameter(lower) and lowered.count(lower) == 1 else f"salver_input_{position}"
        for position, (alias, lower) in enumerate(zip(endpoint.inputs, lowered, strict=True))
    }


def _is_parameter(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z][a-z0-9_]*", name)) and not keyword.iskeyword(name) and name != "self"


def _ops(functions: Mapping[str, Any]) -> set[str]:
    return {node.op for function in functions.values() for node in graph_nodes(function.graph.as_graph_def())}


def _tables(function: Any) -> list[Any]:
    """A function holds only the handles of its lookup tables. TensorFlow links each back to its table, privately."""
    links = (getattr(handle, "_parent_trackable", None) for handle in function.captured_inputs)
    return [table for link in links if link and (table := link()) is not None]


def _correct_signatures(folder: Path, endpoints: Mapping[str, Endpoint]) -> None:
    """Put in what `tf.saved_model.save` cannot write: methods other than Predict, and any text as an input's alias."""
    path = folder / "saved_model.pb"
    model = SavedModel.FromString(path.read_bytes())
    corrected = False
    for name, endpoint in endpoints.items():
        signature = model.meta_graphs[0].signature_def[name]
        corrected |= signature.method_name != endpoint.method or set(signature.inputs) != set(endpoint.inputs)
        signature.method_name = endpoint.method
        for alias, argument in _argument_names(endpoint).items():
            if alias != argument:
                signature.inputs[alias].CopyFrom(signature.inputs[argument])
                del signature.inputs[argument]
    if corrected:
        path.write_bytes(model.SerializeToString(deterministic=True))
        (folder / "fingerprint.pb").unlink(missing_ok=True)  # optional, and no longer true
