"""Requests that TF Serving refuses and we answer, and errors that say what to do."""

import base64
import io
import shutil

import grpc
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from salver.engines.settings import EngineSettings
from salver.errors import SalverError
from salver.formats.loaded import open_model
from salver.wire.proto.messages import SavedModel
from tests.support.paths import ASSORTED, needs_upstream
from tests.support.server import Server
from tests.support.tiny_models import write_scaler


def predict(server, model, inputs, outputs=(), signature=""):
    request = PredictRequest(inputs={alias: tf.make_tensor_proto(value) for alias, value in inputs.items()})
    request.output_filter.extend(outputs)
    if model or signature:
        request.model_spec.name, request.model_spec.signature_name = model, signature
    try:
        reply = PredictionServiceStub(server.channel).Predict(request)
    except grpc.RpcError as error:
        return f"{error.code().name}: {error.details()}"
    return {alias: tf.make_ndarray(tensor).tolist() for alias, tensor in reply.outputs.items()}


def jpeg():
    Image.new("RGB", (20, 20), "teal").save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def test_a_request_with_no_name_goes_to_the_only_model(server, tmp_path):
    with Server(write_scaler(tmp_path / "1", 2)) as alone:
        assert predict(alone, "", {"x": np.float32([3])}) == {"y": [6]}
    assert predict(server, "", {}).startswith("INVALID_ARGUMENT: Missing ModelSpec. The models served are: assorted")
    assert "ModelSpec has no name specified" in predict(server, "", {}, signature="s")


def test_an_integer_is_a_float_feature_too(server):
    examples = [{"x": 2, "extra": [1, 0.5]}, {"x": 2.0, "extra": [1.0, 0.5]}]
    reply = server.http.post("/v1/models/example_heads:regress", json={"signature_name": "value", "examples": examples})
    assert reply.json() == {"results": [5.5, 5.5]}


@pytest.mark.parametrize(
    ("signature", "sent", "answer"),
    [
        ("double_float16", [0.5, 3], [1.0, 6.0]),
        ("double_bfloat16", [0.5, 3], [1.0, 6.0]),
        ("echo_uint16", [65535], [65535]),
        ("blob_only", [{"b64": "-_-_"}], [{"b64": "+/+/"}]),
        ("constant", {}, None),
    ],
)
def test_more_works_over_rest(server, signature, sent, answer):
    reply = server.http.post("/v1/models/assorted:predict?trace=1", json={"signature_name": signature, "inputs": sent})
    assert reply.json() == {"outputs": answer or predict(server, "assorted", {}, signature=signature)["table"]}


def test_a_narrow_integer_never_wraps(server):
    reply = server.predict("assorted", signature_name="echo_uint8", inputs=[300])
    assert (reply.status_code, "It must be from 0 to 255" in reply.text) == (400, True)


def test_an_input_that_is_not_needed_may_be_left_out_but_a_typo_stays_an_error(server):
    image = {"image_bytes": [jpeg()]}
    assert predict(server, "automl_like", image, ["labels"]) == {"labels": [[b"Cat", b"Dog"]]}
    assert "Missing but required: {key}" in predict(server, "automl_like", image)
    assert "not found in request" in predict(server, "automl_like", image | {"kye": [b"k"]}, ["labels"])
    row = {"image_bytes": {"b64": base64.b64encode(jpeg()).decode()}}
    assert "keys must be equal to" in server.predict("automl_like", instances=[row]).text


@needs_upstream
def test_a_default_is_within_reach_of_rest(server):
    model = "saved_model_half_plus_two_tf2_cpu"
    assert server.predict(model, inputs={}).json() == {"outputs": [2.0]}
    assert "Missing named input: x" in server.predict(model, inputs={"z": [1.0]}).text


def test_models_are_listed(server, all_models):
    assert server.http.get("/v1/models").json() == {"models": sorted(path.name for path in all_models.iterdir())}


def test_errors_say_what_to_do(server):
    assert "The model's signatures are: serving_default." in server.predict("mnist_like", signature_name="x").text
    wrong_type = predict(server, "mnist_like", {"image": np.zeros((1, 784))})
    assert "to be float but double is provided. Send input 'image' as float32" in wrong_type
    misfit = server.predict("mnist_like", instances=[0.0] * 784).json()["error"]
    assert misfit.startswith("Input 'image' is float32[784], but the signature has float32[-1,784].")


@pytest.mark.parametrize(
    "body",
    [
        {"instances": [["x" * 10**5]]},
        {"instances": [{"y" * 10**5: 1}]},
        {"signature_name": "s" * 10**5},
        {"instances": [[1], [[0] * 10**5]]},
        {str(key): key for key in range(10**4)},
    ],
)
def test_a_large_payload_is_never_echoed(server, body):
    reply = server.predict("mnist_like", **body)
    assert (reply.status_code, len(reply.text) < 600) == (400, True)


def test_deep_nesting_is_refused(server):
    reply = server.http.post("/v1/models/mnist_like:predict", content=b'{"inputs": ' + b"[" * 200_000)
    assert (reply.status_code, "limit on depth" in reply.text) == (400, True)


def test_a_frozen_model_needs_no_variables(tmp_path):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32)
        tf.compat.v1.saved_model.simple_save(session, str(tmp_path / "1"), {"x": x}, {"y": x * 3})
    shutil.rmtree(tmp_path / "1/variables")
    assert open_model(tmp_path / "1", EngineSettings()).predict("serving_default", {"x": np.float32([2])})["y"] == 6


def with_unknown_op(folder):
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    saved.meta_graphs[0].graph_def.node.add(name="tokens", op="WordpieceTokenizeWithOffsets")
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda folder: (folder / "saved_model.pb").rename(folder / "net.h5"), "Convert net.h5 with `salver export`"),
        (lambda folder: (folder / "saved_model.pb").write_text("version https://git-lfs/spec/v1\n"), "git lfs pull"),
        (lambda folder: (folder / "saved_model.pb").write_bytes(b"\x12\xff"), "cut short"),
        (lambda folder: shutil.rmtree(folder / "variables"), "is missing variables/"),
        (with_unknown_op, "not registered: WordpieceTokenizeWithOffsets.*salver.tftext"),
    ],
)
def test_a_model_that_will_not_load_says_why_in_a_line(tmp_path, damage, reason):
    damage(folder := shutil.copytree(ASSORTED / "1", tmp_path / "1"))
    with pytest.raises(SalverError, match=reason) as refusal:
        open_model(folder, EngineSettings())
    assert "\n" not in str(refusal.value)
