"""What other clients send, and Triton's does not: nested JSON, typed contents, and faults."""

import gzip
import json
import re

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from tritonclient.grpc import InferResult, service_pb2, service_pb2_grpc

from salver.api.settings import ApiSettings
from salver.lifecycle.settings import ServingSettings
from salver.rollout.rollouts import Rollouts
from salver.rollout.settings import RolloutSettings
from salver.server.protocols import Protocols
from salver.serving.service import Service

INFER, LENGTH = "/v2/models/scale/infer", "Inference-Header-Content-Length"
X = {"name": "x", "datatype": "FP32", "shape": [2]}


def body(**changes):
    return json.dumps({"inputs": [X | {"data": [1, 2]} | changes]}).encode()


def binary(raw, **changes):
    text = json.dumps({"inputs": [X | {"parameters": {"binary_data_size": len(raw)}} | changes]}).encode()
    return text + raw, {LENGTH: str(len(text))}


def infer(server, model="scale", metadata=None, **fields):
    request = service_pb2.ModelInferRequest(model_name=model, **fields)
    return InferResult(service_pb2_grpc.GRPCInferenceServiceStub(server.channel).ModelInfer(request, metadata=metadata))


@pytest.mark.parametrize("data", [[1, 2, 3, 4.5], [[1, 2], [3, 4.5]]])
def test_json_data_is_flat_or_nested_and_the_reply_is_flat(v2, data):
    reply = v2.http.post(INFER, content=body(shape=[2, 2], data=data))
    assert reply.headers["content-type"] == "application/json" and LENGTH not in reply.headers
    assert reply.json() == {
        "model_name": "scale",
        "model_version": "2",
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [2, 2], "data": [20, 40, 60, 90]}],
    }


def test_nulls_and_unknown_parameters_are_passed_over(v2):
    tensor = X | {"data": [1, 2], "parameters": {"content_type": "np", "binary_data_size": None}}
    reply = v2.http.post(INFER, json={"id": None, "parameters": None, "inputs": [tensor], "outputs": None})
    assert reply.json()["outputs"][0]["data"] == [20, 40]


def test_an_output_may_opt_out_of_binary_data_output(v2):
    inputs = [
        X | {"name": "numbers", "data": [1, 2]},
        {"name": "text", "datatype": "BYTES", "shape": [], "data": ["hi"]},
    ]
    outputs = [{"name": "same_numbers", "parameters": {"binary_data": False}}, {"name": "same_text"}]
    request = {"inputs": inputs, "outputs": outputs, "parameters": {"binary_data_output": True}}
    reply = v2.http.post("/v2/models/echo/infer", json=request)
    length = int(reply.headers[LENGTH])
    assert json.loads(reply.content[:length])["outputs"][0]["data"] == [1, 2]
    assert (reply.content[length:], reply.headers["content-type"]) == (b"\2\0\0\0hi", "application/octet-stream")


