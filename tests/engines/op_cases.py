"""The cases of the differential test: each admitted op with each of its attributes, and the patterns that fuse."""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tests.engines.differential import weights as w

raw, nn = tf.raw_ops, tf.nn


class Case(NamedTuple):
    function: object
    calls: list  # in order, on one compiled model; each has a shape for each argument
    absolute: float = 0.0  # the error allowed next to 1, for a formula that TensorFlow rounds there too
    of_the_peak: float = 0.0  # the same, next to the largest input


def one(*shapes):
    return [[shape] for shape in shapes]


def grid(**choices):
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


VECTORS = one((1, 7), (3, 1031), (2, 16), (1, 7))
CUBES = one((2, 5, 7), (1, 9, 7), (3, 4, 7), (2, 5, 7))
IMAGES = one(
    *[(rows, side, other, 3) for rows, side, other in [(1, 7, 7), (1, 8, 8), (2, 9, 14), (1, 8, 7), (1, 7, 7)]]
)
DEEP_IMAGES = one((1, 7, 7, 20), (1, 8, 8, 20), (2, 13, 6, 20), (1, 7, 7, 20))
EVEN_IMAGES = one((1, 4, 6, 8), (2, 8, 2, 8), (1, 6, 6, 8))
VOLUMES = one((1, 5, 6, 7, 2), (2, 6, 5, 8, 2), (1, 7, 7, 7, 2))
BROADCASTS = [[(2, 1, 7), (1, 3, 7)], [(2, 3, 1), (2, 3, 19)], [(1, 1, 1), (4, 1, 33)], [(3, 5, 9), (3, 5, 9)]]
PAIRS = [[(2, 7), (2, 7)], [(1, 131), (1, 131)], [(3, 16), (3, 16)]]
EXPLICIT = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 2, 1, 0, 0]}
CASES = {}


def case(name, function, calls, absolute=0.0, of_the_peak=0.0):
    assert name not in CASES
    CASES[name] = Case(function, calls, absolute, of_the_peak)


def each(function, options):
    """One graph that applies the function with each choice of attributes."""
    return lambda *arguments: [function(*arguments, **choice) for choice in options]


def steps(*sizes):
    return [1, *sizes, 1]


# One element at a time

for op in tf.abs, tf.negative, nn.relu, nn.relu6, tf.sigmoid, nn.softplus, nn.softsign, tf.tanh, tf.exp, tf.square:
    case(op.__name__, op, VECTORS)
for op in tf.sqrt, tf.math.rsqrt, tf.math.reciprocal:
    case(op.__name__, op, VECTORS)
case("Elu", nn.elu, VECTORS, absolute=2e-7)
case("Selu", nn.selu, VECTORS, absolute=3e-7)
case("Erf", tf.math.erf, VECTORS, absolute=5e-7)
case("Erfc", tf.math.erfc, VECTORS, absolute=5e-7)
case("LeakyRelu", each(nn.leaky_relu, grid(alpha=[0.2, 0.0, -0.5, 3.0])), VECTORS)
case("ClipByValue", each(
    lambda x, ends: raw.ClipByValue(t=x, clip_value_min=ends[0], clip_value_max=ends[1]),
    grid(ends=[(-1.0, 0.5), (0.0, np.inf), (2.0, 2.0)]),
), VECTORS)  # fmt: skip
for exponent in 0.0, 1.0, 2.0, 3.0, 5.0, 0.5, -0.5, -1.0, -2.0, 0.75:
    case(f"Pow {exponent}", lambda x, exponent=exponent: x**exponent, VECTORS)
case("Pow of a vector", lambda x: x ** tf.constant([1, 2, 3, 0.5, 0, -1, 1.5], x.dtype), CUBES)
for op in raw.Add, raw.AddV2, raw.Sub, raw.Mul, raw.Maximum, raw.Minimum, raw.RealDiv, raw.SquaredDifference:
    name = op.__name__
    case(name, lambda x, y, op=op: op(x=x, y=y), BROADCASTS)
    case(
        f"{name} of a constant",
        lambda x, op=op: [op(x=x, y=w(x, 7)), op(x=w(x), y=x), op(x=x, y=w(x, 2, 1, 1, 1))],
        CUBES,
    )
