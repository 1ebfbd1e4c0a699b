import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import salver
from salver.errors import FailedPrecondition, InvalidArgument, NotFound, Unimplemented
from salver.model.feeds import feeds_for
from salver.model.names import choose_signature
from salver.savedmodel.signatures import CLASSIFY_METHOD, REGRESS_METHOD, Signature
from salver.savedmodel.specs import TensorSpec
from salver.wire.proto.messages import Example
from tests.support.paths import ASSORTED, DIGITS, LEGACY


def feed(value, dtype="float32", shape=None, features=None):
    return feeds_for(Signature({"x": TensorSpec("in:0", dtype, shape)}, {}), {"x": value}, features or {})["x"]


@pytest.fixture
def picture(tmp_path):
    Image.new("RGB", (5, 2), (255, 0, 0)).save(tmp_path / "röd bild.PNG")
    return tmp_path / "röd bild.PNG"


@pytest.mark.parametrize(
    ("given", "stated", "fed"),
    [((4,), (-1, 4), (1, 4)), ((), (-1,), (1,)), ((2, 4), (-1, 4), (2, 4)), ((3,), (-1, 1), (3,)), ((3,), None, (3,))],
)
def test_only_a_missing_batch_dimension_is_added(given, stated, fed):
    assert feed(np.zeros(given), shape=stated).shape == fed


@pytest.mark.parametrize(
    ("stated", "fed", "first"),
    [
        ((-1, -1, -1, 3), (1, 2, 5, 3), 255),
        ((2, 5, 4), (2, 5, 4), 255),
        ((-1, 3, 2, 5), (1, 3, 2, 5), 255),
        ((-1, 2, 5, 1), (1, 2, 5, 1), 76),
        ((-1, 2, 5), (1, 2, 5), 76),
        ((-1, 10), (1, 10), 76),
    ],
)
def test_an_image_takes_the_layout_of_a_numeric_input(picture, stated, fed, first):
    pixels = feed(picture, shape=stated)
    assert (pixels.shape, pixels.flat[0]) == (fed, first)


def test_an_empty_list_is_no_rows():
    assert feed([], shape=(-1, 10)).shape == (0, 10)


def test_several_files_make_a_batch(picture):
    assert feed([picture, picture], "uint8", (-1, 2, 5, 3)).shape == (2, 2, 5, 3)
    assert feed([picture, bytearray(b"a")], "string", (-1,)).tolist() == [picture.read_bytes(), b"a"]


def test_an_image_is_never_resized(picture):
    with pytest.raises(InvalidArgument, match=r"2 pixels high and 5 wide\. Resize"):
        feed(picture, shape=(-1, 224, 224, 3))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_files_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "a.json").write_bytes('[\r\n"猫", {"b64": "_w"}\r\n]\r\n'.encode(encoding))
    assert feed(tmp_path / "a.json", "string").tolist() == ["猫".encode(), b"\xff"]


def test_npy_files(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3))
    assert_array_equal(feed(tmp_path / "a.npy"), np.float32([0, 1, 2]), strict=True)
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    with pytest.raises(InvalidArgument, match="without pickle"):
        feed(tmp_path / "pickled.npy")


@pytest.mark.parametrize(
    ("name", "content", "phrase"),
    [
        ("a.json", b"[1,\n2,]", "not valid JSON: .*line 2"),
        ("a.json", b'["\xe9"]', "not UTF-8"),
        ("a.json", b'{"b64": "!"}', "not base64"),
        ("a.json", b'{"instances": [1]}', "is a whole REST request"),
        ("a.json", b'{"x": [1]}', "a dict is not a number"),
        ("a.npy", b"", "not an array"),
        ("a.csv", b"1,2", "not a whole image. Other numbers go in a .npy or .json file"),
    ],
)
def test_bad_files_name_their_cause(tmp_path, name, content, phrase):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidArgument, match=f"Input 'x': .*{phrase}"):
        feed(tmp_path / name)


def test_a_missing_file(tmp_path):
    with pytest.raises(NotFound, match=r"absent\.jpg: No such file"):
        feed(tmp_path / "absent.jpg", "string")


def test_features_of_unknown_type_follow_their_values(picture):
    values = {"whole": [1, True], "real": [1, 2.5], "grid": np.ones((2, 1)), "text": "a", "file": picture, "none": []}
    [serialized] = feed(values, "string", (-1,))
    features = Example.FromString(serialized).features.feature
    assert {name: feature.WhichOneof("kind") for name, feature in features.items()} == {
        "whole": "int64_list",
        "real": "float_list",
        "grid": "float_list",
        "text": "bytes_list",
        "file": "bytes_list",
        "none": None,
    }
    assert features["file"].bytes_list.value[0] == picture.read_bytes()


def test_examples_for_a_signature_that_misstates_its_dtype():
    assert feed({"x": 1}, "float32", (), features={"x": "float32"}).shape == (1,)


def test_an_input_given_twice_or_sparse_is_refused():
    signature = Signature({"x": TensorSpec("in:0", "int32", None), "sparse": TensorSpec("", "int32", None)}, {})
    with pytest.raises(InvalidArgument, match="given twice"):
        feeds_for(signature, {"x": 1, "in:0": 1}, {})
    with pytest.raises(Unimplemented, match="sparse"):
        feeds_for(signature, {"sparse": 1}, {})


def test_the_default_signature_is_the_one_that_can_do_the_job():
    strings = {"inputs": TensorSpec("in:0", "string", (-1,))}
    from_tf2 = Signature(strings, {"outputs": TensorSpec("out:0", "float32", (-1,))})
    signatures = {"serving_default": Signature({}, {}), "price": from_tf2}
    assert choose_signature(signatures, None) == "serving_default"
    assert choose_signature(signatures, None, REGRESS_METHOD) == "price"
    assert choose_signature(signatures, None, CLASSIFY_METHOD) == "serving_default"
    assert choose_signature({"price": from_tf2}, None) == "price"


def test_a_local_model_skips_inputs_that_its_outputs_do_not_need(picture):
    with salver.load(str(LEGACY / "models/automl_like")) as model:
        assert model.predict({"image_bytes": picture}, outputs="labels")["labels"].tolist() == [[b"Cat", b"Dog"]]
    with pytest.raises(FailedPrecondition, match="closed"):
        model.predict({"image_bytes": picture}, outputs="labels")


def test_load_says_what_is_there_instead():
    with pytest.raises(NotFound, match=r"no version 2\. Versions there: 1"):
        salver.load(ASSORTED, version=2)
    with pytest.raises(NotFound, match=r"The model has \{serve\}"):
        salver.load(ASSORTED, tags="train")
    with pytest.raises(InvalidArgument, match="Choose auto, openvino, tensorflow"):
        salver.load(ASSORTED, engine="onnx")


@pytest.mark.slow
def test_load_on_openvino():
    pixels = np.arange(784) % 256
    with salver.load(DIGITS) as reference, salver.load(DIGITS, engine="openvino") as model:
        assert_allclose(model.predict(pixels)["logits"], reference.predict(pixels)["logits"], rtol=1e-3, atol=1e-3)
        assert model._loaded.choices["serving_default"].engine == "openvino"
