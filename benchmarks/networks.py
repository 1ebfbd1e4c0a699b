"""The benchmark's networks. They are untrained, but weighted so that their answers depend on their inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from benchmarks import retinanet, samples


@dataclass(frozen=True)
class Network:
    model: keras.Model
    before: Callable[[tf.Tensor], tf.Tensor] = lambda x: x
    takes: tf.TensorSpec | None = None  # when `before` changes it
    after: Callable[[Any], dict[str, tf.Tensor]] = lambda y: {"y": y}


def double() -> Network:
    x = keras.Input((3,))
    return Network(keras.Model(x, x * 2.0))


def mlp() -> Network:
    return Network(keras.Sequential([keras.Input((784,)), layers.Dense(256, activation="relu"), layers.Dense(10)]))


def cnn() -> Network:
    x = y = keras.Input((28, 28, 1))
    for filters in 32, 64:
        y = layers.MaxPooling2D()(layers.Conv2D(filters, 3, activation="relu")(y))
    return Network(keras.Model(x, layers.Dense(10)(layers.Flatten()(y))))


class Positions(layers.Layer):
    def build(self, shape: tuple[int, ...]) -> None:
        self.table = self.add_weight(shape=shape[1:], initializer="uniform")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x + self.table


def transformer(width: int = 256, depth: int = 4, heads: int = 4) -> Network:
    x = keras.Input((samples.TOKENS,), dtype="int32")
    y = Positions()(layers.Embedding(samples.VOCABULARY, width)(x))
    for _ in range(depth):
        y = layers.LayerNormalization()(y + layers.MultiHeadAttention(heads, width // heads)(y, y))
        y = layers.LayerNormalization()(y + layers.Dense(width)(layers.Dense(4 * width, activation="gelu")(y)))
    return Network(keras.Model(x, layers.Dense(10)(layers.GlobalAveragePooling1D()(y))))


def mobilenet() -> Network:
    return Network(_calibrated(keras.applications.MobileNetV2(weights=None)))


def resnet() -> Network:
    return Network(_calibrated(keras.applications.ResNet50(weights=None)))


def jpeg() -> Network:
    def decode(data: tf.Tensor) -> tf.Tensor:
        return tf.image.resize(tf.io.decode_jpeg(data, channels=3), (224, 224))

    def before(batch: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(decode, batch, fn_output_signature=tf.float32) / 127.5 - 1

    return Network(mobilenet().model, before, tf.TensorSpec([None], tf.string, name="x"))


def detector(side: int = 320) -> Network:
    pictures = _pictures(side)
    backbone = keras.applications.ResNet50(include_top=False, weights=None, input_shape=(side, side, 3))
    _set_statistics(backbone, pictures)
    return Network(retinanet.network(backbone, pictures), after=retinanet.detector(side))


def _pictures(side: int) -> np.ndarray:
    return np.concatenate([samples.pixels(seed, side) for seed in range(100, 108)])


def _set_statistics(model: keras.Model, pictures: np.ndarray) -> None:
    """Give batch normalisation real statistics. Without them the signal dies, and every class scores 0.001."""
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0  # one batch sets the moving averages
            # A random network whose ReLUs are half off amplifies rounding errors far more than a trained one.
            layer.beta.assign(tf.ones_like(layer.beta))
    model(pictures, training=True)


def _calibrated(model: keras.Model) -> keras.Model:
    """Make a classifier's scores differ clearly from one picture to the next."""
    pictures = _pictures(224)
    _set_statistics(model, pictures)
    head = model.layers[-1]
    logits = np.asarray(keras.Model(model.input, head.input)(pictures)) @ head.kernel.numpy()
    gain = 1.5 / logits.std(axis=0).mean()
    head.kernel.assign(head.kernel * gain)
    head.bias.assign(-gain * logits.mean(axis=0))
    return model


# The second ResNet differs only by its seed: to a server it is a new version, which no cached verdict covers.
NETWORKS: dict[str, Callable[[], Network]] = {
    "double": double,
    "mlp": mlp,
    "cnn": cnn,
    "transformer": transformer,
    "mobilenet": mobilenet,
    "resnet": resnet,
    "resnet-next": resnet,
    "jpeg": jpeg,
    "retinanet": detector,
}