case("Mul by 0 and 1", lambda x: [x * 0.0, x * 1.0 + 0.0, x - x, x * x], VECTORS)
case("AddN", lambda x, y: [tf.add_n([x, y]), tf.add_n([x, y, x])], PAIRS)
case("BiasAdd", lambda x: nn.bias_add(x, w(x, 7)), CUBES)
case("SelectV2", lambda x, y: tf.where([[[True]], [[False]]], x[:1], y[:1]), BROADCASTS)
case("forwarders", lambda x: raw.Snapshot(input=raw.PreventGradient(input=tf.stop_gradient(tf.identity(-x)))), VECTORS)

# Sums of products

for flips in grid(a=[False, True], b=[False, True]):

    def _flipped(shape, flip):
        return (*shape[:-2], *shape[:-3:-1]) if flip else shape

    def _calls(*batches, flips=flips):
        return [
            [_flipped((*x, rows, inner), flips["a"]), _flipped((*y, inner, columns), flips["b"])]
            for (x, y), (rows, inner, columns) in zip(batches, [(1, 7, 3), (5, 67, 17), (2, 1, 1)], strict=True)
        ]

    def _batched(x, y, flips=flips, ops=(raw.BatchMatMulV2, lambda **k: raw.BatchMatMulV3(Tout=k["x"].dtype, **k))):
        return [op(x=x, y=y, adj_x=flips["a"], adj_y=flips["b"]) for op in ops]

    case(f"MatMul {flips}", lambda x, y, f=flips: tf.matmul(x, y, f["a"], f["b"]), _calls(*[((), ())] * 3))
    case(f"BatchMatMul {flips}", lambda x, y, f=_batched: f(x, y, ops=[raw.BatchMatMul]), _calls(*[((2,), (2,))] * 3))
    case(f"BatchMatMulV2 {flips}", _batched, _calls(((2, 1), (3,)), ((1, 2), (1,)), ((2, 3), (3,))))
case(
    "MatMul of weights",
    lambda x: [x[0] @ w(x, 7, 33), x @ w(x, 7, 1), tf.matmul(w(x, 5, 7), x, transpose_b=True)],
    CUBES,
)
case("Einsum of weights", each(
    lambda x, form: tf.einsum(form[0], x, w(x, *form[1])),
    grid(form=[("abc,cde->abde", (7, 2, 3)), ("...c,dc->...d", (4, 7)), ("abc,c->ba", (7,)), ("abc,d->ad", (3,))]),
), CUBES)  # fmt: skip
case("Einsum", lambda x: [
    tf.einsum(equation, *[x] * (1 + equation.count(",")))
    for equation in ("abc,adc->abd", "abc,abc->a", "a...,a...->a...", "abc->cab", "abc->b")
], CUBES)  # fmt: skip

_WINDOWS = grid(strides=[steps(1, 1), steps(2, 2), steps(3, 3)], padding=["SAME", "VALID"])
_DILATED = grid(strides=[steps(1, 1)], padding=["SAME", "VALID"], dilations=[steps(2, 2), steps(1, 3)])
_CONVOLUTIONS = [*_WINDOWS, *_DILATED, {"strides": steps(2, 2), **EXPLICIT}]
for kernel in (1, 1), (3, 3), (2, 3):
    case(f"Conv2D {kernel}", each(
        lambda x, k=kernel, **a: raw.Conv2D(input=x, filter=w(x, *k, 3, 5), **a),
        [*_CONVOLUTIONS, {"strides": steps(2, 1), "padding": "SAME"}],
    ), IMAGES)  # fmt: skip
case(
    "Conv2D in groups",
    each(lambda x, **a: raw.Conv2D(input=x, filter=w(x, 3, 3, 5, 8), **a), _WINDOWS[:4]),
    DEEP_IMAGES,
)
for times in 1, 2:
    case(f"DepthwiseConv2dNative times {times}", each(
        lambda x, n=times, **a: raw.DepthwiseConv2dNative(input=x, filter=w(x, 3, 2, 20, n), **a),
        _WINDOWS,
    ), DEEP_IMAGES)  # fmt: skip
case("Conv3D", each(
    lambda x, **a: raw.Conv3D(input=x, filter=w(x, 2, 3, 3, 2, 3), **a),
    grid(strides=[steps(1, 1, 1), steps(2, 1, 3)], padding=["SAME", "VALID"]),
), VOLUMES)  # fmt: skip


