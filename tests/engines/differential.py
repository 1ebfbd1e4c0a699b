"""One function of float tensors, run three ways: on OpenVINO as a core, on TensorFlow, and in float64."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import tensorflow as tf

from salver.engines.backend import Threads
from salver.engines.openvino.conversion import convert
from salver.engines.openvino.ops import ADMITTED
from salver.engines.openvino.runtime import OpenVinoCore
from salver.engines.tensorflow.session import registered_ops
from salver.graph.dense_core import CoreFinder
from salver.graph.flat import FEED, FlatGraph, GraphIndex
from salver.savedmodel.signatures import Signature
from salver.savedmodel.specs import TensorSpec
from salver.wire.proto.messages import SavedModel

tf1 = tf.compat.v1
known_ops = cache(registered_ops)
_PLAIN = tf1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})

# Values by name, from a generator and a shape. The first two are ordinary.
VALUES = {
    "normal": lambda r, shape: r.standard_normal(shape),
    "positive": lambda r, shape: r.uniform(0.1, 3, shape),
    "negative": lambda r, shape: r.uniform(-30, -0.1, shape),
    "a sweep": lambda r, shape: r.uniform(-110, 110, shape),
    "offset": lambda r, shape: 1000 + r.standard_normal(shape),
    "whole": lambda r, shape: r.integers(-3, 4, shape),
    "small": lambda r, shape: _spread(r, shape, -9, -1),
    "tiny": lambda r, shape: _spread(r, shape, -25, -15),
    "denormal": lambda r, shape: _spread(r, shape, -45, -36),
    "large": lambda r, shape: _spread(r, shape, 2, 7),
    "wide and positive": lambda r, shape: abs(_spread(r, shape, -28, 6)),
    "vast": lambda r, shape: _spread(r, shape, 12, 15),
    "huge": lambda r, shape: _spread(r, shape, 18, 38.5),
    "one NaN": lambda r, shape: _with_one(r, shape, np.nan),
    "one infinity": lambda r, shape: _with_one(r, shape, -np.inf),
}


def _spread(random, shape, lowest, highest):
    return random.choice([-1, 1], shape) * 10 ** random.uniform(lowest, highest, shape)


def _with_one(random, shape, value):
    array = np.array(random.uniform(0.1, 3, shape))
    array.flat[random.integers(array.size)] = value
    return array


def draw(kind, shapes, seed=0):
    random = np.random.default_rng(seed)
    return [np.asarray(VALUES[kind](random, shape), np.float32) for shape in shapes]


def weights(like, *shape, seed=0):
    """The same float32 numbers, in the dtype of `like`."""
    return tf.constant(np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32), like.dtype)


class Traced:
    def __init__(self, function, shapes):
        """`shapes` has one for each argument, with None for a size that varies."""
        with tf.Graph().as_default() as self._graph:
            self._feeds, self._fetches = self._trace(function, shapes, tf.float32)
            graph_def = self._graph.as_graph_def().SerializeToString()
            self._feeds64, self._fetches64 = self._trace(function, shapes, tf.float64)
        self._session = tf1.Session(graph=self._graph, config=_PLAIN)
        self._model = SavedModel()
        meta_graph = self._model.meta_graphs.add()
        meta_graph.graph_def.ParseFromString(graph_def)
        specs = [
            {str(number): TensorSpec(tensor.name, "float32", None) for number, tensor in enumerate(tensors)}
            for tensors in (self._feeds, self._fetches)
        ]
        self.graph = FlatGraph(GraphIndex(meta_graph, known_ops()), Signature(*specs))
        self.finder = CoreFinder(self.graph, ADMITTED)
        self.nodes = [node for node in self.graph.nodes if node in self.finder.varying and node.op != FEED]

    @staticmethod
    def _trace(function, shapes, dtype):
        feeds = [tf1.placeholder(dtype, shape) for shape in shapes]
        return feeds, tf.nest.flatten(function(*feeds))

    def save(self, folder):
        """As a SavedModel, whose inputs and outputs are called 0, 1 and so on."""
        [meta_graph] = self._model.meta_graphs
        meta_graph.meta_info_def.tags.append("serve")
        signature = meta_graph.signature_def["serving_default"]
        for infos, tensors in (signature.inputs, self._feeds), (signature.outputs, self._fetches):
            for number, tensor in enumerate(tensors):
                info = infos[str(number)]
                info.name, info.dtype = tensor.name, tensor.dtype.as_datatype_enum
                info.tensor_shape.ParseFromString(tensor.shape.as_proto().SerializeToString())
        (folder / "saved_model.pb").write_bytes(self._model.SerializeToString())
        return folder

    def compile(self, samples):
        """Every op that depends on an argument goes to OpenVINO, so each must be admitted."""
        assert not [node.op for node in self.nodes if node not in self.finder.eligible]
        self._core = core = self.finder.around(set(self.nodes))
        self._order = [list(self.graph.feeds.values()).index(tensor) for tensor in core.inputs]
        constants = map(np.asarray, self._session.run([f"{node.name}:{port}" for node, port in core.constants]))
        with tempfile.TemporaryDirectory() as folder:
            file, versions = Path(folder, "core.xml"), self.graph.index.graph_def.versions
            convert(core, list(constants), [samples[position] for position in self._order], versions, file)
            self._compiled = OpenVinoCore.read(file, cpus=2)
        return self

    def on_openvino(self, arrays, threads=Threads.ONE):
        """None where it leaves the request to TensorFlow."""
        inputs = [arrays[position] for position in self._order]
        outputs = self._compiled.run(inputs, threads) if self._compiled.accepts(inputs) else None
        return outputs and [outputs[self._core.outputs.index(tensor)] for tensor in self.graph.fetches.values()]

    def on_tensorflow(self, arrays):
        return self._session.run(self._fetches, dict(zip(self._feeds, arrays, strict=True)))

    def in_float64(self, arrays):
        return self._session.run(self._fetches64, dict(zip(self._feeds64, arrays, strict=True)))

    def fault(self, arrays, actual, absolute=0.0):
        """How `actual` is wrong, if it is.

        It may be off by a few last bits, by as much as TensorFlow is, and by what the inputs' last bits can change.
        """
        random, reference, exact = np.random.default_rng(0), self.on_tensorflow(arrays), self.in_float64(arrays)
        if not all(np.isfinite(array).all() for array in reference):
            return "TensorFlow's answer is not finite"
        if [(a.shape, a.dtype) for a in actual] != [(a.shape, a.dtype) for a in reference]:
            return f"shapes {[a.shape for a in actual]} are not {[a.shape for a in reference]}"
        errors = [
            abs(ours - truth) - 4 * abs(theirs - truth) - 1e-6 * abs(truth) - absolute - 1e-30
            for ours, theirs, truth in zip(actual, reference, exact, strict=True)
        ]
        for _ in range(12):
            if all((error <= 0).all() for error in errors):
                return None
            nudged = self.in_float64([array * (1 + 4e-6 * random.standard_normal(array.shape)) for array in arrays])
            errors = [
                np.where(error <= abs(moved - truth), 0, error)
                for error, moved, truth in zip(errors, nudged, exact, strict=True)
            ]
        for error, ours, theirs, truth in zip(errors, actual, reference, exact, strict=True):
            if not (error <= 0).all():
                place = np.argmax(np.nan_to_num(error / (abs(truth) + 1e-30), nan=np.inf))
                return f"{ours.flat[place]} is not {truth.flat[place]}, where TensorFlow has {theirs.flat[place]}"
        return None
