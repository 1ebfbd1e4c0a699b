"""`--image_bytes`, on models that answer with the pixels they were given."""

import numpy as np
import pytest
import tensorflow as tf
from keras.applications.imagenet_utils import preprocess_input

import salver
from salver.errors import InvalidArgument
from salver.savedmodel.warmup import warmup_logs
from salver.wire.proto.tensors import from_proto
from tests.exporting.support import encoded, function, interface, run

PIXELS = np.arange(24).reshape(2, 4, 3) * 10


def echo(shape, dtype=tf.float32):
    return function(lambda pixels: {"seen": pixels}, pixels=tf.TensorSpec(shape, dtype))


def seen(tmp_path, model, files, **options):
    return run(salver.export(model, tmp_path, image_bytes=True, **options), {"image_bytes": files})["seen"]


@pytest.mark.parametrize("scale", ["none", "unit", "tf", "torch", "caffe"])
def test_scaling_matches_keras(scale, tmp_path):
    expected = {"none": PIXELS, "unit": PIXELS / 255}.get(scale)
    if expected is None:
        expected = preprocess_input(PIXELS.astype("f"), mode=scale)
    actual = seen(tmp_path, echo([None, 2, 4, 3]), [encoded(PIXELS)], image_scale=scale)
    np.testing.assert_allclose(actual, [expected], atol=1e-4)


def test_one_batch_mixes_formats_sizes_and_colour_modes(tmp_path):
    files = [
        encoded(np.full((30, 20, 3), 100), "JPEG"),
        encoded(np.full((5, 9), 100)),
        encoded(np.full((8, 8, 4), 100)),
    ]
    actual = seen(tmp_path, echo([None, None, None, 3], tf.uint8), files, image_size=(4, 6))
    np.testing.assert_array_equal(actual, np.full((3, 4, 6, 3), 100, np.uint8), strict=True)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("stretch", [[20, 100]] * 2), ("crop", [[40, 80]] * 2), ("pad", [[20, 100], [0, 0]])],
)
def test_resizing(mode, expected, tmp_path):
    wide, sliver = encoded([[0, 40, 80, 120]] * 2), encoded(np.zeros((1, 999)))
    assert seen(tmp_path, echo([None, 2, 2]), [wide, sliver], image_resize=mode)[0].tolist() == expected


@pytest.mark.parametrize(
    ("shape", "size", "expected"),
    [
        ([None, 3, 2, 5], None, lambda pixels: pixels.transpose(2, 0, 1)),
        ([None, 30], (2, 5), np.ravel),
        ([None, None, None, 3], None, np.asarray),
        ([1, 2, 5, 3], None, np.asarray),
    ],
    ids=["channels first", "flat", "any size", "fixed batch"],
)
def test_layouts(shape, size, expected, tmp_path):
    pixels = np.arange(30).reshape(2, 5, 3)
    np.testing.assert_array_equal(seen(tmp_path, echo(shape), [encoded(pixels)], image_size=size), [expected(pixels)])


def test_other_inputs_pass_through_and_a_chosen_name_is_kept(tmp_path):
    model = function(lambda key, pixels: {"y": key * tf.reduce_max(pixels)}, key=[None], pixels=[None, 2, 4, 3])
    folder = salver.export(model, tmp_path / "out", image_bytes=True, inputs="photo=pixels")
    assert interface(folder)[0] == {"key": "float32[-1]", "photo": "string[-1]"}
    assert run(folder, {"key": [2], "photo": [encoded(PIXELS)]})["y"] == [460]


def test_a_photo_is_a_sample(tmp_path):
    photo = tmp_path / "photo.png"
    photo.write_bytes(encoded(PIXELS))
    (log,) = warmup_logs(salver.export(echo([None, 8, 8, 3]), tmp_path / "out", image_bytes=True, sample=photo))
    assert from_proto(log.predict_log.request.inputs["image_bytes"]).tolist() == [photo.read_bytes()]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (echo([None, 784]), {}, "pass the --image_size"),
        (echo([None, 8, 8, 3]), {"image_size": (4, 4)}, "make them agree"),
        (echo([None, 8, 8, 7]), {}, "1, 3 or 4 channels"),
        (echo([None, 8, 8, 1]), {"image_scale": "caffe"}, "is for RGB"),
        (echo([None, 8, 8, 3], tf.uint8), {"image_scale": "unit"}, "uint8 pixels"),
        (echo([None], tf.string), {}, "one input of pixels"),
        (echo([None, 8, 8, 3]), {"sample": [b"not an image"]}, "fails on the --sample.*image file format"),
    ],
)
def test_misfits(model, options, message, tmp_path):
    with pytest.raises(InvalidArgument, match=message):
        salver.export(model, tmp_path, image_bytes=True, **options)