def there_and_back(x, kernel, **attributes):
    filters = w(x, *kernel, 3, 4)
    down = raw.Conv2D(input=x, filter=filters, **attributes)
    return raw.Conv2DBackpropInput(input_sizes=tf.shape(x), filter=filters, out_backprop=down, **attributes)


for kernel in (1, 1), (2, 2), (3, 3), (4, 3):
    options = [{"kernel": kernel, **choice} for choice in (*_WINDOWS, {"strides": steps(2, 1), **EXPLICIT})]
    case(f"Conv2DBackpropInput {kernel}", each(there_and_back, options), IMAGES)

# Images

_POOLS = [{"ksize": size, **choice} for size in (steps(2, 2), steps(3, 2), steps(1, 1)) for choice in _WINDOWS[:4]]
_POOLS_3D = grid(
    ksize=[steps(2, 3, 2), steps(3, 1, 1)], strides=[steps(1, 1, 1), steps(2, 2, 3)], padding=["SAME", "VALID"]
)
case("AvgPool", each(lambda x, **a: raw.AvgPool(value=x, **a), _POOLS), DEEP_IMAGES)
case("MaxPool", each(
    lambda x, **a: raw.MaxPool(input=x, **a), [*_POOLS, {"ksize": steps(3, 3), "strides": steps(2, 2), **EXPLICIT}]
), DEEP_IMAGES)  # fmt: skip
# TensorFlow has these two in float32 alone.
case("AvgPool3D", each(lambda x, **a: raw.AvgPool3D(input=tf.cast(x, "float32"), **a), _POOLS_3D), VOLUMES)
case("MaxPool3D", each(lambda x, **a: raw.MaxPool3D(input=tf.cast(x, "float32"), **a), _POOLS_3D), VOLUMES)
_SIZES = [lambda x: [11, 4], lambda x: [1, 1], lambda x: tf.shape(x)[1:3] * 2, lambda x: tf.shape(x)[2:0:-1] + 5]
_CENTRES = [{}, {"half_pixel_centers": True}]
for name, alignments in ("ResizeBilinear", [*_CENTRES, {"align_corners": True}]), ("ResizeNearestNeighbor", _CENTRES):
    for alignment in alignments:
        case(f"{name} {alignment}", each(
            lambda x, size, name=name, a=alignment: getattr(raw, name)(images=x, size=size(x), **a), grid(size=_SIZES)
        ), [*IMAGES, [(1, 1, 22, 3)]], of_the_peak=2e-7 * (name == "ResizeBilinear"))  # fmt: skip
for op in raw.DepthToSpace, raw.SpaceToDepth:
    case(op.__name__, lambda x, op=op: [op(input=x, block_size=n) for n in (2, 3)], one((1, 6, 12, 36), (2, 18, 6, 36)))
case("SpaceToBatchND", lambda x: tf.space_to_batch(x, [2, 1], [[1, 3], [0, 2]]), EVEN_IMAGES)
case(
    "BatchToSpaceND",
    lambda x: tf.batch_to_space(tf.concat([x, -x, 2 * x, x], 0), [2, 2], [[1, 0], [0, 2]]),
    EVEN_IMAGES,
)


def _batch_norm(x, op, epsilon):
    scale, offset, mean, variance = w(x, 20), w(x, 20, seed=1), w(x, 20, seed=2), w(x, 20, seed=3) ** 2
    if x.dtype == tf.float64:
        return nn.batch_normalization(x, mean, variance, offset, scale, float(np.float32(epsilon)))
    return op(x=x, scale=scale, offset=offset, mean=mean, variance=variance, epsilon=epsilon, is_training=False)[0]


_BATCH_NORMS = [raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3]
case("FusedBatchNorm", each(_batch_norm, grid(op=_BATCH_NORMS, epsilon=[1e-3, 1e-7])), DEEP_IMAGES, absolute=1e-6)

# Along axes

for op in tf.reduce_max, tf.reduce_min, tf.reduce_mean, tf.reduce_sum:
    case(op.__name__, each(op, grid(axis=[0, -1, [1, 2], [], [0, 1, 2]], keepdims=[False, True])), CUBES)
    case(f"{op.__name__} of long rows", lambda x, op=op: op(x, 1), one((2, 5003), (1, 1), (3, 64)))
case("Softmax", nn.softmax, VECTORS)

# Moving elements about

