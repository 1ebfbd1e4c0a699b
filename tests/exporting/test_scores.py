"""`--labels`, `--classify` and `--regress`."""

import numpy as np
import pytest
import tensorflow as tf

import salver
from salver.errors import InvalidArgument
from salver.exporting.options import read_labels
from salver.savedmodel.warmup import warmup_logs
from tests.exporting.support import H5, doubler, function, interface, recorded, run, signatures

ANIMALS = ["cat", "søløve", "犬"]


@pytest.mark.parametrize(
    "text", ["cat\nsøløve\n犬", "\ufeffcat\r\nsøløve\r\n犬\r\n", "cat\rsøløve\r犬\r", "cat \n\n\tsøløve\n犬\n\n"]
)
def test_label_files_as_editors_save_them(text, tmp_path):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels.txt") == tuple(ANIMALS)


@pytest.mark.parametrize(
    ("data", "message"),
    [("søløve".encode("cp1252"), "not UTF-8"), ("cat".encode("utf-16-le"), "not UTF-8"), (b"\r\n", "no labels")],
)
def test_unusable_label_files(data, message, tmp_path):
    (tmp_path / "labels.txt").write_bytes(data)
    with pytest.raises(InvalidArgument, match=message):
        read_labels(tmp_path / "labels.txt")


def test_labels_come_in_class_order_beside_the_models_own_output(tmp_path):
    answer = run(salver.export(doubler(), tmp_path, labels=ANIMALS), {"x": [[1, 3, 2], [0, 0, 1]]})
    assert answer["labels"].tolist() == [[name.encode() for name in ANIMALS]] * 2
    assert answer["scores"].tolist() == answer["y"].tolist() == [[2, 6, 4], [0, 0, 2]]


def test_the_best_probabilities_first(tmp_path):
    folder = salver.export(doubler(), tmp_path, labels=ANIMALS, softmax=True, top_k=2)
    answer = run(folder, {"x": np.log([[1, 3, 6]]) / 2})
    assert answer["labels"].tolist() == [["犬".encode(), "søløve".encode()]]
    np.testing.assert_allclose(answer["scores"], [[0.6, 0.3]], atol=1e-6)


def test_one_column_scores_two_classes_if_it_is_a_probability(tmp_path):
    logit = function(lambda x: x - 2, x=[None, 1])
    with pytest.raises(InvalidArgument, match=r"not a probability.*--softmax"):
        salver.export(logit, tmp_path, labels=["no", "yes"])
    answer = run(salver.export(logit, tmp_path, labels=["no", "yes"], softmax=True), {"x": [[2 + np.log(3)]]})
    np.testing.assert_allclose(answer["scores"], [[0.25, 0.75]], atol=1e-6)


def test_head_chooses_among_outputs(tmp_path):
    model = function(lambda x: {"plus": x, "minus": -x}, x=[None, 3])
    with pytest.raises(InvalidArgument, match="--head: minus or plus"):
        salver.export(model, tmp_path, labels=ANIMALS)
    folder = salver.export(model, tmp_path, labels=ANIMALS, head="minus")
    assert run(folder, {"x": [[1, 2, 3]]})["scores"].tolist() == [[-1, -2, -3]]


def test_a_keras_file_classifies_and_regresses_examples(tmp_path):
    folder = salver.export(H5 / "multi_io.h5", tmp_path, classify=True, regress=True, signature="predict")
    assert {name: signature.method_name.rpartition("/")[2] for name, signature in signatures(folder).items()} == {
        "serving_default": "classify",
        "classification": "classify",
        "regression": "regress",
        "predict": "predict",
    }
    kinds = sorted(log.WhichOneof("log_type") for log in warmup_logs(folder))
    assert kinds == ["classify_log", "classify_log", "predict_log", "regress_log"]
    inputs, outputs = recorded("multi_io")[0]
    examples = [{name: rows[row].tolist() for name, rows in inputs.items()} for row in range(len(inputs["tokens"]))]
    model = salver.load(folder)
    np.testing.assert_allclose(model.regress(examples, signature="regression"), outputs["priority"][:, 0], atol=1e-5)
    for classes, scores in zip(model.classify(examples), outputs["department"], strict=True):
        assert dict(classes) == pytest.approx({str(index): score for index, score in enumerate(scores)}, abs=1e-5)


def test_features_of_each_kind(tmp_path):
    def price(city, garden, area):
        return tf.cast(tf.strings.length(city), tf.float64) + tf.cast(garden, tf.float64) + area[:, 0]

    model = function(
        price,
        city=tf.TensorSpec([None], tf.string),
        garden=tf.TensorSpec([None], tf.bool),
        area=tf.TensorSpec([None, 1], tf.float64),
    )
    folder = salver.export(model, tmp_path, regress=True)
    example = tf.train.Example()
    example.features.feature["city"].bytes_list.value.append(b"Oslo")
    example.features.feature["garden"].int64_list.value.append(1)
    example.features.feature["area"].float_list.value.append(0.5)
    assert run(folder, {"inputs": [example.SerializeToString()]}, "regression")["outputs"].tolist() == [5.5]
    assert interface(folder)[0].keys() == {"city", "garden", "area"}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (doubler(), {"labels": ["a", "b"]}, "holds 2 labels, but the output y scores 3 classes"),
        (doubler(), {"labels": ANIMALS, "outputs": "labels"}, "Rename the model's own"),
        (doubler(), {"regress": True}, r"needs one number .* y float32\[-1,3\]"),
        (function(lambda x: x[:, 0], x=[None, None]), {"regress": True}, "a fixed number of plain values"),
    ],
)
def test_misfits(model, options, message, tmp_path):
    with pytest.raises(InvalidArgument, match=message):
        salver.export(model, tmp_path, **options)
