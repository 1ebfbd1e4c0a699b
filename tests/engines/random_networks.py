"""Seeded random networks, on both engines. To try many: `python -m tests.engines.random_networks FIRST COUNT`."""

import sys
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import tensorflow as tf

from salver.engines.backend import Threads
from salver.errors import InvalidArgument
from tests.engines.differential import draw, weights
from tests.engines.forced import Forced

nn = tf.nn
_KINDS = ["normal", "positive", "a sweep", "whole", "small", "large", "huge", "one NaN"]


def _kernel(r, x, *shape):
    return weights(x, *shape, seed=r.randrange(1000)) / np.prod(shape[:-1]) ** 0.5


def _window(r):
    return {"strides": r.choice([1, 1, 2, 3]), "padding": r.choice(["SAME", "SAME", "VALID"])}


def convolution(r, x):
    size = r.choice([(1, 1), (3, 3), (r.randint(1, 3), r.randint(1, 4))])
    y = nn.conv2d(x, _kernel(r, x, *size, x.shape[-1], r.choice([1, 3, 8, 17])), **_window(r))
    return nn.bias_add(y, _kernel(r, y, y.shape[-1])) if r.random() < 0.7 else y


def depthwise(r, x):
    stride = r.randint(1, 2)
    return nn.depthwise_conv2d(x, _kernel(r, x, 3, 3, x.shape[-1], r.randint(1, 2)), [1, stride, stride, 1], "SAME")


def u_net(r, x):
    window, kernel = _window(r), _kernel(r, x, *[r.randint(2, 4)] * 2, x.shape[-1], 5)
    return x + nn.conv2d_transpose(activation(r, nn.conv2d(x, kernel, **window)), kernel, tf.shape(x), **window)


def residual(r, x):
    return x + nn.conv2d(activation(r, x), _kernel(r, x, *[r.choice([1, 3])] * 2, x.shape[-1], x.shape[-1]), 1, "SAME")


def dense(r, x):
    return tf.einsum("abcd,de->abce", x, _kernel(r, x, x.shape[-1], r.randint(1, 9)))


def attention(r, x):
    query, key = (tf.einsum("abcd,de->abce", x, _kernel(r, x, x.shape[-1], 4)) for _ in range(2))
    return nn.softmax(tf.matmul(tf.tanh(query), tf.tanh(key), transpose_b=True) * 0.5) @ x


def pool(r, x):
    return r.choice([nn.max_pool2d, nn.avg_pool2d])(x, r.randint(1, 3), **_window(r))


def resize(r, x):
    size = r.choice([[r.randint(2, 23), r.randint(2, 23)], tf.shape(x)[1:3] * 2])
    op = r.choice([tf.raw_ops.ResizeNearestNeighbor, tf.raw_ops.ResizeBilinear])
    return tf.cast(op(images=x, size=size, half_pixel_centers=r.random() < 0.5), x.dtype)


def rearrange(r, x):
    paddings = [[0, 0], [r.randint(0, 1), 1], [1, r.randint(0, 1)], [0, 0]]
    cut = slice(r.choice([None, 1, -3]), r.choice([None, 99]), r.choice([1, 2]))
    return r.choice(
        [
            lambda: tf.pad(x, paddings, r.choice(["CONSTANT", "SYMMETRIC"])),
            lambda: tf.transpose(x, [0, 2, 1, 3]),
            lambda: x[:, cut, ::-1],
            lambda: nn.log_softmax(x, r.randint(1, 3)),
            lambda: tf.tile(x, [1, 2, 1, 1]),
            lambda: tf.reduce_mean(x, r.randint(1, 2))[:, None],
            lambda: x[:, :, -1][:, None],
            lambda: tf.concat([x, activation(r, x)], r.choice([1, 3])),
            lambda: tf.reshape(x, [tf.shape(x)[0], -1, 1, x.shape[-1]]),
        ]
    )()


def normalize(r, x):
    mean, variance = nn.moments(x, r.choice([[1, 2], [1, 2, 3]]), keepdims=True)
    return r.choice(
        [
            lambda: nn.batch_normalization(x, mean, variance, *[_kernel(r, x, x.shape[-1])] * 2, 1e-2),
            lambda: x * tf.math.rsqrt(tf.reduce_mean(x**2, -1, True) + 1e-2),
            lambda: x * _kernel(r, x, x.shape[-1]) + _kernel(r, x, x.shape[-1]),
            lambda: x * tf.sigmoid(dense(Random(0), tf.reduce_max(x, [1, 2], True))[..., :1]),
        ]
    )()