case(
    "Reshape",
    lambda x: [tf.reshape(x, [-1]), tf.reshape(x, [7, -1, 1]), tf.reshape(x, tf.shape(x) * [1, 1, 0] - [0, 0, 1])],
    CUBES,
)
case("ExpandDims", each(tf.expand_dims, grid(axis=[0, 2, -1, -4])), CUBES)
case("Squeeze", each(tf.squeeze, grid(axis=[[1], [-1, 1]])), one((2, 1, 3, 1), (1, 1, 5, 1), (3, 1, 1, 1)))
case("Transpose", each(tf.transpose, grid(perm=[[0, 2, 1], [2, 0, 1], [0, 1, 2]])), CUBES)
case("BroadcastTo", lambda x: tf.broadcast_to(x[:, :1], tf.concat([[2], tf.shape(x)], 0)), CUBES)
case("ConcatV2", each(lambda x, y, axis: tf.concat([x, y, x], axis), grid(axis=[0, 1, -1])), PAIRS)
case("Pack", each(lambda x, y, axis: tf.stack([x, y], axis), grid(axis=[0, 1, -1])), PAIRS)
case("Unpack", lambda x: [tf.unstack(x, axis=-1), tf.unstack(tf.transpose(x), 7)], CUBES)
case("Split", lambda x: [tf.split(x, 4, -1), tf.split(x, 2, 1)], EVEN_IMAGES)
case("SplitV", lambda x: [tf.split(x, [2, -1, 1], -1), tf.split(x, [-1, 3], 1)], CUBES)
case("Slice", lambda x: [tf.slice(x, [0, 1, 2], [-1, 2, -1]), tf.slice(x, [0, 0, 0], tf.shape(x) - [0, 1, 2])], CUBES)
case("StridedSlice", lambda x: [
    x[:, 1:], x[:, -1], x[..., ::2], x[:, ::-1], x[:, None, 3:0:-2], x[..., None, -3:99], x[0, ..., -3:99],
    x[:, -99:2, 5::-3], x[..., 0], x[-1, -2, -3], x[:, 99:-99:-1], x[None, ..., 1:-1, None],
], CUBES)  # fmt: skip
case("GatherV2", lambda x: [
    tf.gather(x, [[3, 0], [1, 1]], axis=1), tf.gather(x, 6, axis=-1), tf.gather(x, tf.shape(x)[1] - 1, axis=1),
    tf.gather(tf.transpose(x), np.arange(14).reshape(7, 2) % 4, axis=1, batch_dims=1),
], CUBES)  # fmt: skip
_PADDINGS = [[0, 0], [2, 1], [0, 3]]
case("Pad", lambda x: [tf.pad(x, _PADDINGS), tf.pad(x, _PADDINGS, constant_values=-2.5)], CUBES)
case("MirrorPad", each(lambda x, mode: tf.pad(x, _PADDINGS, mode), grid(mode=["REFLECT", "SYMMETRIC"])), CUBES)
case("Fill", lambda x: x + tf.fill(tf.shape(x)[1:], w(x)), CUBES)


def _arithmetic_on_sizes(x):
    sizes, long = tf.shape(x), tf.shape(x, tf.int64)
    rows, length, _ = tf.unstack(sizes)
    table = tf.concat([tf.expand_dims(tf.range(1, length * 3, 2), 0)] * 2, 0)
    results = [
        *(op(sizes) for op in (tf.reduce_prod, tf.reduce_sum, tf.reduce_max, tf.reduce_min)),
        tf.maximum(-rows, raw.Add(x=length, y=-6)) + tf.minimum(rows - 2, 0),
        tf.reshape(tf.squeeze(tf.slice(table, [1, 0], [1, -1]), 0), [-1])[-1],
        tf.reduce_sum(tf.concat([tf.fill([rows], length), tf.gather(tf.identity(sizes), [1, 1])], 0), keepdims=True)[0],
        tf.reduce_prod(sizes, keepdims=True)[0] + tf.cast(long[1], tf.int32) + tf.range(length, -1, -2)[-1],
    ]
    return tf.cast(tf.stack(results), x.dtype) * x[0, 0, 0]


case("sizes", _arithmetic_on_sizes, [*CUBES, [(3, 4099, 7)]])