FAULTS = [
    (b"", {}, 400, "not valid JSON"),
    (b'{"instances": [1]}', {}, 400, "a list of inputs, such as"),
    (b'{"inputs": {"x": [1]}}', {}, 400, "a list of objects that each have a name"),
    (b'{"inputs": [], "id": 7}', {}, 400, "id must be a string"),
    (b'{"inputs": [], "id": "\\ud800"}', {}, 400, "valid Unicode"),
    (b'{"inputs": [], "parameters": []}', {}, 400, "must be a JSON object"),
    (b'{"inputs": [], "parameters": {"timeout": -1}}', {}, 400, "timeout must be a whole number"),
    (b'{"inputs": [], "outputs": [{"name": "y"}, {"name": "y"}]}', {}, 400, "Name each output once"),
    (json.dumps({"inputs": [X | {"data": [1, 2]}] * 2}).encode(), {}, 400, "Send each input once"),
    (b"[" * 100_000, {}, 400, "limit on depth"),
    (body().replace(b"[1, 2]", b"[" * 500 + b"]" * 500), {}, 400, "limit on a tensor's rank"),
    (body(datatype="float32"), {}, 400, "Give one of BOOL, UINT8"),
    (body(shape=None), {}, 400, "needs a shape"),
    (body(shape=[-1]), {}, 400, "real size of every dim"),
    (body(shape=[2.0]), {}, 400, "whole number"),
    (body(shape=[1] * 299 + [2]), {}, 400, "limit on a tensor's rank"),
    (body(shape=[2**40, 2**40]), {}, 400, "but 2 were sent"),
    (body(shape=[2**40, 2**40, 0], data=[]), {}, 413, "Even with no values"),
    (body(shape=[2, 3], data=[[1, 2], [3, 4], [5, 6]]), {}, 400, r"nested as \[3,2\]"),
    (body(shape=[300], data=[[1, 2], [], *[3] * 298]), {}, 400, "same length"),
    (body(data=["1", "2"]), {}, 400, "Input 'x': .* without quotes"),
    (body(datatype="UINT8", shape=[300], data=[*range(300)]), {}, 400, "from 0 to 255"),
    (body(data=None), {}, 400, "either in `data` or"),
    (*binary(bytes(8), data=[1, 2]), 400, "either in `data` or"),
    (*binary(bytes(7)), 400, "takes 8 bytes, but 7"),
    (*binary(bytes(8), parameters={"binary_data_size": 2**60}), 400, "only 8 bytes are left"),
    (*binary(bytes(8), parameters={"binary_data_size": -8}), 400, "0 or more"),
    (*binary(bytes(9), parameters={"binary_data_size": 8}), 400, "1 bytes that no input claims"),
    (*binary(b"\xff" * 8, datatype="BYTES"), 400, "length before it"),
    (*binary(bytes(8), datatype="BYTES", shape=[2**60]), 400, "length before it"),
    (*binary(b"", shape=[2**40, 2**40, 0]), 413, "Even with no values"),
    (binary(bytes(8))[0], {}, 400, f"give its length in {LENGTH}"),
    (binary(b"\xff" * 8)[0], {}, 400, f"give its length in {LENGTH}"),
    (body(), {LENGTH: "9999"}, 400, "Give the length of the JSON"),
    (body(), {LENGTH: "-1"}, 400, "Give the length of the JSON"),
    (bytes(8), {LENGTH: "0"}, 501, "Put the request's JSON before them"),
    (body(), {"content-encoding": "br"}, 400, "Use gzip or deflate"),
    (body(), {"content-encoding": "deflate"}, 400, "cannot be inflated"),
]


@pytest.mark.parametrize(("content", "headers", "status", "advice"), FAULTS, ids=[fault[3] for fault in FAULTS])
def test_a_faulty_rest_request(v2, content, headers, status, advice):
    reply = v2.http.post(INFER, content=content, headers=headers)
    assert reply.status_code == status and re.search(advice, reply.json()["error"]), reply.text


def test_the_size_limits_hold(guarded_v2):
    large = body() + b" " * 3_000_000
    for content, encoding in ((large, "identity"), (gzip.compress(large), "gzip")):
        reply = guarded_v2.http.post(INFER, content=content, headers=guarded_v2.bearer | {"content-encoding": encoding})
        assert reply.status_code == 413


def test_a_great_many_empty_strings_are_too_large_in_every_form(guarded_v2):
    count, bearer = 100_000, guarded_v2.bearer
    strings = {"datatype": "BYTES", "shape": [count]}
    for content, headers in (binary(bytes(4 * count), **strings), (body(data=[""] * count, **strings), {})):
        reply = guarded_v2.http.post(INFER, content=content, headers=bearer | headers)
        assert reply.status_code == 413 and "--max_filled_bytes" in reply.text
    typed = {"inputs": [X | strings | {"contents": {"bytes_contents": [b""] * count}}]}
    for fields in (typed, {"inputs": [X | strings], "raw_input_contents": [bytes(4 * count)]}):
        with pytest.raises(grpc.RpcError, match="--max_filled_bytes"):
            infer(guarded_v2, metadata=list(bearer.items()), **fields)


@pytest.mark.parametrize(
    ("method", "path", "status", "text"),
    [
        ("GET", "/v2/health/live", 200, '{"live":true}'),
        ("GET", "/v2/health/ready", 200, '{"ready":true,"missing":["Model scale, version 3: '),
        ("HEAD", "/v2/health/ready", 200, ""),
        ("GET", "/v2/models/scale/versions/3/ready", 404, "It did not load"),
        ("GET", INFER, 400, "takes POST, not GET"),
        ("POST", "/v2/models/scale", 400, "takes GET, not POST"),
        ("POST", "/v2/models/scale/predict", 404, "/infer"),
        ("POST", "/v2/models/scale/generate", 501, "Use /infer"),
    ],
)
def test_a_route(v2, method, path, status, text):
    reply = v2.http.request(method, path)
    assert reply.status_code == status and text in reply.text


