"""RetinaNet (Lin et al., 2017) at the sizes keras-retinanet uses: ResNet-50, a feature pyramid, two heads, then NMS."""

import itertools
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf
from keras import layers

_CLASSES = 80
_WIDTH = 256
_STRIDES = 8, 16, 32, 64, 128
_ANCHOR_SHAPES = list(itertools.product((0.5, 1, 2), (1, 2 ** (1 / 3), 2 ** (2 / 3))))  # aspect and scale
_SCORE_THRESHOLD = 0.05
_OVERLAP_THRESHOLD = 0.5
_DETECTIONS = 300
_CANDIDATES = 1000  # in a picture, above the threshold, so that NMS has work to do


def network(backbone: keras.Model, pictures: np.ndarray) -> keras.Model:
    """From pixels to each anchor's box offsets and class logits. The pictures set the scale of both."""
    levels = _pyramid([backbone.get_layer(f"conv{name}_out").output for name in ("3_block4", "4_block6", "5_block3")])
    (offsets, offset_layer), (logits, logit_layer) = _head(levels, 4), _head(levels, _CLASSES)
    model = keras.Model(backbone.input, [offsets, logits])

    offsets, logits = map(np.asarray, model(pictures))
    offset_layer.kernel.assign(offset_layer.kernel / offsets.std())
    logit_layer.kernel.assign(logit_layer.kernel / logits.std())
    cut = np.quantile(logits / logits.std(), 1 - _CANDIDATES / logits[0].size)
    logit_layer.bias.assign(logit_layer.bias + np.log(_SCORE_THRESHOLD / (1 - _SCORE_THRESHOLD)) - cut)
    return model


def detector(side: int) -> Callable[[Sequence[tf.Tensor]], dict[str, tf.Tensor]]:
    """From the network's outputs to the best detections in each picture, padded with -1."""
    anchors = _anchors(side)
    sizes = np.tile(anchors[:, 2:] - anchors[:, :2], 2)

    def detect(outputs: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        offsets, logits = outputs
        boxes = tf.clip_by_value(0.2 * offsets * sizes + anchors, 0, side - 1)
        kinds = {"boxes": tf.float32, "scores": tf.float32, "labels": tf.int32}
        return tf.map_fn(lambda each: _suppress(*each), (boxes, tf.sigmoid(logits)), fn_output_signature=kinds)

    return detect


def _convolution(filters: int, size: int = 3, **options: object) -> layers.Conv2D:
    return layers.Conv2D(filters, size, padding="same", kernel_initializer="he_normal", **options)


def _pyramid(stages: Sequence[keras.KerasTensor]) -> list[keras.KerasTensor]:
    merged = [_convolution(_WIDTH, 1)(stages[-1])]
    for stage in reversed(stages[:-1]):
        coarser = layers.Resizing(*stage.shape[1:3], interpolation="nearest")(merged[0])
        merged.insert(0, _convolution(_WIDTH, 1)(stage) + coarser)
    sixth = _convolution(_WIDTH, strides=2)(stages[-1])
    seventh = _convolution(_WIDTH, strides=2)(layers.ReLU()(sixth))
    return [*(_convolution(_WIDTH)(each) for each in merged), sixth, seventh]


def _head(levels: Sequence[keras.KerasTensor], values: int) -> tuple[keras.KerasTensor, layers.Conv2D]:
    """Some values for each anchor, from layers that all levels share; and the last of those layers."""
    stack = [*(_convolution(_WIDTH, activation="relu") for _ in range(4)), _convolution(len(_ANCHOR_SHAPES) * values)]
    outputs = []
    for level in levels:
        for layer in stack:
            level = layer(level)
        outputs.append(layers.Reshape((-1, values))(level))
    return layers.Concatenate(axis=1)(outputs), stack[-1]


def _anchors(side: int) -> np.ndarray:
    corners = []
    for stride in _STRIDES:
        centres = np.arange(0, side, stride) + stride / 2
        for y, x, (aspect, scale) in itertools.product(centres, centres, _ANCHOR_SHAPES):
            half_width, half_height = 2 * stride * scale / aspect**0.5, 2 * stride * scale * aspect**0.5
            corners.append((x - half_width, y - half_height, x + half_width, y + half_height))
    return np.array(corners, np.float32)


def _suppress(boxes: tf.Tensor, scores: tf.Tensor) -> dict[str, tf.Tensor]:
    """One NMS op for each class, as in keras-retinanet's exported graphs."""
    survivors = []
    for label in range(_CLASSES):
        likely = tf.where(scores[:, label] > _SCORE_THRESHOLD)[:, 0]
        candidates = tf.gather(boxes, likely), tf.gather(scores[:, label], likely)
        kept = tf.gather(likely, tf.image.non_max_suppression(*candidates, _DETECTIONS, _OVERLAP_THRESHOLD))
        survivors.append(tf.stack([kept, tf.fill(tf.shape(kept), np.int64(label))], axis=1))
    pairs = tf.concat(survivors, axis=0)  # anchor and label
    count = tf.minimum(_DETECTIONS, tf.shape(pairs)[0])
    best_scores, order = tf.math.top_k(tf.gather_nd(scores, pairs), count)
    best = tf.cast(tf.gather(pairs, order), tf.int32)

    def padded(values: tf.Tensor, *trailing: int) -> tf.Tensor:
        padding = [[0, _DETECTIONS - count], *([0, 0] for _ in trailing)]
        return tf.ensure_shape(tf.pad(values, padding, constant_values=-1), [_DETECTIONS, *trailing])

    return {
        "boxes": padded(tf.gather(boxes, best[:, 0]), 4),
        "scores": padded(best_scores),
        "labels": padded(best[:, 1]),
    }