# OpenVINO's convolutions have their channels first, and it pushes the transposes through the ops around them.
_REARRANGEMENTS = {
    "Split": lambda y: tf.split(y, 2, 3)[1],
    "SplitV": lambda y: tf.split(y, [1, -1], 1)[1],
    "Slice": lambda y: tf.slice(y, [0, 1, 2, 3], [-1, -1, 3, 4]),
    "StridedSlice": lambda y: y[:, 1::2, :-1, 2:7],
    "a dropped axis": lambda y: y[:, :, -1][:, :, None],
    "GatherV2": lambda y: tf.gather(y, [2, 0, 1], axis=1),
    "a scalar GatherV2": lambda y: tf.expand_dims(tf.gather(y, 1, axis=2), 1),
    "a GatherV2 of a matrix": lambda y: tf.reduce_sum(tf.gather(y, [[2, 0, 1], [1, 1, 0]], axis=1), 1),
    "Squeeze": lambda y: tf.expand_dims(tf.squeeze(y[:, :1], 1), 2),
    "Pack": lambda y: tf.reduce_max(tf.stack([y, -y], 2), 3),
    "Unpack": lambda y: tf.stack(tf.unstack(y, axis=3)[:3], 3),
    "ConcatV2": lambda y: tf.concat([y, y[:, :, :2]], 2),
    "Pad": lambda y: tf.pad(y, [[0, 1], [2, 0], [0, 3], [1, 1]], constant_values=0.5),
    "MirrorPad": lambda y: tf.pad(y, [[0, 0], [2, 0], [0, 3], [1, 1]], "REFLECT"),
    "a dropping Mean": lambda y: tf.expand_dims(tf.reduce_mean(y, 1), 2),
    "two dropping reductions": lambda y: tf.reduce_min(y, [1, 3])[:, None, :, None],
    "BroadcastTo": lambda y: tf.broadcast_to(y[:, :1], tf.shape(y)) + y,
    "Shape": lambda y: tf.reshape(y, [tf.shape(y)[0], tf.shape(y)[2], tf.shape(y)[1], 8]),
    "SelectV2": lambda y: tf.where(np.arange(8) % 3 == 0, y, y[:, :1]),
    "Softmax": lambda y: nn.softmax(y, 1) + nn.softmax(y),
    "ResizeBilinear": lambda y: tf.cast(tf.image.resize(y, [5, 23]), y.dtype),
    "DepthToSpace": lambda y: nn.depth_to_space(y, 2),
    "SpaceToBatchND": lambda y: tf.space_to_batch(y[:, :4, :6], [2, 3], [[0, 2], [3, 0]]),
    "BatchToSpaceND": lambda y: tf.batch_to_space(tf.concat([y, -y], 0), [1, 2], [[1, 0], [0, 3]]),
    "a matrix of weights": lambda y: y[:, :, :3] * w(y, 3, 8) + w(y, 3, 1),
}


def _between_convolutions(x, function):
    y = function(nn.conv2d(x, w(x, 3, 3, 3, 8) / 5, 1, "SAME"))
    return nn.conv2d(y, w(x, 2, 2, y.shape[-1], 2), 1, "SAME")


for name, function in _REARRANGEMENTS.items():
    case(f"{name} between convolutions", partial(_between_convolutions, function=function), IMAGES[2:4], absolute=1e-5)

# Patterns that OpenVINO fuses


def _layer_norm(x, epsilon, inside=True):
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    variance = tf.reduce_mean(centred**2, -1, keepdims=True)
    return centred / (tf.sqrt(variance + epsilon) if inside else tf.sqrt(variance) + epsilon)


def _keras_layer_norm(x, axes):
    mean, variance = nn.moments(x, axes, keepdims=True)
    return nn.batch_normalization(x, mean, variance, w(x, x.shape[-1]), w(x, x.shape[-1], seed=1), 1e-3)


def _attention(x, masking):
    query, key, value = (tf.einsum("abc,cde->adbe", x, w(x, 7, 2, 8, seed=seed)) for seed in range(3))
    keep = tf.cast(tf.minimum(tf.range(tf.shape(x)[1]), 1), x.dtype)
    return nn.softmax(masking(tf.matmul(query, key, transpose_b=True) / 8**0.5, keep)) @ value


def _convolved(x, then):
    y = nn.conv2d(x, w(x, 3, 3, 20, 20) / 16, 1, "SAME")
    return then(y * w(x, 20) + w(x, 20, seed=1), x)


