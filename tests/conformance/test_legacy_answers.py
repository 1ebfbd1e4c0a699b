"""Models written by TensorFlow 1.15 give the answers that it gave, through the official stubs."""

import base64
import json

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.support.paths import LEGACY

CASES = {
    f"{model.name}-{case['name']}": (model.name, case)
    for model in sorted(LEGACY.glob("models/*"))
    for case in json.loads((LEGACY / f"expected/{model.name}.json").read_bytes())["cases"]
}


def array(tensor):
    if tensor["dtype"] != "string":
        return np.array(tensor["values"], tensor["dtype"]).reshape(tensor["shape"])
    strings = [base64.b64decode(element["b64"]) for element in np.ravel(tensor["values"])]
    return np.array(strings, object).reshape(tensor["shape"])


@pytest.mark.parametrize("name", CASES)
def test_recorded_answer(server, name):
    model, case = CASES[name]
    inputs = {alias: tf.make_tensor_proto(array(tensor)) for alias, tensor in case["inputs"].items()}
    request = PredictRequest(model_spec={"name": model, "signature_name": case["signature"]}, inputs=inputs)
    for _ in range(3):  # later calls take the quick paths
        outputs = PredictionServiceStub(server.channel).Predict(request).outputs
        for alias, tensor in case["outputs"].items():
            actual, expected = tf.make_ndarray(outputs[alias]), array(tensor)
            if tensor["dtype"] == "float32":
                np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)
