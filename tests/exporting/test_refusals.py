"""Wrong files and wrong options, all refused before any model is loaded."""

import pickle
import zipfile

import h5py
import numpy as np
import pytest

import salver
from salver.errors import DataLoss, FailedPrecondition, InvalidArgument, NotFound
from salver.exporting.options import read_labels
from tests.exporting.support import H5
from tests.support.paths import LEGACY

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 22448\n"


@pytest.mark.parametrize(
    ("name", "content", "error", "message"),
    [
        ("model.h5", b"", DataLoss, "is empty"),
        ("model.h5", LFS_POINTER, DataLoss, "git lfs pull"),
        ("frozen.pb", LFS_POINTER, DataLoss, "git lfs pull"),
        ("model.h5", (H5 / "lstm.h5").read_bytes()[:9000], DataLoss, "cut short"),
        ("model.keras", b"PK\x03\x04 and no more", DataLoss, "cut short"),
        (
            "model.h5",
            b"<!DOCTYPE html><title>Sign in</title>",
            InvalidArgument,
            "not a model file: it starts with b'<!",
        ),
        ("model.bin", pickle.dumps({}), InvalidArgument, "Export reads Keras"),
        ("model.json", b"{}", InvalidArgument, "holds no weights.*--architecture"),
        ("model.ckpt.meta", b"x", NotFound, "model.ckpt.index is missing"),
        ("model.ckpt.index", b"x", InvalidArgument, "holds only weights.*--builder"),
        ("w.h5", (H5 / "weights_only.h5").read_bytes(), FailedPrecondition, "only weights.*--architecture.*--builder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_model(name, content, error, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(error, match=message):
        salver.export(tmp_path / name, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_containers_of_something_else(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["images"] = [1, 2]
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr("model/data.pkl", "")
    with pytest.raises(InvalidArgument, match="neither a Keras model nor Keras weights"):
        salver.export(tmp_path / "data.h5", tmp_path / "out")
    with pytest.raises(InvalidArgument, match=r"zip archive of model/data\.pkl"):
        salver.export(tmp_path / "model.zip", tmp_path / "out")


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (H5 / "absent.h5", NotFound, "absent.h5: No such file"),
        (H5, InvalidArgument, "folder that holds depthwise_bn.h5.*Name the file"),
        (LEGACY / "models/mnist_like/1", InvalidArgument, "already a SavedModel"),
        ("s3://bucket/model.h5", InvalidArgument, "local paths"),
    ],
)
def test_paths_that_are_no_model(source, error, message, tmp_path):
    with pytest.raises(error, match=message):
        salver.export(source, tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"backend: tensorflow", "is not JSON"), (b"\xff\xd8\xff", "is not JSON"), (b"[1]", "not a Keras")],
)
def test_architectures_that_are_none(content, message, tmp_path):
    (tmp_path / "m.json").write_bytes(content)
    with pytest.raises(InvalidArgument, match=rf"{message}.*to_json"):
        salver.export(H5 / "weights_only.h5", tmp_path / "out", architecture=tmp_path / "m.json")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"version": -1}, "--version must be"),
        ({"signature": ""}, "--signature takes"),
        ({"signature": "regression", "regress": True}, "Choose another --signature"),
        ({"inputs": "a,,b"}, "lacks a name"),
        ({"outputs": "a,a"}, "a twice"),
        ({"builder": "module"}, "module:function"),
        ({"builder": "a:b", "architecture": "m.json"}, "Pass one of them"),
        ({"image_scale": "unit"}, "does nothing without --image_bytes"),
        ({"image_bytes": True, "image_scale": "255"}, "one of caffe, none, tf, torch, unit"),
        ({"image_bytes": True, "image_size": (0, 3)}, "above zero"),
        ({"top_k": 3}, "does nothing without --labels"),
        ({"classify": True, "top_k": 0}, "1 or more"),
        ({"tolerance": float("nan")}, "0 or more"),
        ({"feed": {"x": 1}}, "only to TF1"),
    ],
)
def test_options_that_make_no_sense(options, message, tmp_path):
    with pytest.raises(InvalidArgument, match=message):
        salver.export(H5 / "lstm.h5", tmp_path, **options)


@pytest.mark.parametrize("labels", [{"cat", "dog"}, {0: "cat", 1: "dog"}, {"dog": 1, "cat": 0}])
def test_labels_that_are_not_in_the_order_of_the_classes(labels, tmp_path):
    with pytest.raises(InvalidArgument, match="a list in the order of the model's classes"):
        salver.export(H5 / "lstm.h5", tmp_path, labels=labels)


@pytest.mark.parametrize("labels", [np.array([b"cat", "猫".encode()]), {"cat": 0, "猫": 1}])
def test_labels_as_bytes_and_as_class_indices_are_read(labels):
    assert read_labels(labels) == ("cat", "猫")


def test_a_tilde_that_names_no_user_is_part_of_the_name(tmp_path):
    with pytest.raises(NotFound, match=r"~\$model\.h5: No such file"):
        salver.export("~$model.h5", tmp_path)