_ACTIVATIONS = {
    "swish": lambda x: x * tf.sigmoid(x),
    "swish with a slope": lambda x: x * tf.sigmoid(1.702 * x),
    "swish by a division": lambda x: x / (1 + tf.exp(-x)),
    "hard swish": lambda x: x * nn.relu6(x + 3) / 6,
    "hard sigmoid": lambda x: tf.minimum(nn.relu(x + 3), 6) * (1 / 6),
    "nearly hard sigmoid": lambda x: nn.relu6(x + 3) * 0.1667,
    "nearly hard swish": lambda x: x * nn.relu6(x + 3) * 0.1667,
    "mish": lambda x: x * tf.tanh(nn.softplus(x)),
    "PReLU": lambda x: nn.relu(x) + w(x, 7) * -nn.relu(-x),
    "PReLU by abs": lambda x: nn.relu(x) + w(x, 7) * (x - abs(x)) * 0.5,
    "leaky by maximum": lambda x: [tf.maximum(x, x * alpha) for alpha in (0.1, 2.0, -1.0)],
    "clamps": lambda x: [tf.minimum(tf.maximum(x, a), b) for a, b in ((-1.0, 2.0), (2.0, 1.0))],
    "reversed clamps": lambda x: [tf.maximum(tf.minimum(x, b), a) for a, b in ((-1.0, 2.0), (2.0, 1.0))],
    "a product with nearly 1, and a sum with nearly 0": lambda x: x * 1.00001 + 1e-9,
    "softsign": lambda x: x / (abs(x) + 1),
    "a chain of scalings": lambda x: ((x + w(x, 7)) * w(x, 7, seed=1) - 3) * 0.1,
    "a small difference from a large constant": lambda x: (x - 1000) * 0.3,
    "softmax by hand": lambda x: (y := tf.exp(x - tf.reduce_max(x, -1, True))) / tf.reduce_sum(y, -1, True),
    "softmax with no shift": lambda x: (y := tf.exp(x)) / tf.reduce_sum(y, -1, True),
    "softmax on another axis": lambda x: nn.softmax(x, 1),
    "l2_normalize": each(tf.math.l2_normalize, grid(axis=[-1, 1, [1, 2]])),
    "a norm plus epsilon": lambda x: x / tf.sqrt(tf.reduce_sum(x**2, -1, True) + 1e-6),
    "RMS norm": lambda x: x * tf.math.rsqrt(tf.reduce_mean(x**2, -1, True) + 1e-6) * w(x, 7),
    "layer norm": each(_layer_norm, grid(epsilon=[1e-12, 1e-3], inside=[True, False])),
    "Keras's layer norm": each(_keras_layer_norm, grid(axes=[[-1], [1], [1, 2]])),
    "attention": each(_attention, grid(masking=[lambda s, keep: s, lambda s, keep: s - 1e9 * (1 - keep)])),
    "a dense layer": lambda x: nn.relu(nn.bias_add(x @ w(x, 7, 17), w(x, 17))) @ w(x, 17, 3) * 0.5 + 1,
    "a root of a sum": lambda x: nn.relu(tf.sqrt(x @ tf.eye(7, dtype=x.dtype) + 2)),
    "an overflow behind a relu": lambda x: nn.relu6(-(((x @ w(x, 7, 7)) ** 2) ** 2) * x),
    "an overflow behind a sigmoid": lambda x: tf.sigmoid(tf.exp(x) - tf.exp(x[..., ::-1])),
}
for name, function in _ACTIVATIONS.items():
    case(f"fused {name}", function, CUBES)
case("fused PReLU on a square", _ACTIVATIONS["PReLU"], one((1, 7, 7), (2, 7, 7)))
_GELUS = {
    "": nn.gelu,
    " by erf": lambda x: 0.5 * x * (1 + tf.math.erf(x / 2**0.5)),
    " by a rounded root": lambda x: 0.5 * x * (1 + tf.math.erf(x / 1.414)),
    " by tanh": lambda x: nn.gelu(x, approximate=True),
    " by a rounded tanh": lambda x: 0.5 * x * (1 + tf.tanh(0.798 * (x + 0.0447 * x**3))),
}
for name, function in _GELUS.items():
    case(f"fused GELU{name}", function, VECTORS, absolute=1e-6)
