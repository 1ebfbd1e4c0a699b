"""Keras files of each age and format, with both Kerases imported into this process."""

import json
import shutil
import sys
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import salver
from salver.errors import DataLoss, FailedPrecondition, InvalidArgument, NotFound
from tests.exporting.support import H5, assert_answers, interface, recorded, run

both_kerases = pytest.mark.parametrize("library", [tf_keras, keras], ids=["keras2", "keras3"])
X = np.array([[0.5, -1, 2], [3, 0, -2]], np.float32)


def small(library, *middle):
    x = inputs = library.Input((3,), name="x")
    for layer in middle:
        x = layer(x)
    # The two Kerases define hard_sigmoid differently, so reading with the wrong one shows.
    return library.Model(inputs, library.layers.Dense(2, activation="hard_sigmoid", name="y")(x))


def assert_same_as(model, folder):
    assert_answers(run(folder, {"x": X}), {"y": model(X).numpy()})


@pytest.mark.parametrize("name", ["multi_io", "depthwise_bn", "lstm", "weights_only"])
def test_legacy_files_give_their_recorded_answers(name, tmp_path):
    architecture = H5 / "weights_only.architecture.json" if name == "weights_only" else None
    folder = salver.export(H5 / f"{name}.h5", tmp_path, architecture=architecture)
    for inputs, outputs in recorded(name):
        assert_answers(run(folder, inputs), outputs)
    assert {alias: text.partition("[")[0] for alias, text in interface(folder)[0].items()} == {
        alias: array.dtype.name for alias, array in inputs.items()
    }


@both_kerases
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_each_format_is_read_by_its_own_keras_whatever_the_file_is_called(library, suffix, tmp_path):
    model = small(library)
    model.save(str(tmp_path / f"model{suffix}"))
    misnamed = (tmp_path / f"model{suffix}").rename(tmp_path / ("m.keras" if suffix == ".h5" else "download"))
    assert_same_as(model, salver.export(misnamed, tmp_path / "out"))


