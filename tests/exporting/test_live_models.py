"""Models and functions in the caller's process: their names, their resources, and verification."""

import logging
from collections import namedtuple

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import salver
from salver.errors import FailedPrecondition, InvalidArgument, Unimplemented
from salver.exporting.agreement import largest_difference
from salver.savedmodel.warmup import warmup_logs
from salver.wire.proto.tensors import from_proto
from tests.exporting.support import doubler, function, interface, run

both_kerases = pytest.mark.parametrize("library", [tf_keras, keras], ids=["keras2", "keras3"])


def difference_and_sum():
    return function(lambda b, a: (b - a, b + a), b=[None], a=[None])


@both_kerases
def test_dicts_of_inputs_and_outputs_keep_their_names_and_types(library, tmp_path):
    word, age = library.Input((1,), dtype="string", name="word"), library.Input((1,), dtype="float64", name="Age")
    outputs = {"Id": library.layers.StringLookup(vocabulary=["a", "b"])(word), "a/b": library.layers.ReLU()(age)}
    folder = salver.export(library.Model({"word": word, "Age": age}, outputs), tmp_path)
    assert interface(folder)[0] == {"word": "string[-1,1]", "Age": "float64[-1,1]"}
    answer = run(folder, {"word": [["b"], ["?"]], "Age": [[-1], [3]]})
    assert {name: array.tolist() for name, array in answer.items()} == {"Id": [[2], [0]], "a/b": [[0], [3]]}


@both_kerases
def test_a_sequential_model_is_exported_for_inference(library, tmp_path):
    model = library.Sequential([library.Input((4,), name="x"), library.layers.Dropout(0.9, name="y")])
    assert run(salver.export(model, tmp_path), {"x": [[1, 2, 3, 4]]})["y"].tolist() == [[1, 2, 3, 4]]


@both_kerases
def test_a_subclassed_model_goes_through_a_function(library, tmp_path):
    class Subclassed(library.Model):
        def __init__(self):
            super().__init__()
            self.dense = library.layers.Dense(1)

        def call(self, x):
            return self.dense(x)

    model, x = Subclassed(), np.ones((1, 2), np.float32)
    expected = model(x)
    with pytest.raises(FailedPrecondition, match=r"does not declare its inputs.*tf\.function"):
        salver.export(model, tmp_path)
    folder = salver.export(function(lambda x: model(x), x=[None, 2]), tmp_path)
    np.testing.assert_allclose(run(folder, {"x": x})["output_0"], expected, atol=1e-6)


def test_a_function_brings_its_variables_tables_and_files(tmp_path):
    (tmp_path / "words.txt").write_text("no\nyes\n")
    words = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    table, offset = tf.lookup.StaticHashTable(words, -1), tf.Variable(10, dtype=tf.int64)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def look_up(word):
        return namedtuple("Answer", "number")(table.lookup(word) + offset)

    folder = salver.export(look_up, tmp_path / "out")
    (tmp_path / "words.txt").unlink()
    assert run(folder, {"word": ["yes"]})["number"].tolist() == [11]


def test_a_concrete_function_keeps_its_python_arguments(tmp_path):
    concrete = tf.function(lambda x, times: x * times).get_concrete_function(tf.TensorSpec([]), times=3)
    assert run(salver.export(concrete, tmp_path), {"x": 2})["output_0"] == 6


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        ("first,second", ["minus", "plus"]),
        ({"second": "a", "first": "b"}, "plus=output_1, minus=output_0"),
    ],
)
def test_renaming_by_position_and_by_name(inputs, outputs, tmp_path):
    folder = salver.export(difference_and_sum(), tmp_path, signature="predict", inputs=inputs, outputs=outputs)
    assert run(folder, {"first": [5], "second": [3]}, "predict") == {"minus": [2], "plus": [8]}


