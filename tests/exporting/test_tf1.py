"""TF1 checkpoints and frozen graphs, cut from the SavedModels that TensorFlow 1.15 wrote."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import salver
from salver.errors import DataLoss, FailedPrecondition, InvalidArgument, NotFound
from tests.exporting.support import assert_answers, encoded, interface, recorded, run, signatures
from tests.support.paths import LEGACY

v1 = tf.compat.v1


def legacy_checkpoint(name, folder):
    """Writes `folder/model.ckpt-7.*`, and returns a session on the model and the options that name its tensors."""
    model = LEGACY / "models" / name / "1"
    folder.mkdir(exist_ok=True)
    for part in (model / "variables").iterdir():
        shutil.copy(part, folder / f"model.ckpt-7{part.suffix}")
    session = v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        meta_graph = v1.saved_model.load(session, ["serve"], str(model))
    (folder / "model.ckpt-7.meta").write_bytes(meta_graph.SerializeToString())
    signature = signatures(model)["serving_default"]
    names = {
        kind: {alias: spec.name for alias, spec in getattr(signature, kind).items()} for kind in ("inputs", "outputs")
    }
    return session, names


@pytest.fixture(scope="module")
def dropout(tmp_path_factory):
    """A training checkpoint of `y = 3x * keep_prob`, whose weight starts at 1."""
    folder = tmp_path_factory.mktemp("training")
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x, keep_prob = v1.placeholder(tf.float32, [None, 2], "x"), v1.placeholder(tf.float32, name="keep_prob")
        weight = v1.get_variable("weight", initializer=1.0, use_resource=False)
        y = tf.identity(x * weight * keep_prob, "head/y")
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(y, name="loss"))
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver()
        for step in 2, 3:
            session.run(weight.assign(step))
            saver.save(session, str(folder / "model"), step)
        tf.io.write_graph(graph, str(folder), "graph.pbtxt")
    return folder.rename(folder.with_name("moved"))


@pytest.mark.parametrize(("name", "source"), [("mnist_like", "model.ckpt-7"), ("automl_like", "model.ckpt-7.meta")])
def test_checkpoints_give_their_recorded_answers(name, source, tmp_path):
    _, names = legacy_checkpoint(name, tmp_path)
    inputs, outputs = recorded(name)[0]
    assert_answers(run(salver.export(tmp_path / source, tmp_path / "out", **names), inputs), outputs)


def test_the_graphs_own_complaint_about_a_sample_is_passed_on(tmp_path):
    _, names = legacy_checkpoint("automl_like", tmp_path)
    with pytest.raises(InvalidArgument, match=r"fails on the --sample \(InvalidArgumentError: Unknown image file"):
        salver.export(tmp_path, tmp_path / "out", sample={"image_bytes": ["text"], "key": ["1"]}, **names)


def test_a_table_and_its_file_come_along(tmp_path):
    _, names = legacy_checkpoint("tf1_table", tmp_path)
    graph = v1.MetaGraphDef.FromString((tmp_path / "model.ckpt-7.meta").read_bytes())
    asset = next(node for node in graph.graph_def.node if b"labels.txt" in node.SerializeToString())
    labels = shutil.copy(LEGACY / "models/tf1_table/1/assets/labels.txt", tmp_path)
    asset.attr["value"].tensor.string_val[:] = [labels.encode()]
    (tmp_path / "model.ckpt-7.meta").write_bytes(graph.SerializeToString())
    folder = salver.export(tmp_path, tmp_path / "out", **names)
    (tmp_path / "labels.txt").unlink()
    inputs, outputs = recorded("tf1_table")[0]
    assert_answers(run(folder, inputs), outputs)


def test_a_frozen_graph_takes_the_same_wrappers_as_keras(tmp_path):
    session, names = legacy_checkpoint("mnist_like", tmp_path)
    image, logits = names["inputs"]["image"], names["outputs"]["logits"]
    frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, [logits.removesuffix(":0")])
    (tmp_path / "frozen.pb").write_bytes(frozen.SerializeToString())
    options = {"image_bytes": True, "image_size": (28, 28), "image_scale": "unit", "labels": list("0123456789")}
    folder = salver.export(tmp_path / "frozen.pb", tmp_path / "out", inputs=image, outputs={"y": logits}, **options)
    pixels = np.random.default_rng(0).integers(256, size=(28, 28))
    expected = session.run(logits, {image: pixels.reshape(1, -1) / 255})
    np.testing.assert_allclose(run(folder, {"image_bytes": [encoded(pixels)]})["scores"], expected, atol=1e-4)


def test_a_moved_folder_gives_its_newest_checkpoint_with_a_placeholder_fixed(dropout, tmp_path):
    folder = salver.export(dropout, tmp_path, inputs="x", outputs="head/y:0", feed={"keep_prob:0": 1})
    assert interface(folder)[0] == {"x": "float32[-1,2]"}
    assert run(folder, {"x": [[1, 2]]})["head/y"].tolist() == [[3, 6]]


def test_an_update_in_the_training_branch_does_not_stop_freezing(tmp_path):
    was_v2 = v1.control_flow_v2_enabled()
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x, training = v1.placeholder(tf.float32, [None], "x"), v1.placeholder(tf.bool, [], "training")
            mean = v1.get_variable("mean", initializer=2.0, use_resource=False)
            tf.subtract(x, tf.cond(training, lambda: v1.assign_sub(mean, 1.0), lambda: tf.identity(mean)), "y")
            session.run(mean.initializer)
            v1.train.Saver().save(session, str(tmp_path / "model"))
    finally:
        if was_v2:
            v1.enable_control_flow_v2()
    folder = salver.export(tmp_path / "model", tmp_path / "out", inputs="x", outputs="y", feed={"training": False})
    assert run(folder, {"x": [5]})["y"] == [3]


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ("model-2", {}, FailedPrecondition, r"--inputs ALIAS=TENSOR.*placeholders: keep_prob:0, x:0\..* loss:0"),
        ("model-2", {"inputs": "a=z:0", "outputs": "head/y"}, NotFound, "no tensor z:0. Its placeholders"),
        ("model-2", {"inputs": "x", "outputs": "head/y"}, FailedPrecondition, "depend on keep_prob:0.*--feed"),
        ("model-2", {"feed": {"rate": 1}}, NotFound, "placeholders are keep_prob, x"),
        ("model-2", {"feed": {"keep_prob": "all"}}, InvalidArgument, "no float32"),
        ("graph.pbtxt", {"inputs": "x,keep_prob", "outputs": "head/y"}, InvalidArgument, "is not frozen"),
    ],
)
def test_what_is_missing_is_named(source, options, error, message, dropout, tmp_path):
    with pytest.raises(error, match=message):
        salver.export(dropout / source, tmp_path, **options)


@pytest.mark.parametrize(
    ("part", "error", "message"),
    [("meta", DataLoss, "cut short"), ("data-00000-of-00001", InvalidArgument, "Cannot restore")],
)
def test_a_truncated_checkpoint(part, error, message, dropout, tmp_path):
    path = shutil.copytree(dropout, tmp_path / "copy") / f"model-3.{part}"
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(error, match=message):
        salver.export(path, tmp_path / "out", inputs="x", outputs="head/y", feed={"keep_prob": 1})