def test_a_keras_archive_from_before_the_package_was_renamed(tmp_path):
    model = small(tf_keras)
    model.save(str(tmp_path / "new.keras"))
    with zipfile.ZipFile(tmp_path / "new.keras") as new, zipfile.ZipFile(tmp_path / "old.keras", "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b'"tf_keras.', b'"keras.'))
    assert_same_as(model, salver.export(tmp_path / "old.keras", tmp_path / "out"))


@both_kerases
def test_weights_take_their_architecture(library, tmp_path):
    model = small(library)
    model.save_weights(str(tmp_path / "m.weights.h5"))
    (tmp_path / "m.json").write_text(model.to_json())
    assert_same_as(model, salver.export(tmp_path / "m.weights.h5", tmp_path / "out", architecture=tmp_path / "m.json"))


def test_weights_that_do_not_fit_the_architecture(tmp_path):
    (tmp_path / "m.json").write_text(small(tf_keras).to_json())
    with pytest.raises(InvalidArgument, match="do not fit the model"):
        salver.export(H5 / "weights_only.h5", tmp_path / "out", architecture=tmp_path / "m.json")


def test_an_architecture_that_was_dumped_twice_by_windows(tmp_path):
    text = json.dumps((H5 / "weights_only.architecture.json").read_text())
    (tmp_path / "m.json").write_text(text + "\r\n", encoding="utf-16")
    folder = salver.export(H5 / "weights_only.h5", tmp_path / "out", architecture=tmp_path / "m.json")
    inputs, outputs = recorded("weights_only")[0]
    assert_answers(run(folder, inputs), outputs)


@both_kerases
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_lambda_layers_need_the_flag_even_when_nested(library, suffix, tmp_path):
    inner = library.Sequential(
        [library.layers.Lambda(lambda x: tf.multiply(x, np.float32(3)), output_shape=(3,), name="triple")]
    )
    model, path = small(library, inner), tmp_path / f"model{suffix}"
    model.save(str(path))
    with pytest.raises(FailedPrecondition, match=r"Lambda layers \(triple\).*--allow_lambda"):
        salver.export(path, tmp_path / "out")
    assert_same_as(model, salver.export(path, tmp_path / "out", allow_lambda=True))


@both_kerases
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_an_unknown_layer_is_named_with_the_fix(library, suffix, tmp_path):
    class Halve(library.layers.Layer):
        def call(self, x):
            return x / 2

    small(library, Halve()).save(str(tmp_path / f"model{suffix}"))
    with pytest.raises(FailedPrecondition, match=r"uses Halve.*--builder module:function"):
        salver.export(tmp_path / f"model{suffix}", tmp_path / "out")


@both_kerases
def test_an_architecture_is_held_to_the_same_rules(library, tmp_path):
    model = small(library, library.layers.Lambda(lambda x: x * 3, output_shape=(3,)))
    weights, architecture = tmp_path / "m.weights.h5", tmp_path / "m.json"
    model.save_weights(str(weights))
    architecture.write_text(model.to_json())
    with pytest.raises(FailedPrecondition, match=r"m\.json has Lambda layers"):
        salver.export(weights, tmp_path / "out", architecture=architecture)
    assert_same_as(model, salver.export(weights, tmp_path / "out", architecture=architecture, allow_lambda=True))


@pytest.mark.parametrize("known", ["Sequential", "BatchNormalization"])
def test_an_unknown_class_in_an_old_architecture(known, tmp_path):
    (tmp_path / "m.json").write_text((H5 / "weights_only.architecture.json").read_text().replace(known, "Mine"))
    with pytest.raises(FailedPrecondition, match=r"uses Mine, .*--builder"):
        salver.export(H5 / "weights_only.h5", tmp_path / "out", architecture=tmp_path / "m.json")


def test_damaged_weights_inside_an_archive(tmp_path):
    small(keras).save(path := tmp_path / "m.keras")
    path.write_bytes(path.read_bytes().replace(b"\x89HDF", b"junk"))
    with pytest.raises(DataLoss, match=r"model\.weights\.h5 fails its checksum"):
        salver.export(path, tmp_path / "out")


OLD_BUILDER = """
import keras.layers
from keras.models import load_model
from tensorflow.keras import backend

class Halve(keras.layers.Layer):
    def call(self, x):
        import tensorflow as tf
        return tf.keras.backend.dot(x, backend.constant([[0.5, 0, 0], [0, 0.5, 0], [0, 0, 0.5]]))

def load(path):
    return load_model(path, custom_objects={"Halve": Halve})
"""


def test_a_builder_written_for_keras_2_gets_keras_2_and_the_caller_keeps_keras_3(tmp_path, monkeypatch):
    class Halve(tf_keras.layers.Layer):
        def call(self, x):
            return x / 2

    model = small(tf_keras, Halve())
    model.save(str(tmp_path / "model.h5"))
    (tmp_path / "old_code.py").write_text(OLD_BUILDER)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    assert_same_as(model, salver.export("model.h5", "out", builder="old_code:load"))
    assert sys.modules["keras"] is keras
    assert tf.keras.Model is keras.Model


@both_kerases
def test_a_builder_with_no_argument_has_the_weights_loaded_for_it(library, tmp_path):
    model = small(library)
    model.save_weights(str(tmp_path / "m.weights.h5"))
    assert_same_as(model, salver.export(tmp_path / "m.weights.h5", tmp_path / "out", builder=lambda: small(library)))


def test_a_builder_restores_a_tf2_checkpoint_and_all_of_it(tmp_path):
    model = small(tf_keras)
    model.save_weights(str(tmp_path / "ckpt"))
    assert_same_as(model, salver.export(tmp_path / "ckpt", tmp_path / "out", builder=lambda: small(tf_keras)))
    tf.train.Checkpoint(other=tf.Variable(1.0)).write(str(tmp_path / "other"))
    with pytest.raises(InvalidArgument, match="do not fit the model"):
        salver.export(tmp_path / "other", tmp_path / "out", builder=lambda: small(tf_keras))


def test_a_builder_may_not_use_the_other_keras(tmp_path):
    model = small(keras)
    with pytest.raises(FailedPrecondition, match=r"Keras 2 wrote .* `import tf_keras`"):
        salver.export(H5 / "lstm.h5", tmp_path, builder=lambda path: model)


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("def build(path):\n    return 1 / 0", InvalidArgument, r"failed at \S*mine.py:2 \(ZeroDivisionError"),
        ("def build(path):\n    pass", InvalidArgument, "returned NoneType"),
        ("import not_installed", InvalidArgument, "No module named 'not_installed'"),
        ("def build(:", InvalidArgument, "SyntaxError.*line 1"),
        ("def other(): pass", NotFound, "has none of that name"),
    ],
)
def test_a_broken_builder(code, error, message, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(error, match=message):
        salver.export(H5 / "lstm.h5", tmp_path / "out", builder=f"{tmp_path}/mine.py:build")


def test_paths_with_spaces_brackets_and_other_scripts(tmp_path, caplog):
    source = shutil.copy(H5 / "multi_io.h5", tmp_path / "模型 (final) [2].h5")
    folder = salver.export(source, tmp_path / "мои модели [1]" / "نموذج")
    inputs, outputs = recorded("multi_io")[0]
    assert "TF Serving reads the [ in this path as a pattern" in caplog.text
    assert_answers(run(folder.rename(tmp_path / "plain"), inputs), outputs)