def activation(r, x):
    slopes = _kernel(r, x, x.shape[-1])
    return r.choice(
        [
            *(nn.relu, nn.relu6, nn.leaky_relu, nn.softplus, nn.softsign, nn.silu, nn.gelu, tf.tanh, tf.sigmoid, abs),
            lambda x: nn.elu(x) + 0.5,
            lambda x: nn.gelu(x, approximate=True),
            lambda x: x * nn.relu6(x + 3) * 0.16667,
            lambda x: x * tf.tanh(nn.softplus(x)),
            lambda x: nn.relu(x) + slopes * -nn.relu(-x),
            lambda x: nn.relu(tf.sqrt(x + 6)),
            lambda x: nn.relu6(tf.exp(x)),
            lambda x: tf.minimum(x**3, 4),
            lambda x: x / (x * x + 0.5),
            lambda x: tf.math.log(x * x + 1),
        ]
    )(x)


_LAYERS = [*[convolution, activation] * 3, depthwise, u_net, dense, attention, pool, resize, rearrange, normalize]
_LAYERS += [rearrange, residual, pool]
_HEADS = [
    lambda x: x,
    lambda x: nn.softmax(tf.reduce_mean(x, [1, 2])),
    lambda x: nn.softplus(8 * x),
    lambda x: [x, tf.sigmoid(x) * 1e-6],
    lambda x: tf.math.top_k(tf.reshape(x, [tf.shape(x)[0], -1]), 1).values,
]


def network(seed):
    def function(x):
        r = Random(seed)
        layers = [*r.choices(_LAYERS, k=r.randint(2, 9)), convolution]
        r.shuffle(layers)
        for layer in layers:
            x = layer(r, x)
        return r.choice(_HEADS)(x)

    return function


def engines_that_answered(seed, folder):
    """Fails at a difference. The sizes come in a row, on one compiled model."""
    r, engines = Random(seed), Counter()
    side, fixed = r.randint(6, 14), r.random() < 0.4
    shapes = [(1, side, side, 3), (1, side + 1, side + 1, 3), (2, r.randint(1, 9), r.randint(9, 19), 3)]
    stated = r.choice([(None, 19, 20, 3), (1, 19, 20, 3)]) if fixed else (None, None, None, 3)
    shapes = [(stated[0] or rows, 19, 20, 3) for rows in (1, 2)] if fixed else shapes
    try:
        model = Forced(folder, network(seed), stated, *draw("normal", [(1, 19, 20, 3)]), r.choice([*Threads][:2]))
    except (ValueError, InvalidArgument, RuntimeError):  # its windows outgrow its images, or it does not convert
        return engines
    for number, shape in enumerate([*shapes, shapes[0]]):
        for kind in "normal", *r.sample(_KINDS, 3):
            [x] = draw(kind, [shape], seed + number)
            try:
                reference = model.on_tensorflow(x)
            except InvalidArgument:
                continue
            exact = model.traced.in_float64([x])
            if any(map(_is_noise, reference, exact)):
                continue
            model.examine(x)  # which holds each value to its own tolerance
            engine, outputs = model.run(x)
            engines[engine] += 1
            for arrays in zip(outputs, reference, exact, strict=True):
                assert engine == "tensorflow" or _as_right(*arrays), f"seed {seed}, {shape}, {kind}"
    model.model.close()
    return engines


def _is_noise(theirs, truth):
    """A softmax of logits in the millions, say, where TensorFlow's own answer has few right digits."""
    return np.isfinite(theirs).all() and abs(theirs - truth).max(initial=0) > 1e-4 * abs(truth).max(initial=0)


def _as_right(ours, theirs, truth):
    finite = np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return False
    ours, theirs, truth = (array[finite].astype(np.float64) for array in (ours, theirs, truth))
    allowed = 30 * abs(theirs - truth).max(initial=0) + 2e-5 * abs(truth).max(initial=0) + 1e-30
    return bool((abs(ours - truth) <= allowed).all())


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    totals = Counter()
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as folder:
            try:
                engines = engines_that_answered(seed, Path(folder))
                totals += engines + Counter(networks=bool(engines["openvino"]))
            except Exception as error:
                totals["failures"] += 1
                print(seed, type(error).__name__, " ".join(str(error).split())[-300:], flush=True)
    print(dict(totals))
