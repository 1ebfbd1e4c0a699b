"""The two models of a soak. Each version has its own weights, and NumPy works out what it must answer."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.samples import Tensor

LABELS = ("low", "high")


class Model:
    name: str
    width: int  # of an input row
    shapes: tuple[tuple[int, ...], ...]  # of the weights

    def __init__(self, models: Path) -> None:
        self.base_path = models / self.name
        # Between them lie the versions that may answer: the highest seen to serve, and the highest on disk.
        self.serving = self.newest = 0
        self._module = tf.Module()
        self._variables = self._module.weights = [tf.Variable(tf.zeros(shape)) for shape in self.shapes]
        self._signatures = self._traced()

    def publish_next(self) -> None:
        for variable, value in zip(self._variables, _weights(self.shapes, self.newest + 1), strict=True):
            variable.assign(value)
        tf.saved_model.save(self._module, str(self.base_path / "draft"), self._signatures)
        self.newest += 1
        (self.base_path / "draft").rename(self.base_path / str(self.newest))

    def expected(self, version: int, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _traced(self) -> dict[str, object]:
        raise NotImplementedError


class Convolutions(Model):
    """A network that is raced. The engines are close on it, so some versions go to each."""

    name, width, shapes = "convolutions", 784, ((3, 3, 1, 32), (3, 3, 32, 32), (3, 3, 32, 16))

    def expected(self, version: int, x: Tensor) -> Tensor:
        x = x.reshape(-1, 28, 28, 1)
        for kernel in _weights(self.shapes, version):
            x = np.tensordot(sliding_window_view(x, (3, 3), (1, 2)), kernel, ((4, 5, 3), (0, 1, 2)))
            x = x / (1 + np.exp(-x))
        return x.mean((1, 2))

    def _traced(self) -> dict[str, object]:
        def predict(x):
            x = tf.reshape(x, (-1, 28, 28, 1))
            for kernel in self._variables:
                x = tf.nn.conv2d(x, kernel, 1, "VALID")
                x = x * tf.sigmoid(x)
            return {"y": tf.reduce_mean(x, (1, 2))}

        return {"serving_default": _concrete(predict, tf.TensorSpec((None, self.width), tf.float32, "x"))}


class Linear(Model):
    """Variables on TensorFlow, behind predict, classify and regress. Two megabytes of them make a leak show."""

    name, width, shapes = "linear", 4, ((4, 2), (500_000,))

    def expected(self, version: int, x: Tensor) -> Tensor:
        matrix, offsets = _weights(self.shapes, version)
        return (x[:, :, None] * matrix).sum(1) + offsets[:2]

    def _traced(self) -> dict[str, object]:
        matrix, offsets = self._variables

        def scores(x):
            return tf.reduce_sum(x[:, :, None] * matrix, 1) + offsets[:2]

        def parsed(inputs):
            return scores(tf.io.parse_example(inputs, {"x": tf.io.FixedLenFeature([self.width], tf.float32)})["x"])

        def classify(inputs):
            return {"classes": tf.tile([LABELS], (tf.size(inputs), 1)), "scores": parsed(inputs)}

        rows, examples = tf.TensorSpec((None, self.width), tf.float32, "x"), tf.TensorSpec([None], tf.string, "inputs")
        return {
            "serving_default": _concrete(lambda x: {"y": scores(x)}, rows),
            "classify": _concrete(classify, examples),
            "regress": _concrete(lambda inputs: {"outputs": parsed(inputs)[:, :1]}, examples),
        }


def _concrete(function: object, spec: tf.TensorSpec) -> object:
    return tf.function(function, autograph=False).get_concrete_function(spec)


@lru_cache(8)
def _weights(shapes: tuple[tuple[int, ...], ...], version: int) -> list[Tensor]:
    random = np.random.default_rng(version)
    return [random.standard_normal(shape, np.float32) / np.float32(np.prod(shape[:-1]) ** 0.5) for shape in shapes]
