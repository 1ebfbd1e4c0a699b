"""Requests on which OpenVINO, left to itself, gives another answer than TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from salver.engines.backend import Threads
from salver.engines.settings import EngineSettings
from salver.errors import FailedPrecondition
from salver.formats.loaded import open_model
from tests.engines.differential import Traced, weights
from tests.engines.forced import Forced
from tests.engines.random_networks import engines_that_answered
from tests.support.modules import noise

nn, ANY_IMAGE = tf.nn, (None, None, None, 3)


def conv(x, filters=4, stride=1):
    return nn.conv2d(x, weights(x, 3, 3, x.shape[-1], filters) / 5, stride, "SAME")


def dense(x, units=4):
    return x @ weights(x, x.shape[-1], units)


def engine_that_agrees(model, x, atol=1e-5):
    """The first request of a shape is TensorFlow's, so this is of the second."""
    for _ in range(2):
        engine, outputs = model.run(x)
        for ours, theirs in zip(outputs, model.on_tensorflow(x), strict=True):
            np.testing.assert_allclose(ours, theirs, 2e-4, atol)
    return engine


@pytest.mark.parametrize("threads", [Threads.ONE, Threads.ALL])
def test_an_answer_does_not_depend_on_an_earlier_callers_size(tmp_path, threads):
    def u_net(x):
        return nn.conv2d_transpose(conv(x, stride=2), weights(x, 3, 3, 3, 4), tf.shape(x), 2)

    model = Forced(tmp_path, u_net, ANY_IMAGE, noise(1, 9, 9, 3), threads)
    assert {engine_that_agrees(model, noise(1, n, n, 3)) for n in (7, 8, 7, 255, 256, 8, 255)} == {"openvino"}


@pytest.mark.parametrize("op", ["ResizeNearestNeighbor", "ResizeBilinear"])
@pytest.mark.parametrize("centres", [False, True])
def test_a_resize_inside_the_network_picks_tensorflows_pixel_at_every_size(op, centres):
    def resized(x):
        return getattr(tf.raw_ops, op)(images=x, size=[224, 1], half_pixel_centers=centres)

    def rows(height):
        return [(np.arange(height, dtype=np.float32) % 2).reshape(1, height, 1, 1)]

    any_height = Traced(resized, [(1, None, 1, 1)]).compile(rows(5))
    cores = [(any_height, height) for height in range(1, 1281, 1 if "Near" in op else 7)]
    cores += [(Traced(resized, [(1, height, 1, 1)]).compile(rows(height)), height) for height in (62, 480, 1240)]
    wrong = [n for core, n in cores if not np.array_equal(core.on_openvino(rows(n)), core.on_tensorflow(rows(n)))]
    assert wrong == []


def test_photos_of_any_size_go_straight_to_openvino_behind_a_resize(tmp_path):
    def classifier(x):
        pixels = tf.cast(tf.compat.v1.image.resize_nearest_neighbor(x, [224, 224]), x.dtype)
        return nn.softmax(dense(tf.reduce_max(conv(pixels, stride=2), [1, 2])))

    model = Forced(tmp_path, classifier, ANY_IMAGE, noise(1, 9, 9, 3))
    assert engine_that_agrees(model, noise(1, 480, 640, 3)) == "openvino"
    assert {model.run(noise(1, height, 50, 3))[0] for height in range(30, 40)} == {"openvino"}


_ARISING = {
    "a root": (lambda y: tf.sqrt(y + 2), -5),
    "a reciprocal root": (lambda y: tf.math.rsqrt(y + 2), -5),
    "a power": (lambda y: (y + 2) ** 0.3, -5),
    "a division": (lambda y: (y - y[:, :1]) / (y + 2), -2),
    "a denormal divisor": (lambda y: -1e-30 / (y * y), 1e-20),
    "an exponential": (lambda y: tf.exp(y) - tf.exp(y + 1), 95),
    "an overflow": (lambda y: y**4 - (y + 1) ** 4, 1e11),
}


@pytest.mark.parametrize("name", _ARISING)
@pytest.mark.parametrize("swallow", [nn.relu, nn.relu6])
def test_a_nan_or_an_infinity_that_arises_inside_is_seen_on_that_request(tmp_path, name, swallow):
    function, value = _ARISING[name]
    ordinary = np.ones((1, 4), np.float32)
    model = Forced(tmp_path, lambda x: dense(swallow(function(x @ tf.eye(4, dtype=x.dtype)))), (None, 4), ordinary)
    assert engine_that_agrees(model, ordinary) == "openvino"
    assert engine_that_agrees(model, np.float32([[value, 1, 1, 1]])) == "tensorflow"
    assert model.run(ordinary)[0] == "openvino"


def test_an_overflow_deep_in_a_network_is_seen(tmp_path):
    def deep(x):
        for _ in range(40):
            x = nn.relu(x @ (10 * tf.eye(4, dtype=x.dtype)))
        return dense(tf.tanh(x))

    model = Forced(tmp_path, deep, (None, 4), noise(1, 4))
    assert engine_that_agrees(model, np.full((1, 4), 1e-36, np.float32)) == "openvino"
    assert engine_that_agrees(model, np.ones((1, 4), np.float32)) == "tensorflow"


