"""Triton's own Python client, over REST and over both gRPC servers."""

import asyncio
import socket
import threading
import time
from functools import partial
from queue import SimpleQueue

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from gevent import monkey
from grpc_health.v1 import health_pb2, health_pb2_grpc
from numpy.testing import assert_array_equal
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

from tests.support.server import PATIENCE

DATATYPES = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 BF16 FP32 FP64 BYTES".split()  # noqa: SIM905
X = np.float32([1, 2, 3])
NUMBERS, TEXT = np.float32([[1.5, -2]]), np.array([[b"caf\xc3\xa9", b""]], object)


class Triton:
    """One face for the two clients. Whatever it lacks goes to the client, with the headers added."""

    def __init__(self, server, rest, headers=None):
        self.rest, self.module, self.headers = rest, tritonclient.http if rest else tritonclient.grpc, headers
        if rest:
            options = {"network_timeout": PATIENCE, "connection_timeout": PATIENCE}
            self.client = self.module.InferenceServerClient(f"127.0.0.1:{server.rest_port}", **options)
        else:
            options = [("grpc.enable_http_proxy", 0)]
            self.client = self.module.InferenceServerClient(server.grpc_address, channel_args=options)

    def __getattr__(self, name):
        return partial(getattr(self.client, name), headers=self.headers and dict(self.headers))

    def inputs(self, arrays, **options):
        tensors = [
            self.module.InferInput(name, list(a.shape), np_to_triton_dtype(a.dtype)) for name, a in arrays.items()
        ]
        return [each.set_data_from_numpy(arrays[each.name()], **options) for each in tensors]

    def y(self, model, x=X, **options):
        return self.infer(model, self.inputs({"x": x}), **options).as_numpy("y")

    def json(self, method, *arguments):
        return getattr(self, method)(*arguments, **({} if self.rest else {"as_json": True}))


@pytest.fixture(scope="module", params=["rest", "grpc", "rest with a token", "grpc with a token"])
def triton(request):
    guarded = "token" in request.param
    server = request.getfixturevalue("guarded_v2" if guarded else "v2")
    triton = Triton(server, "rest" in request.param, server.bearer if guarded else None)
    yield triton
    triton.client.close()


@pytest.fixture(scope="module")
def rest(v2):
    triton = Triton(v2, rest=True)
    yield triton
    triton.client.close()


def extremes(datatype):
    dtype = np.dtype(triton_to_np_dtype(datatype))
    if datatype == "BYTES":
        return np.array([[b"", "é\0".encode()], [b"a" * 300, b"null"]], object)
    if dtype.kind in "iu":
        return np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max], [0, 1]], dtype)
    return np.array([[0, 0.1], [-np.inf, np.nan]]).astype(dtype)


def same(actual, expected):
    assert (actual.dtype, actual.shape, repr(actual.tolist())) == (
        expected.dtype,
        expected.shape,
        repr(expected.tolist()),
    )


def refused(match):
    return pytest.raises(InferenceServerException, match=match)


def test_health(triton):
    assert triton.is_server_live() and triton.is_server_ready()
    for target in [("scale",), ("scale", "1"), ("scale", "stable"), ("heads",), ("heads:square",), ("a b:c",)]:
        assert triton.is_model_ready(*target)
    for target in [
        ("absent",),
        ("scale", "3"),
        ("scale", "9"),
        ("scale", "beta"),
        ("scale", "9" * 30),
        ("heads:cube",),
    ]:
        assert not triton.is_model_ready(*target)


def test_server_metadata(triton):
    metadata = triton.json("get_server_metadata")
    assert metadata["name"] == "salver" and metadata["version"][0].isdigit()
    assert {"binary_tensor_data", "classification"} < set(metadata["extensions"])


def test_model_metadata(triton):
    metadata = triton.json("get_model_metadata", "echo")
    described = [(each["name"], each["datatype"], [*map(int, each["shape"])]) for each in metadata["inputs"]]
    assert described == [("numbers", "FP32", [-1, 2]), ("text", "BYTES", [-1, 2])]
    assert [each["name"] for each in metadata["outputs"]] == ["same_numbers", "same_text"]
    assert (metadata["name"], metadata["platform"]) == ("echo", "tensorflow_savedmodel")
    assert triton.json("get_model_metadata", "scale", "1")["versions"] == ["1", "2"]
    assert triton.json("get_model_metadata", "echo:complex")["inputs"][0]["datatype"] == "INVALID"
    with refused("The models served are: a b:c, echo"):
        triton.get_model_metadata("absent")


