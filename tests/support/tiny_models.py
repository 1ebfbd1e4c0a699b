"""Small SavedModels, written op by op in milliseconds, without importing TensorFlow's Python."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from salver.engines.backend import Threads
from salver.engines.settings import EngineSettings
from salver.engines.tensorflow.session import Session
from salver.wire.dtypes import string_array
from salver.wire.proto.messages import SavedModel
from salver.wire.proto.tensors import to_proto

FLOAT = {"type": 1}


def op(name, kind, *inputs, **attributes):
    return {"name": name, "op": kind, "input": inputs, "attr": attributes}


def constant(name, array):
    tensor = to_proto(np.asarray(array))
    return op(name, "Const", value={"tensor": tensor}, dtype={"type": tensor.dtype})


def dims(shape):
    return {"dim": [{"size": size} for size in shape]}


def placeholder(name, shape=(-1,)):
    return op(name, "Placeholder", dtype=FLOAT, shape={"shape": dims(shape)})


def signature(output="y", shape=(-1,)):
    """From the float `x` to the float `y`."""
    return {
        "inputs": {"x": {"name": "x:0", "dtype": 1, "tensor_shape": dims(shape)}},
        "outputs": {"y": {"name": f"{output}:0", "dtype": 1, "tensor_shape": {"unknown_rank": True}}},
        "method_name": "tensorflow/serving/predict",
    }


def write_model(folder, nodes, signatures=None, variables=None, assets=None):
    """`variables` are float32 arrays and `assets` are texts, by name. The folder appears all at once."""
    folder = Path(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix="draft", dir=folder.parent))
    graph = {"signature_def": signatures or {"serving_default": signature()}, "asset_file_def": []}
    if variables:
        _save_variables(draft, variables)
        nodes = [*nodes, *_restoring(variables)]
        graph["saver_def"] = {"filename_tensor_name": "prefix:0", "restore_op_name": "restore"}
    for index, (name, text) in enumerate((assets or {}).items()):
        (draft / "assets").mkdir(exist_ok=True)
        (draft / "assets" / name).write_text(text)
        nodes = [*nodes, constant(f"asset{index}", string_array([name.encode()], ()))]
        graph["asset_file_def"].append({"tensor_info": {"name": f"asset{index}:0"}, "filename": name})
    _write_graph(draft, nodes, **graph)
    return draft.rename(folder)


def write_scaler(folder, factor, megabytes=0, assets=None):
    """`y = x * factor`, with the factor in a variable, and so many megabytes of other variables."""
    ballast = {f"ballast{index}": np.ones(250_000, np.float32) for index in range(megabytes)}
    nodes = [placeholder("x"), op("y", "Mul", "x", "factor", T=FLOAT)]
    return write_model(folder, nodes, variables={"factor": np.array(factor, np.float32), **ballast}, assets=assets)


def write_accumulator(folder):
    """Each run adds 1 to a variable, and answers `x` plus that count."""
    nodes = [placeholder("x"), constant("one", np.float32(1)), op("counted", "AssignAdd", "count", "one", T=FLOAT)]
    nodes.append(op("y", "AddV2", "x", "counted", T=FLOAT))
    return write_model(folder, nodes, variables={"count": np.array(0, np.float32)})


def endless_loop(output):
    """Nodes that pass `x` round a loop until it is large, which it never becomes."""
    frame = {"frame_name": {"s": b"loop"}}
    return [
        op("enter", "Enter", "x", T=FLOAT, **frame),
        op("merge", "Merge", "enter", "again", T=FLOAT, N={"i": 2}),
        constant("limit", np.float32(1e9)) | {"input": ["^merge"]},
        constant("axis", np.int32(0)) | {"input": ["^merge"]},
        op("largest", "Max", "merge", "axis", T=FLOAT),
        op("small", "Less", "largest", "limit", T=FLOAT),
        op("condition", "LoopCond", "small"),
        op("switch", "Switch", "merge", "condition", T=FLOAT),
        op("body", "Identity", "switch:1", T=FLOAT),
        op("again", "NextIteration", "body", T=FLOAT),
        op(output, "Exit", "switch", T=FLOAT),
    ]


def copy_at_once(source, folder):
    draft = Path(folder).with_name("draft")
    shutil.copytree(source, draft)
    return draft.rename(folder)


def remove_at_once(folder):
    shutil.rmtree(folder.rename(folder.with_name("removed")))


def _write_graph(folder, nodes, **fields):
    graph_def = {"node": nodes, "versions": {"producer": 1000}}
    meta_graph = {"meta_info_def": {"tags": ["serve"]}, "graph_def": graph_def, **fields}
    model = SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())


def _checkpoint_names(variables, prefix=b""):
    return [
        constant("prefix", string_array([prefix], ())),
        constant("names", string_array([name.encode() for name in variables])),
        constant("slices", string_array([b""] * len(variables))),
    ]


def _restoring(variables):
    dtypes = {"list": {"type": [1] * len(variables)}}
    nodes = [*_checkpoint_names(variables), op("stored", "RestoreV2", "prefix", "names", "slices", dtypes=dtypes)]
    for port, (name, array) in enumerate(variables.items()):
        nodes.append(op(name, "VariableV2", dtype=FLOAT, shape={"shape": dims(array.shape)}))
        nodes.append(op(f"set_{name}", "Assign", name, f"stored:{port}", T=FLOAT))
    return [*nodes, op("restore", "NoOp", *(f"^set_{name}" for name in variables))]


def _save_variables(folder, variables):
    """TensorFlow writes the checkpoint, from a graph that does only that."""
    (folder / "variables").mkdir()
    nodes = _checkpoint_names(variables, bytes(folder / "variables/variables"))
    nodes += [placeholder(name, array.shape) for name, array in variables.items()]
    dtypes = {"list": {"type": [1] * len(variables)}}
    _write_graph(folder, [*nodes, op("save", "SaveV2", "prefix", "names", "slices", *variables, dtypes=dtypes)])
    session = Session(folder, ["serve"], EngineSettings().config_proto())
    session.bind(list(variables), [], ["save"]).run(list(variables.values()), Threads.POOL)
    session.close()