def test_a_weight_that_is_not_finite_keeps_every_request_on_tensorflow(tmp_path):
    def biased(value):
        return lambda x: dense(nn.relu6(dense(x) + tf.constant([0, value, 0, 0], x.dtype)))

    assert engine_that_agrees(Forced(tmp_path, biased(np.inf), (None, 4), noise(1, 4)), noise(1, 4)) == "tensorflow"
    for function in biased(np.nan), lambda x: dense(x) / tf.constant([1, 0, 1, 1], x.dtype):
        with pytest.raises(FailedPrecondition, match="constants is NaN, or a divisor of zero"):
            Forced(tmp_path, function, (None, 4), noise(1, 4))


@pytest.mark.parametrize("penalty", [-1e9, -1e30, float(np.finfo(np.float32).min)])
def test_an_attention_mask_does_not_look_like_an_overflow(tmp_path, penalty):
    def attention(x):
        keep, y = tf.cast(tf.cast(x[:, 0] > 0, tf.int32), x.dtype), dense(x)
        return dense(nn.softmax(tf.matmul(y, y, transpose_b=True) + (1 - keep) * penalty) @ y)

    model = Forced(tmp_path, attention, (None, 4), noise(5, 4))
    assert {engine_that_agrees(model, x, 1e-4) for x in (noise(9, 4), -abs(noise(3, 4)))} == {"openvino"}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.softplus(dense(nn.relu(dense(x)))),
        lambda x: nn.softplus(dense(x)) @ tf.eye(4, dtype=x.dtype),
        lambda x: tf.math.erfc(dense(x) / 10),
        lambda x: tf.math.log(1 + nn.softplus(nn.bias_add(dense(x), weights(x, 4)))),
        lambda x: tf.math.erf(dense(x) / 1e9),
    ],
)
def test_small_values_keep_their_digits(tmp_path, function):
    model, x = Forced(tmp_path, function, (None, 4), noise(1, 4)), 6 * noise(1000, 4)
    model.run(x)
    engine, [ours] = model.run(x)
    [theirs] = model.on_tensorflow(x)
    assert engine == "openvino" and 0 < abs(theirs[theirs != 0]).min() < 1e-8
    np.testing.assert_allclose(ours, theirs, 2e-3, 1e-35)


@pytest.mark.parametrize(
    ("function", "outside"),
    [
        (lambda x: dense(nn.gelu(dense(x))), set()),
        (lambda x: nn.gelu(dense(x)), {"Erfc"}),
        (lambda x: [y := nn.gelu(dense(x)), dense(y)], {"Erfc"}),
        (lambda x: dense(1 / nn.gelu(dense(x))), {"Erfc"}),
        (lambda x: dense(tf.math.erf(dense(x))), {"Erf"}),
        (lambda x: dense(tf.math.log(tf.exp(dense(x)) + 1)), {"Exp", "Log"}),
    ],
)
def test_an_inexact_op_enters_the_core_only_ahead_of_a_sum(function, outside):
    traced = Traced(function, [(None, 4)])
    left = {node.op for node in traced.nodes} - {node.op for node in traced.finder.find().nodes}
    assert left & {"Erf", "Erfc", "Exp", "Log"} == outside


def test_a_custom_gradient_does_not_cut_the_core(tmp_path):
    model = Forced(tmp_path, lambda x: dense(nn.silu(dense(x))), (None, 4), noise(1, 4))
    assert model.layout.core_inputs == [model.layout.feeds["0"]]
    assert model.layout.core_outputs == [model.layout.fetches["0"]]
    assert engine_that_agrees(model, noise(3, 4)) == "openvino"


def test_a_slice_that_corrupts_openvinos_memory_stays_on_tensorflow(tmp_path):
    model = Forced(tmp_path, lambda x: dense(dense(x)[0, None, 1:]), (None, 5, 4), noise(2, 5, 4))
    assert engine_that_agrees(model, noise(2, 5, 4)) == "openvino"


def test_an_image_smaller_than_its_window_stays_on_tensorflow(tmp_path):
    def network(x):
        return conv(tf.pad(nn.conv2d(x, weights(x, 3, 3, 3, 4), 1, "VALID"), [[0, 0], [1, 1], [1, 1], [0, 0]]) + 1)

    model = Forced(tmp_path, network, ANY_IMAGE, noise(1, 9, 9, 3))
    assert [engine_that_agrees(model, noise(1, n, 9, 3)) for n in (2, 3)] == ["tensorflow", "openvino"]


@pytest.mark.parametrize("threads", Threads)
def test_tensorflow_flushes_denormals_on_whichever_thread(tmp_path, threads):
    folder = Traced(lambda x: tf.math.log(x * x), [(None,)]).save(tmp_path)
    plan, tiny = open_model(folder, EngineSettings()).plan("serving_default", ["0"]), np.float32([1e-20])
    assert plan.run_reference({"0": tiny}, threads)["0"].tolist() == [-np.inf]
    assert (tiny * tiny).view(np.int32) != 0  # and only for the run


@pytest.mark.parametrize("seed", range(7))
def test_a_random_network(tmp_path, seed):
    assert engines_that_answered(seed, tmp_path)["openvino"]