def test_the_index_may_leave_out_what_is_not_ready(v2):
    index = v2.http.post("/v2/repository/index", json={"ready": True}).json()
    assert [entry["version"] for entry in index if entry["name"] == "scale"] == ["1", "2"]
    assert v2.http.post("/v2/repository/index", json={"ready": "yes"}).status_code == 400


@pytest.mark.parametrize(
    ("datatype", "field", "values"),
    [
        ("BOOL", "bool", [True, False]),
        ("INT8", "int", [-128, 127]),
        ("INT16", "int", [-32768, 32767]),
        ("INT32", "int", [-(2**31), 2**31 - 1]),
        ("INT64", "int64", [-(2**63), 2**63 - 1]),
        ("UINT8", "uint", [0, 255]),
        ("UINT16", "uint", [0, 65535]),
        ("UINT32", "uint", [0, 2**32 - 1]),
        ("UINT64", "uint64", [0, 2**64 - 1]),
        ("FP32", "fp32", [0.5, np.inf]),
        ("FP64", "fp64", [0.1, -1e300]),
        ("BYTES", "bytes", [b"\xff\0", b""]),
    ],
)
def test_typed_contents(v2, datatype, field, values):
    tensor = {"name": "x", "datatype": datatype, "shape": [1, 2], "contents": {f"{field}_contents": values}}
    reply = infer(v2, f"echo:{datatype}", inputs=[tensor])
    assert (reply.get_output("y").datatype, reply.as_numpy("y").tolist()) == (datatype, [values])


@pytest.mark.parametrize(
    ("changes", "raws", "advice"),
    [
        ({"contents": {"fp32_contents": [1]}}, [], "takes 2 values, but 1"),
        ({"contents": {"fp64_contents": [1, 2]}}, [], "Put FP32 in fp32_contents"),
        ({"contents": {"int_contents": [1, 128]}, "datatype": "INT8"}, [], "from -128 to 127"),
        ({"datatype": "FP16"}, [], "in raw_input_contents"),
        ({"contents": {"fp32_contents": [1, 2]}}, [bytes(8)], "Send one of them"),
        ({}, [bytes(8)] * 2, "Send one for each input"),
        ({"shape": [-1, -2]}, [bytes(8)], "real size of every dim"),
        ({"shape": [1] * 300}, [bytes(4)], "limit on a tensor's rank"),
        ({"shape": [2**40, 2**40, 0]}, [b""], "Even with no values"),
    ],
)
def test_a_faulty_grpc_request(v2, changes, raws, advice):
    with pytest.raises(grpc.RpcError, match=advice) as caught:
        infer(v2, inputs=[X | changes], raw_input_contents=raws)
    assert caught.value.code().name == ("RESOURCE_EXHAUSTED" if "Even with" in advice else "INVALID_ARGUMENT")


def test_inferences_are_counted_under_their_model_and_version(v2):
    def counts():
        counted = {name: count for name, count in v2.metrics().items() if '"lone"' in name}
        wanted = ('"infer",entrypoint="REST"', '"ModelInfer",entrypoint="GRPC"')
        calls = [sum(count for name, count in counted.items() if "_count" in name and each in name) for each in wanted]
        by_version = [count for name, count in counted.items() if 'version="1"' in name and '"OK"' in name]
        return np.array([*calls, sum(by_version)])

    before = counts()
    v2.http.post("/v2/models/lone:negate/infer", content=body()).raise_for_status()
    infer(v2, "lone:negate", inputs=[X], raw_input_contents=[bytes(8)])
    assert (counts() - before).tolist() == [1, 1, 2]


def test_reflection_describes_the_service(v2):
    pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(v2.channel))
    assert "ModelInfer" in pool.FindServiceByName("inference.GRPCInferenceService").methods_by_name


def test_no_two_grpc_methods_share_a_bare_name():
    """A Ray replica knows a method by nothing else."""
    service = Service(ServingSettings())
    paths = Protocols(service, Rollouts(service, RolloutSettings()), ApiSettings()).grpc.unary
    assert len({path.rpartition("/")[2] for path in paths}) == len(paths)
