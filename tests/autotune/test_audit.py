"""The comparison of engines, against planted errors; and when it runs."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from salver.autotune.accelerated.budget import Budget
from salver.autotune.accelerated.comparison import Comparison, disagreement, vary
from salver.errors import ResourceExhausted, TooLarge
from tests.engines.differential import weights
from tests.engines.forced import Forced
from tests.support.modules import noise


def logits(x):
    return tf.tanh(x @ weights(x, 8, 8)) @ weights(x, 8, 6)


def detections(x):
    y = tf.reshape(tf.tanh(x @ weights(x, 8, 8)) @ weights(x, 8, 30), [-1, 5])
    boxes, scores = tf.cast(tf.concat([y[:, :2], y[:, :2] + abs(y[:, 2:4])], 1), "float32"), tf.cast(y[:, 4], "float32")
    kept = tf.image.non_max_suppression(boxes, scores, 3)
    return kept, tf.gather(boxes, kept), tf.gather(scores, kept)


HEADS = {
    "logits": logits,
    "probabilities": lambda x: tf.nn.softmax(3 * logits(x)),
    "a price beside a share": lambda x: logits(x) * [1e6, 1, 1e-3, 1, 1, 1],
    "top classes": lambda x: tf.math.top_k(logits(x), 6),
    "a label": lambda x: tf.argmax(logits(x), 1),
    "detections": detections,
    "a label from a loop": lambda x: tf.map_fn(tf.argmax, logits(x), fn_output_signature=tf.int64),
}


def _changed_at_the_least(change):
    def plant(y):
        y.flat[abs(y).argmin()] = change(y.flat[abs(y).argmin()])
        return y

    return plant


ERRORS = {
    "swapped rows": lambda y: y[::-1].copy(),
    "swapped classes": lambda y: y[..., [0, 2, 1, *range(3, y.shape[-1])]],
    "a value of the wrong sign": _changed_at_the_least(np.negative),
    "a value of zero": _changed_at_the_least(lambda value: 0),
    "a NaN": _changed_at_the_least(lambda value: np.nan),
    "a hundredth more": lambda y: y * np.float32(1.01),
    "a missing row": lambda y: y[1:],
}


def plant(model, error):
    run = type(model.core).run
    model.core.run = lambda *arguments: [
        error(array) if array.dtype.kind == "f" else array for array in run(model.core, *arguments)
    ]


def watched(folder, function=logits, shape=(None, 8), sample=None):
    model = Forced(folder, function, shape, noise(1, 8) if sample is None else sample)
    model.accelerator.on_mismatch = model.mismatches.append
    return model


def finish_audits():
    for thread in threading.enumerate():
        if thread.name == "salver-audit":
            thread.join()


def audited_run(model, x):
    model.accelerator._audits._paid_at = 0
    engine, _ = model.run(x)
    finish_audits()
    return engine


@pytest.mark.parametrize("head", HEADS)
def test_every_planted_error_is_caught_at_a_new_shape_and_by_the_audit(tmp_path, head):
    model, known = watched(tmp_path, HEADS[head]), noise(2, 8)
    assert [audited_run(model, known) for _ in range(2)] == ["tensorflow", "openvino"] and not model.mismatches
    for rows, error in enumerate(ERRORS.values(), 3):
        plant(model, error)
        assert audited_run(model, noise(rows, 8)) == "tensorflow"
        assert "new shape" in model.mismatches.pop()
        if audited_run(model, known) == "openvino":  # unless what follows the core has failed on it
            assert "live request" in model.mismatches.pop()


def test_a_true_near_tie_may_fall_either_way(tmp_path):
    model = watched(tmp_path, lambda x: tf.math.top_k(tf.tanh(x @ weights(x, 8, 8)) @ tf.ones([8, 2], x.dtype), 2))
    plant(model, lambda y: np.where([True, False], y, np.nextafter(y, np.float32(np.inf))))
    model.run(x := noise(3, 8))
    assert audited_run(model, x) == "openvino" and not model.mismatches
    assert model.run(x)[1][1].tolist() == [[1, 0]] * 3 and model.on_tensorflow(x)[1].tolist() == [[0, 1]] * 3


def test_a_sum_that_cancels_is_not_a_mismatch(tmp_path):
    model = watched(tmp_path, lambda x: tf.nn.relu(x @ weights(x, 300, 500)), (None, 300), noise(1, 300))
    for seed in range(4):
        audited_run(model, noise(200, 300, seed=seed))
    assert model.run(noise(200, 300))[0] == "openvino" and not model.mismatches


def test_a_blank_image_does_not_vouch_for_its_shape(tmp_path):
    model = watched(tmp_path, lambda x: x @ weights(x, 3, 4), (1, None, None, 3), noise(1, 2, 2, 3))
    plant(model, lambda y: y[:, ::-1])
    model.run(np.broadcast_to(np.float32([0.2, 0.5, 0.9]), (1, 5, 6, 3)))
    assert model.mismatches


def test_a_size_that_only_tensorflow_can_see_is_part_of_the_shape(tmp_path):
    def repeated(x):
        rows = tf.shape(tf.strings.as_string(x))[0]
        return tf.broadcast_to(tf.cumsum(x)[:1] @ weights(x, 8, 2), [rows, 2])

    model = watched(tmp_path, repeated)
    assert [model.run(noise(rows, 8))[0] for rows in (2, 2, 3, 3)] == ["tensorflow", "openvino"] * 2


def test_once_the_budget_is_spent_a_shape_is_tried_only_when_it_comes_again(tmp_path):
    model = watched(tmp_path)
    model.accelerator._new_shapes = Budget(share=1e-9)
    engines = [model.run(noise(rows, 8))[0] for rows in (2, 2, 3, 3, 3)]
    assert engines == ["tensorflow", "openvino", "tensorflow", "tensorflow", "openvino"]


def test_a_caller_in_a_hurry_does_not_wait_for_the_trial(tmp_path):
    model, threads = watched(tmp_path), []
    plant(model, lambda y: threads.append(threading.current_thread().name) or y)
    assert model.run(noise(2, 8), timeout=1e-6)[0] == "tensorflow"
    finish_audits()
    assert threads == ["salver-audit"] and model.run(noise(2, 8))[0] == "openvino"


@pytest.mark.parametrize("error", [MemoryError(), ResourceExhausted("OOM"), TooLarge("OOM"), KeyError("unexpected")])
def test_a_failed_audit_demotes_nothing_and_is_not_the_last(tmp_path, monkeypatch, error):
    def fail(*_):
        raise error

    model, x = watched(tmp_path), noise(2, 8)
    model.run(x)
    with monkeypatch.context() as patches:
        patches.setattr(Comparison, "reference", fail)
        assert audited_run(model, x) == "openvino" and not model.mismatches
    plant(model, np.negative)
    audited_run(model, x)
    assert model.mismatches


def test_an_audit_that_cannot_start_harms_no_request(tmp_path, monkeypatch):
    def fail(_):
        raise RuntimeError("can't start new thread")

    model, x = watched(tmp_path), noise(2, 8)
    model.run(x)
    plant(model, np.negative)
    with monkeypatch.context() as patches:
        patches.setattr(threading.Thread, "start", fail)
        assert audited_run(model, x) == "openvino"
    audited_run(model, x)
    assert model.mismatches


def test_a_wrong_answer_that_slips_past_an_assertion_is_a_mismatch(tmp_path):
    def checked(x):
        y = x @ weights(x, 8, 2)
        with tf.control_dependencies([tf.debugging.assert_less(y, tf.constant(50, x.dtype))]):
            return tf.identity(y)

    model = watched(tmp_path, checked)
    model.run(noise(2, 8))
    plant(model, np.zeros_like)
    assert audited_run(model, 1e3 * noise(2, 8)) == "openvino"
    assert "TensorFlow refuses" in model.mismatches.pop()


@given(st.lists(st.floats(2.0**-60, 2.0**60, width=32), min_size=1, max_size=8), st.data())
def test_no_value_hides_behind_a_larger_one(values, data):
    expected = np.float32(values)
    wrong, place = expected.copy(), data.draw(st.integers(0, len(values) - 1))
    wrong[place] *= data.draw(st.sampled_from([-1, 0, 0.999, 1.001, np.nan]))
    assert disagreement({"y": wrong}, {"y": expected}) == "y"
    assert disagreement({"y": np.nextafter(expected, np.float32(0))}, {"y": expected}) is None


def test_a_warm_up_record_of_its_own_shape_does_not_hide_that_answers_vary():
    assert vary([noise(5, 8), noise(1, 8), noise(1, 8, seed=1)])
    assert not vary([noise(5, 8), noise(1, 8), noise(1, 8)])


@pytest.mark.parametrize(("error", "kept"), [(lambda y: y, True), (np.negative, False)])
def test_a_hot_shape_gets_a_static_core_if_that_agrees_too(tmp_path, error, kept):
    model, x, runs = watched(tmp_path), noise(3, 8), []
    make_static = model.core.static

    def static(arrays):
        plant(made := SimpleNamespace(core=make_static(arrays)), lambda y: runs.append(y.shape) or error(y))
        return made.core

    model.core.static = static
    for rows in [*range(4, 14)] * 5:  # none of these is hot
        model.run(noise(rows, 8))
    finish_audits()
    assert not runs
    for _ in range(70):
        np.testing.assert_allclose(model.run(x)[1], model.on_tensorflow(x), rtol=1e-4, atol=1e-6)
        finish_audits()
    assert set(runs) == {(3, 6)} and (len(runs) > 1) == kept and not model.mismatches
    assert model.run(noise(4, 8))[0] == model.run(x)[0] == "openvino"