@pytest.mark.parametrize("names", [("X", "x"), ("in/put:0", "größe"), ("class", "2nd"), ("a", "b")])
def test_any_text_can_name_an_input(names, tmp_path):
    folder = salver.export(difference_and_sum(), tmp_path, inputs=names, outputs=names)
    assert run(folder, {names[0]: [5], names[1]: [3]}) == {names[0]: [2], names[1]: [8]}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [("one", "needs 2 names"), ("c=z", "no input z"), ("a=b", "the same name"), ("c=b,d", "either bare names")],
)
def test_bad_renaming_lists_the_inputs(inputs, message, tmp_path):
    with pytest.raises(InvalidArgument, match=rf"{message}.* b float32\[-1\], a float32\[-1\]"):
        salver.export(difference_and_sum(), tmp_path, inputs=inputs)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (lambda x: x, InvalidArgument, "Cannot export a function"),
        (tf.function(lambda x: x), InvalidArgument, "input_signature"),
        (function(lambda x: tf.py_function(np.sin, [x], tf.float32), x=[None]), Unimplemented, "calls Python"),
        (
            function(lambda x: tf.IndexedSlices(x, tf.constant([0])), x=[None, 2]),
            Unimplemented,
            "not a dense, ragged or sparse",
        ),
        (function(lambda x: x, x=None), InvalidArgument, "no stated shape.*--sample"),
    ],
)
def test_what_cannot_be_served_is_refused(source, error, message, tmp_path):
    with pytest.raises(error, match=message):
        salver.export(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_export_that_disagrees_is_not_published(tmp_path):
    class Drifting(tf_keras.layers.Layer):
        def call(self, x):
            return x if tf.executing_eagerly() else x + 0.01

    model = tf_keras.Sequential([tf_keras.Input((2,)), Drifting(name="y")])
    with pytest.raises(FailedPrecondition, match=r"nothing was published: its output y differs by 0\.01,"):
        salver.export(model, tmp_path)
    assert list(tmp_path.iterdir()) == []
    assert salver.export(model, tmp_path, tolerance=0.02) == tmp_path / "1"


@pytest.mark.parametrize(
    ("expected", "actual"),
    [([1.0], [np.nan]), ([np.inf], [-np.inf]), ([np.inf, 1], [np.inf, 2]), ([1], [2]), ([1.0], [[1.0]]), ([1.0], [1])],
)
def test_answers_that_disagree(expected, actual):
    with pytest.raises(FailedPrecondition, match="disagrees"):
        largest_difference({"y": np.array(expected)}, {"y": np.array(actual)}, 1e-4)


def test_the_tolerance_grows_with_the_output_and_nan_equals_nan():
    expected, actual = np.array([np.nan, np.inf, 1e6]), np.array([np.nan, np.inf, 1e6 + 1])
    assert largest_difference({"y": expected}, {"y": actual}, 1e-4) == 1


def test_a_sample_stands_in_where_a_made_up_input_fails_and_becomes_the_warm_up(tmp_path):
    source = function(lambda x: tf.reshape(x, [-1, 5]), x=[None, None])
    with pytest.raises(InvalidArgument, match=r"fails on a made-up input.*--sample"):
        salver.export(source, tmp_path / "out")
    np.save(tmp_path / "x.npy", np.arange(5.0)[None])
    (log,) = warmup_logs(salver.export(source, tmp_path / "out", sample=tmp_path / "x.npy"))
    request = log.predict_log.request
    assert (request.model_spec.name, request.model_spec.signature_name) == ("out", "serving_default")
    np.testing.assert_array_equal(from_proto(request.inputs["x"]), np.arange(5, dtype="f")[None], strict=True)


@pytest.mark.parametrize(
    ("sample", "message"),
    [({"z": [[1, 2, 3]]}, "by name: x"), ([1, 2], r"shape \[2\]"), ([["a"]], "does not fit the input x")],
)
def test_a_sample_that_does_not_fit(sample, message, tmp_path):
    with pytest.raises(InvalidArgument, match=message):
        salver.export(doubler(), tmp_path, sample=sample)


def test_a_sample_of_several_inputs(tmp_path):
    np.savez(tmp_path / "both.npz", a=[1], b=[2])
    (log,) = warmup_logs(salver.export(difference_and_sum(), tmp_path / "out", sample=tmp_path / "both.npz"))
    assert {name: from_proto(proto) for name, proto in log.predict_log.request.inputs.items()} == {"a": 1, "b": 2}
    (tmp_path / "cut.npz").write_bytes((tmp_path / "both.npz").read_bytes()[:100])
    with pytest.raises(InvalidArgument, match=r"not a whole \.npz"):
        salver.export(difference_and_sum(), tmp_path / "out", sample=tmp_path / "cut.npz")


def test_a_model_with_state_is_saved_as_it_was_and_is_not_warmed_up(tmp_path):
    total = tf.Variable(0.0)
    folder = salver.export(function(lambda x: total.assign_add(tf.reduce_sum(x)) + 0, x=[None]), tmp_path)
    assert list(warmup_logs(folder)) == []
    assert run(folder, {"x": [4]})["output_0"] == 4


def test_an_original_that_gives_nan_earns_a_warning(tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "salver"):
        salver.export(doubler(), tmp_path)
        assert "NaN" not in caplog.text
        salver.export(function(lambda x: {"fine": x + 1, "lost": x * np.nan}, x=[None, 3]), tmp_path)
        assert "gives NaN in lost. Check its weights" in caplog.text


def test_a_constant_answer_earns_a_warning(tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "salver"):
        salver.export(doubler(), tmp_path)
        assert "proves little" not in caplog.text
        salver.export(function(lambda x: x * 0, x=[None, 3]), tmp_path)
        assert "proves little" in caplog.text
