"""Local and remote models take the same values, and give the same answers and errors."""

import base64
import json
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal

import salver
from salver.errors import InvalidArgument
from salver.wire.proto.messages import Example
from tests.client.kinds import KINDS, address_of, client_of
from tests.support.paths import LEGACY

RECORDED = ["automl_like", "estimator_classifier", "estimator_regressor", "mnist_like", "tf1_table"]
ECHOED = ["bool", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint32", "uint64"]


@pytest.fixture(scope="module", params=["local", *KINDS])
def models(request, all_models):
    """A function from a name to that model."""
    if request.param == "local":
        yield cache(lambda name: salver.load(all_models / name))
        return
    with client_of(request.param, address_of(request.getfixturevalue("server"), request.param)) as client:
        yield cache(client.model)


def recorded_cases(name):
    text = (LEGACY / f"expected/{name}.json").read_text()
    return json.loads(text, object_hook=lambda it: base64.b64decode(it["b64"]) if "b64" in it else it)["cases"]


def values_of(tensors):
    return {alias: tensor["values"] for alias, tensor in tensors.items()}


def assert_recorded(outputs, case):
    for alias, tensor in case["outputs"].items():
        expected = np.array(tensor["values"], object if tensor["dtype"] == "string" else tensor["dtype"])
        if tensor["dtype"] == "float32":
            assert_allclose(outputs[alias], expected, atol=1e-5, strict=True)
        else:
            assert_array_equal(outputs[alias], expected, strict=True)


@pytest.mark.parametrize("name", RECORDED)
def test_old_models_give_their_recorded_answers(models, name):
    model = models(name)
    for case in recorded_cases(name):
        # REST cannot leave an input out, nor give the shape of an empty one.
        given = {alias for alias, tensor in case["inputs"].items() if 0 not in tensor["shape"]}
        if given == model.signatures[case["signature"]].inputs.keys():
            assert_recorded(model.predict(values_of(case["inputs"]), signature=case["signature"]), case)


def test_classify_with_a_context(models):
    case = recorded_cases("estimator_classifier")[0]
    answer = models("estimator_classifier").classify(case["examples"], context=case["context"])
    assert [[label for label, _ in row] for row in answer] == [["low", "medium", "high"]] * 2
    assert_allclose([[score for _, score in row] for row in answer], case["outputs"]["scores"]["values"], atol=1e-5)


def test_predict_takes_dicts_for_an_example_input(models):
    case = next(case for case in recorded_cases("estimator_classifier") if case["signature"] == "predict")
    examples = [case.get("context", {}) | example for example in case["examples"]]
    assert_recorded(models("estimator_classifier").predict({"examples": examples}, signature="predict"), case)


def test_an_example_is_a_dict_a_message_or_bytes(models):
    message = Example(features={"feature": {"x": {"float_list": {"value": [2]}}}})
    examples = [{"x": np.float32(2), "tag": "ünï"}, message, message.SerializeToString()]
    answer = models("example_heads").regress(iter(examples), context={"n": 1}, signature="value")
    assert_array_equal(answer, np.float32([5, 5, 5]), strict=True)


def test_features_take_the_type_that_the_model_parses(models):
    model, example = models("example_heads"), {"x": 2, "n": 3.0, "extra": [1, 2]}
    assert model.regress(example, signature="value").tolist() == [10]
    assert model.predict([example], signature="value")["outputs"].tolist() == [10]
    with pytest.raises(InvalidArgument, match=r"Feature 'n'.*3\.5 is not a whole number"):
        model.regress({"x": 2, "n": 3.5}, signature="value")


def test_multi_inference(models):
    answers = models("example_heads").multi_inference(
        [{"x": 1.0}, {"x": 0.05}], signatures=["value", "serving_default"], context={"tag": "a"}
    )
    assert list(answers) == ["value", "serving_default"]
    assert_array_equal(answers["value"], np.float32([2, 0.1]), strict=True)
    assert answers["serving_default"][0] == [("a", 2), ("b", 3), ("c", -2)]
    assert answers["serving_default"][1][0] == ("a", float(np.float32(0.1)))


def test_inputs_and_outputs_go_by_tensor_name(models):
    case = recorded_cases("automl_like")[0]
    inputs = {"Placeholder:0": case["inputs"]["image_bytes"]["values"], "Placeholder_1": ["k"]}
    outputs = models("automl_like").predict(inputs, outputs=["scores:0", "labels", "scores"])
    assert list(outputs) == ["scores:0", "labels", "scores"]
    assert_allclose(outputs["scores:0"], case["outputs"]["scores"]["values"], atol=1e-5)


def test_a_file_for_a_string_input_gains_a_batch_dimension(models, tmp_path):
    path = tmp_path / "två ord.bin"
    path.write_bytes(b"\xff\x00\r\n\x00")
    outputs = models("assorted").predict(path, signature="blob")
    assert (outputs["data_bytes"].tolist(), outputs["size"].tolist()) == ([b"\xff\x00\r\n\x00"], [5])


@settings(max_examples=25)
@given(st.sampled_from(ECHOED).flatmap(lambda dtype: arrays(dtype, array_shapes(min_dims=0, max_dims=3))))
def test_numbers_come_back_as_they_went(models, array):
    [echo] = models("assorted").predict(array.T, signature=f"echo_{array.dtype}").values()
    assert_array_equal(echo, array.T, strict=True)
    assert echo.flags.writeable


@pytest.mark.parametrize("signature", ["echo_string", "blob_only"])
@pytest.mark.parametrize("value", [b"\xff\xfe", [b"", 'é"\\\n'.encode(), b"a\x00"], [[b"b64"], [b"\x80"]]])
def test_strings_come_back_as_they_went(models, signature, value):
    [echo] = models("assorted").predict(value, signature=signature).values()
    assert (echo.dtype, echo.tolist()) == (object, value)


def test_nan_and_infinity(models):
    outputs = models("assorted").predict({"a": [0, 1, -np.inf], "b": [0, 0, 1]}, signature="divide")
    assert_array_equal(outputs["quotient"], np.float32([np.nan, np.inf, -np.inf]), strict=True)


def test_scalars_and_empty_outputs_keep_their_shapes(models):
    scalars = models("assorted").predict({"x": 2, "n": 2**53 + 1, "word": "a"}, signature="scalars")
    assert {array.shape for array in scalars.values()} == {()}
    assert scalars["next"].item() == 2**53 + 2
    assert models("assorted").predict([-1.0], signature="positives")["places"].shape == (0, 1)


def test_half_precision(models):
    outputs = models("assorted").predict([0.5, 3], signature="double_bfloat16")
    assert_array_equal(outputs["y"], np.array([1, 6], ml_dtypes.bfloat16), strict=True)


def test_signatures(models):
    signature = models("mnist_like").signatures["serving_default"]
    assert {alias: str(spec) for alias, spec in signature.inputs.items()} == {"image": "float32[-1,784]"}
    assert "__saved_model_init_op" not in models("assorted").signatures


@pytest.mark.parametrize(
    ("inputs", "options", "phrase"),
    [
        ({"x": 1}, {"signature": "nope"}, "no signature 'nope'. It has: blob, "),
        ({"z": 1}, {"signature": "echo_int8"}, "no input 'z'. Its inputs: x"),
        ({"x": 1}, {"signature": "echo_int8", "outputs": ["z"]}, "no output 'z'. Its outputs: y"),
        ({"x": 300}, {"signature": "echo_int8"}, "Input 'x': .*from -128 to 127, and 300"),
        ({"a": [1]}, {"signature": "divide"}, "Missing"),
        ([1], {}, "as a dict, by name: count, name, pair"),
        ({"index": [7]}, {"signature": "lookup"}, r"7 is not in \[0, 3\)"),
    ],
)
def test_bad_calls_name_their_cause(models, inputs, options, phrase):
    with pytest.raises(InvalidArgument, match=phrase):
        models("assorted").predict(inputs, **options)


@pytest.mark.parametrize(
    ("examples", "signature", "phrase"),
    [
        ([], "value", "Input is empty"),
        ([{"n": 1}], "value", "is required but could not be found"),
        (["x"], "value", "a dict of features or a tf.train.Example, not a str"),
        ([{"x": 1.0}], None, "Name the signature to use"),
        ([{"x": 1.0}], "bad_int_value", "Expected output Tensor of DT_FLOAT"),
    ],
)
def test_bad_examples_name_their_cause(models, examples, signature, phrase):
    with pytest.raises(InvalidArgument, match=phrase):
        models("example_heads").regress(examples, signature=signature)
