"""TF Serving's recorded answers, and the rules for comparing ours with them."""

import json
import math
from pathlib import PurePosixPath

import grpc
import numpy as np
import pytest
from google.protobuf import json_format
from tensorflow_serving.apis import model_service_pb2, prediction_service_pb2
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.support.paths import CONFORMANCE, UPSTREAM, needs_upstream

_SERVICES = {
    "PredictionService": (PredictionServiceStub, prediction_service_pb2),
    "ModelService": (ModelServiceStub, model_service_pb2),
}
# With those on TF Serving's own test models.
CASE_COUNTS = {"rest": 121, "grpc": 51}


def cases(protocol):
    """By id. Each names its model as the `all_models` fixture does."""
    found = {}
    for folder in (CONFORMANCE, UPSTREAM):
        path = folder / f"{protocol}.jsonl"
        for line in path.read_text("utf-8").split("\n")[:-1] if path.exists() else ():
            case = json.loads(line.replace("{model}", PurePosixPath(json.loads(line)["model"]).name))
            found[case["id"]] = case
    return found


def case_names(protocol):
    """Test parameters: the id of each case that is here, and a skip for each that is not."""
    found = cases(protocol)
    absent = range(len(found), CASE_COUNTS[protocol])
    return [*found, *(pytest.param(None, id=f"absent-{number}", marks=needs_upstream) for number in absent)]


def check_rest(http, case):
    body = None if case["body"] is None else case["body"].encode()
    reply = http.request(case["method"], case["path"], content=body)
    assert reply.status_code == case["status"], reply.text
    assert reply.headers["content-type"] == "application/json"
    if "json" in case:
        assert_same(reply.json(), case["json"])
    else:
        assert list(reply.json()) == ["error"]
        assert case.get("error_has", "") in reply.json()["error"]


def check_grpc(channel, case):
    service, method = case["rpc"].split("/")
    stub, module = _SERVICES[service]
    request_class = module.DESCRIPTOR.services_by_name[service].methods_by_name[method].input_type._concrete_class
    try:
        reply = getattr(stub(channel), method)(json_format.ParseDict(case["request"], request_class()), timeout=120)
    except grpc.RpcError as error:
        code, details = error.code().name, error.details()
    else:
        code, details = "OK", ""
    assert code == case["code"], details
    assert case.get("error_has", "") in details
    if code == "OK":
        assert_same(json_format.MessageToDict(reply, preserving_proto_field_name=True), case["response"])


def assert_same(actual, expected):
    if expected == "{NaN}":
        assert math.isnan(actual)
        return
    assert isinstance(actual, dict) if isinstance(expected, dict) else type(actual) is type(expected)
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, float):
        with np.errstate(over="ignore"):
            assert math.isclose(np.float32(actual), np.float32(expected), rel_tol=1e-5, abs_tol=1e-5)
    else:
        assert actual == expected