def test_model_config(triton):
    config = triton.json("get_model_config", "echo", "1")
    config = config.get("config", config)
    described = [(each["name"], each["data_type"], [*map(int, each["dims"])]) for each in config["output"]]
    assert described == [("same_numbers", "TYPE_FP32", [-1, 2]), ("same_text", "TYPE_STRING", [-1, 2])]
    assert not config.get("max_batch_size") and not any(each.get("optional") for each in config["input"])


def test_the_repository_index_has_each_version_and_why_one_failed(triton):
    index = triton.json("get_model_repository_index")
    scale = [entry for entry in (index if triton.rest else index["models"]) if entry["name"] == "scale"]
    assert [(each["version"], each["state"]) for each in scale] == [
        ("1", "READY"),
        ("2", "READY"),
        ("3", "UNAVAILABLE"),
    ]
    assert "saved_model.pb" in scale[2]["reason"]


@pytest.mark.parametrize("datatype", DATATYPES)
def test_each_datatype_comes_back_as_it_went(triton, datatype):
    x = extremes(datatype)
    for sent in (x, x[:0], x[1, 1:].reshape(())):
        same(triton.y("echo", sent, parameters={"signature_name": datatype}), sent)


@pytest.mark.parametrize("datatype", DATATYPES)
def test_each_datatype_as_json(rest, datatype):
    x = extremes(datatype)
    inputs = rest.inputs({"x": x}, binary_data=datatype == "BF16")  # the client refuses to write that one
    reply = rest.infer(f"echo:{datatype}", inputs, outputs=[rest.module.InferRequestedOutput("y", binary_data=False)])
    assert "data" in reply.get_output("y")
    same(
        reply.as_numpy("y"),
        np.array([[each.decode() for each in row] for row in x], object) if x.dtype == object else x,
    )


def test_json_and_binary_tensors_mix_in_both_directions(rest):
    inputs = rest.inputs({"text": TEXT}, binary_data=False) + rest.inputs({"numbers": NUMBERS})
    wanted = [rest.module.InferRequestedOutput("same_text"), rest.module.InferRequestedOutput("same_numbers", False)]
    reply = rest.infer("echo", inputs, outputs=wanted)
    assert [(each["name"], "data" in each) for each in reply.get_response()["outputs"]] == [
        ("same_text", False),
        ("same_numbers", True),
    ]
    same(reply.as_numpy("same_text"), TEXT)
    same(reply.as_numpy("same_numbers"), NUMBERS)


def test_bytes_that_are_not_text(triton):
    x = np.array([bytes(range(256))], object)
    same(triton.y("echo:BYTES", x), x)
    if triton.rest:
        with refused("Ask for it with the parameter binary_data"):
            triton.y("echo:BYTES", x, outputs=[triton.module.InferRequestedOutput("y", binary_data=False)])


def test_the_reply_names_the_request_and_the_version(triton):
    for version, answered in {"": "2", "1": "1", "stable": "1"}.items():
        reply = triton.infer("scale", triton.inputs({"x": X}), version, request_id="order-7")
        response = reply.get_response() if triton.rest else reply.get_response(as_json=True)
        assert (response["id"], response["model_name"], response["model_version"]) == ("order-7", "scale", answered)
        assert_array_equal(reply.as_numpy("y"), X * 10 * int(answered))


def test_only_the_chosen_outputs_come_back(triton):
    inputs, output = triton.inputs({"numbers": NUMBERS, "text": TEXT}), triton.module.InferRequestedOutput
    reply = triton.infer("echo", inputs, outputs=[output("same_text")])
    same(reply.as_numpy("same_text"), TEXT)
    assert reply.as_numpy("same_numbers") is None
    with refused("Its outputs are: same_numbers, same_text"):
        triton.infer("echo", inputs, outputs=[output("same")])


def test_choosing_a_signature(triton):
    assert_array_equal(triton.y("heads", parameters={"signature_name": "square"}), X**2)
    assert_array_equal(triton.y("heads:negate"), -X)
    assert_array_equal(triton.y("lone"), -X)
    assert_array_equal(triton.y("a b:c"), -X)
    assert_array_equal(triton.y("a b:c:negate"), -X)
    assert triton.json("get_model_metadata", "heads:square")["name"] == "heads:square"
    assert triton.json("get_model_metadata", "lone")["inputs"][0]["name"] == "x"
    for call in (triton.y, triton.get_model_metadata, triton.get_model_config):
        with refused("signatures are: endless, negate, square. Use heads:SIGNATURE"):
            call("heads")
        with refused("signatures are: endless, negate, square"):
            call("heads:cube")
    with refused("Give one"):
        triton.y("heads:negate", parameters={"signature_name": "square"})
    with refused("Use signature_name"):
        triton.y("scale", parameters={"signature": "square"})