_AFTER_A_CONVOLUTION = [
    lambda y, x: nn.relu(y + x),
    lambda y, x: nn.relu6(y),
    lambda y, x: nn.max_pool2d(y * tf.sigmoid(y), 2, 2, "SAME"),
    lambda y, x: y * tf.sigmoid(tf.reduce_mean(y, [1, 2], keepdims=True)),
]
case("fused convolutions", each(_convolved, grid(then=_AFTER_A_CONVOLUTION)), DEEP_IMAGES, absolute=1e-6)


def _padded(x, value=0.0):
    inner = nn.conv2d(x, w(x, 3, 3, 3, 4), 1, "SAME")
    return tf.pad(inner, [[0, 0], [1, 2], [0, 1], [0, 0]], constant_values=value)


def _pooled(x):
    return nn.max_pool2d(nn.conv2d(x, w(x, 3, 3, 3, 4), 1, "SAME"), 2, 2, "SAME")


_WINDOWED = {
    "convolution": lambda y, padding: nn.conv2d(y, w(y, 3, 3, 4, 4), 2, padding),
    "pointwise convolution": lambda y, padding: nn.conv2d(y, w(y, 1, 1, 4, 2), 2, padding),
    "depthwise convolution": lambda y, padding: nn.depthwise_conv2d(y, w(y, 2, 3, 4, 1), steps(1, 1), padding),
    "MaxPool": lambda y, padding: nn.max_pool2d(y, 3, 2, padding),
    "AvgPool": lambda y, padding: nn.avg_pool2d(y, 3, 2, padding),
}
for name, padding in product(_WINDOWED, ["SAME", "VALID"]):  # apart, since a tensor with two readers is not fused
    case(f"fused Pad and {padding} {name}", lambda x, f=_WINDOWED[name], p=padding: f(_padded(x), p), IMAGES[:3])
case("a Pad of nothing", lambda x: nn.conv2d(tf.pad(x, [[0, 0]] * 4), w(x, 1, 1, 3, 2), 2, "VALID"), IMAGES[:3])
case("fused PadV2", lambda x: _WINDOWED["convolution"](_padded(x, 1.0), "VALID"), IMAGES[:3], absolute=1e-6)
_NOT_RISING = {
    "abs": abs,
    "swish": _ACTIVATIONS["swish"],
    "a negative slope": lambda y: nn.leaky_relu(y, -0.5),
    "a clamp and then abs": lambda y: abs(tf.clip_by_value(y, -3.0, 9.0)),
    "a dense layer and then abs": lambda y: abs(tf.reshape(y, [-1, 4]) @ w(y, 4, 3)),
    "a reshape and then abs": lambda y: abs(tf.reshape(y, [-1])),
    "a transpose and then abs": lambda y: abs(tf.transpose(y, [0, 2, 1, 3])),
}
for name, function in _NOT_RISING.items():
    case(f"fused MaxPool and then {name}", lambda x, f=function: f(_pooled(x)), IMAGES[:3])
case("fused strides", lambda x: nn.conv2d(nn.relu(_padded(x)[:, 1:-2, :-1]), w(x, 1, 1, 4, 2), 2, "SAME"), IMAGES)
case("a square filter both ways", lambda x: nn.conv2d_transpose(
    nn.conv2d(x, w(x, 3, 3, 3, 3), 1, "VALID"), w(x, 3, 3, 3, 3), tf.shape(x), 1, "VALID"
), IMAGES)  # fmt: skip
case("a square matrix both ways", lambda x: tf.matmul(tf.tanh(x @ w(x, 7, 7)), w(x, 7, 7), transpose_b=True), CUBES)
case("fused dilation", each(
    lambda x, **a: nn.atrous_conv2d(x, w(x, 3, 3, 3, 4), **a), grid(rate=[2, 3], padding=["SAME", "VALID"])
), one((1, 9, 14, 3), (2, 9, 14, 3)))  # fmt: skip
case(
    "fused scaling ahead of a convolution",
    lambda x: nn.conv2d(x / 127.5 - 1, w(x, 3, 3, 3, 4), 1, "SAME"),
    IMAGES,
    1e-6,
)
case("fused shuffle", lambda x: tf.reshape(
    tf.transpose(tf.reshape(x, [-1, 4, 6, 2, 4]), [0, 1, 2, 4, 3]), [-1, 4, 6, 8]
), one((1, 4, 6, 8), (3, 4, 6, 8)))  # fmt: skip