def test_class_count(triton):
    top = [triton.module.InferRequestedOutput("y", class_count=2)]
    scores = np.float32([[1.1, 3.3, 0.5, 2.4], [4, 3, 2, 1]])
    expected = [[b"3.300000:1", b"2.400000:3"], [b"4.000000:0", b"3.000000:1"]]
    assert triton.y("echo:FP32", scores, outputs=top).tolist() == expected
    assert triton.y("echo:INT32", np.int32([1, 5, 10, 4]), outputs=top).tolist() == [b"10:2", b"5:1"]
    with refused("only numbers can be classified"):
        triton.y("echo:BYTES", TEXT, outputs=top)


@pytest.mark.parametrize("algorithm", [None, "gzip", "deflate"])
def test_a_large_request_with_or_without_compression(triton, algorithm):
    x = np.arange(200_000, dtype=np.float32)
    option = "request_compression_algorithm" if triton.rest else "compression_algorithm"
    assert_array_equal(triton.y("scale", x, **{option: algorithm}), x * 20)


def test_a_timeout_ends_the_wait(triton):
    with refused("504|DEADLINE_EXCEEDED"):
        triton.y("heads:endless", timeout=20_000)


def test_faults_in_a_request_name_their_fix(triton):
    with refused("Send input 'x' as float32"):
        triton.y("scale", X.astype(np.float64))
    with refused(r"The signature takes x float32\[-1\]"):
        triton.infer("scale", triton.inputs({"z": X}))
    with refused("Versions being served: 1, 2"):
        triton.y("scale", model_version="9")
    with refused("Output 'y' is complex64.* use TF Serving's gRPC API"):
        triton.y("echo:to_complex")


def test_what_is_not_supported_is_refused(triton):
    calls = {
        "Prometheus": [triton.get_inference_statistics, partial(triton.get_inference_statistics, "scale", "1")],
        "--trace_endpoint": [triton.get_trace_settings, partial(triton.get_trace_settings, "scale")],
        "--access_log": [triton.get_log_settings],
        "Sequences are not supported": [partial(triton.y, "scale", sequence_id=each) for each in (7, "seven")],
        "Shared memory is not supported": [
            triton.get_system_shared_memory_status,
            triton.unregister_cuda_shared_memory,
            partial(triton.register_system_shared_memory, "region", "/key", 12),
        ],
    }
    shared, output = triton.inputs({"numbers": NUMBERS, "text": TEXT}), triton.module.InferRequestedOutput("y")
    shared[0].set_shared_memory("region", 8)
    output.set_shared_memory("region", 12)
    calls["Shared memory is not supported"] += [
        partial(triton.infer, "echo", shared),
        partial(triton.y, "scale", outputs=[output]),
    ]
    for advice, each in calls.items():
        for call in each:
            with refused(f"(501|UNIMPLEMENTED).*{advice}"):
                call()


@pytest.mark.parametrize("name", ["v2", "guarded_v2"])
def test_a_stream_is_refused_while_it_is_still_open(request, name):
    server, errors = request.getfixturevalue(name), SimpleQueue()
    triton = Triton(server, rest=False, headers=getattr(server, "bearer", None))
    with triton.client:
        triton.start_stream(lambda result, error: errors.put(error))
        assert "UNIMPLEMENTED] This server has no method" in str(errors.get(timeout=PATIENCE))


@pytest.mark.parametrize("over_rest", [True, False])
def test_with_no_token_only_the_servers_health_is_told(guarded_v2, over_rest):
    stranger = Triton(guarded_v2, over_rest)
    with stranger.client:
        assert stranger.is_server_live() and stranger.is_server_ready()
        about_a_model = (stranger.y, stranger.get_model_metadata, stranger.get_model_config)
        calls = [stranger.get_server_metadata, stranger.get_model_repository_index]
        calls += [partial(call, "scale") for call in about_a_model]
        if over_rest:
            assert guarded_v2.http.get("/v2/models/scale/ready").status_code == 401
        else:
            calls.append(partial(stranger.is_model_ready, "scale"))
        for call in calls:
            with refused("needs a token"):
                call()


def test_grpcs_health_service_knows_the_protocol(v2):
    request = health_pb2.HealthCheckRequest(service="inference.GRPCInferenceService")
    assert health_pb2_grpc.HealthStub(v2.channel).Check(request).status == health_pb2.HealthCheckResponse.SERVING


def test_the_rest_clients_gevent_leaves_this_process_as_it_was(rest):
    assert_array_equal(rest.async_infer("scale", rest.inputs({"x": X})).get_result().as_numpy("y"), X * 20)
    assert not monkey.is_anything_patched()
    assert not any(each.__module__.startswith("gevent") for each in (socket.socket, threading.Thread, time.sleep))
    assert asyncio.run(asyncio.to_thread(int, "7")) == 7
