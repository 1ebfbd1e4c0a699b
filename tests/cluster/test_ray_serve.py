"""The shipped Serve config, on a real cluster of two nodes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc
import httpx
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException

from salver.wire.proto.messages import GetModelStatusRequest, PredictRequest
from tests.support.conformance import cases, check_grpc, check_rest
from tests.support.server import PATIENCE, eventually, free_port
from tests.support.service import config_text, entry
from tests.support.tiny_models import write_scaler
from tests.support.tracing import STAGES, Collector, Trace

pytestmark = pytest.mark.slow
REST, GRPC = cases("rest"), cases("grpc")
QUICK_TO_SCALE = {
    "min_replicas": 1, "max_replicas": 2, "target_ongoing_requests": 2, "upscale_delay_s": 1,
    "downscale_delay_s": 5, "metrics_interval_s": 0.5, "look_back_period_s": 2,
}  # fmt: skip


@pytest.fixture(scope="module")
def storage(all_models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared storage")
    for model in all_models.iterdir():
        (folder / model.name).symlink_to(model)
    write_scaler(folder / "steady/1", 2)
    write_scaler(folder / "changing/1", 2)
    (folder / "unfinished/1").mkdir(parents=True)
    return folder


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def ports(cluster, storage, collector):
    grpc_port, rest_port = free_port(), free_port()
    args = {"path": str(storage), "engine": "tensorflow", "max_request_bytes": 8 << 20, "trace_endpoint": collector.url}
    cluster.deploy(args, grpc_port, rest_port, autoscaling_config=QUICK_TO_SCALE)
    return grpc_port, rest_port


@pytest.fixture(scope="module")
def http(ports):
    with httpx.Client(base_url=f"http://127.0.0.1:{ports[1]}", timeout=PATIENCE, trust_env=False) as client:
        eventually(lambda: answer(client, "steady"))
        yield client


@pytest.fixture(scope="module")
def channel(ports, http):
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"127.0.0.1:{ports[0]}", options) as opened:
        yield opened


def answer(http, model):
    """What the model makes of 1, or None for a failure."""
    with suppress(httpx.TransportError):
        reply = http.post(f"/v1/models/{model}:predict", json={"instances": [1.0]})
        return reply.json()["predictions"][0] if reply.is_success else None


@contextmanager
def under_load(http, model, clients):
    """Yields the list of answers as it grows."""
    answers, done = [], threading.Event()

    def repeat():
        while not done.is_set():
            answers.append(answer(http, model))

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(repeat) for _ in range(clients)]
        try:
            yield answers
        finally:
            done.set()
    for client in running:
        client.result()


@pytest.mark.parametrize("name", REST)
def test_rest_conformance(http, name):
    check_rest(http, REST[name])


@pytest.mark.parametrize("name", GRPC)
def test_grpc_conformance(channel, name):
    check_grpc(channel, GRPC[name])


@pytest.mark.parametrize(
    ("method", "size", "code", "advice"),
    [
        ("ModelService/HandleReloadConfigRequest", 0, "UNIMPLEMENTED", "model_config_file_poll_wait_seconds"),
        ("PredictionService/Predict", 9 << 20, "RESOURCE_EXHAUSTED", "max_request_bytes"),
        ("PredictionService/Predict", 5, "INVALID_ARGUMENT", "does not parse"),
    ],
)
def test_refusals_keep_their_code_and_advice(channel, method, size, code, advice):
    with pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary(f"/tensorflow.serving.{method}")(b"\xff" * size, timeout=PATIENCE)
    assert caught.value.code().name == code
    assert advice in caught.value.details()


def test_a_call_joins_its_callers_trace_through_either_proxy(http, channel, collector):
    over_rest, over_grpc = Trace(collector), Trace(collector)
    http.post("/v1/models/steady:predict", json={"instances": [1.0]}, headers=over_rest.headers)
    x = {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": 1}]}, "float_val": [1]}
    request = PredictRequest(model_spec={"name": "steady"}, inputs={"x": x}).SerializeToString()
    predict = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
    predict(request, timeout=PATIENCE, metadata=over_grpc.metadata)
    assert over_rest.stages() == over_grpc.stages() == STAGES


def test_health_checks_reach_a_replica(http, channel):
    (missing,) = http.get("/readyz").raise_for_status().json()["missing"]
    assert missing.startswith("Model unfinished, version 1: ")
    assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=PATIENCE) == b"\x08\x01"  # SERVING


@pytest.mark.parametrize("triton", [tritonclient.grpc, tritonclient.http], ids=["grpc", "rest"])
def test_tritons_client_speaks_open_inference(ports, http, triton):
    if triton is tritonclient.grpc:
        client = triton.InferenceServerClient(f"127.0.0.1:{ports[0]}", channel_args=[("grpc.enable_http_proxy", 0)])
    else:
        client = triton.InferenceServerClient(f"127.0.0.1:{ports[1]}", network_timeout=PATIENCE)

    def infer(model, x, datatype="FP32", **options):
        tensor = triton.InferInput("x", list(x.shape), datatype).set_data_from_numpy(x)
        return client.infer(model, [tensor], **options).as_numpy("y").tolist()

    with client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("steady", "1") and not client.is_model_ready("absent")
        for described in (client.get_model_metadata("steady"), client.get_model_config("steady")):
            assert "tensorflow_savedmodel" in str(described)
        assert "salver" in str(client.get_server_metadata()) and "steady" in str(client.get_model_repository_index())
        compression = "compression_algorithm" if triton is tritonclient.grpc else "request_compression_algorithm"
        for size, options in ((3, {}), (100_000, {compression: "gzip"})):  # the larger is read on a thread
            assert infer("steady", np.ones(size, np.float32), **options) == [2] * size
        assert infer("assorted:echo_string", np.array([b"\xff\0"], object), "BYTES") == [b"\xff\0"]
        refusals = {
            "absent": lambda: infer("absent", np.ones(1, np.float32)),
            "max_request_bytes": lambda: infer("steady", np.ones(9 << 18, np.float32)),
            "one replica of many": lambda: client.load_model("steady"),
        }
        for advice, refused in refusals.items():
            with pytest.raises(InferenceServerException, match=advice):
                refused()


def test_a_new_version_is_picked_up_with_no_failed_request(http, storage):
    with under_load(http, "changing", clients=1) as answers:
        eventually(lambda: answers)
        write_scaler(storage / "changing/2", 3)
        eventually(lambda: answers[-1] == 3)
    assert set(answers) == {2, 3}


def test_load_adds_a_replica_on_the_other_node_and_a_killed_one_is_replaced(cluster, http):
    with under_load(http, "steady", clients=16) as answers:
        eventually(lambda: cluster.replicas_started() == 2)
        assert len({replica.ppid() for replica in cluster.replicas()}) == 2
        assert set(answers) == {2}
        victim = min(cluster.replicas(), key=lambda replica: replica.create_time())
        victim.kill()
        eventually(lambda: cluster.replicas_started() == 3)
        count = len(answers)
        eventually(lambda: len(answers) > count + 200)
    assert set(answers[-100:]) == {2}
    assert answers.count(None) <= 16  # only those that the victim had accepted
    eventually(lambda: len(cluster.replicas()) == 1)
    assert answer(http, "steady") == 2


def test_a_redeployed_config_brings_its_token_and_its_polled_model_list(
    cluster, storage, ports, http, channel, tmp_path
):
    models, token = tmp_path / "models.config", tmp_path / "token"
    models.write_text(config_text(entry("first", storage / "steady")))
    token.write_text("dummy")
    args = {"model_config_file": str(models), "model_config_file_poll_wait_seconds": 1, "auth_token_file": str(token)}
    cluster.deploy(args | {"engine": "tensorflow"}, *ports, autoscaling_config=None, num_replicas=1)
    eventually(lambda: http.get("/v1/models/first").status_code == 401)
    bearer = {"authorization": "Bearer dummy"}
    with httpx.Client(base_url=http.base_url, headers=bearer, timeout=PATIENCE, trust_env=False) as trusted:
        assert eventually(lambda: answer(trusted, "first")) == 2
        models.write_text(config_text(entry("second", storage / "steady")))
        assert eventually(lambda: answer(trusted, "second")) == 2
    status = channel.unary_unary("/tensorflow.serving.ModelService/GetModelStatus")
    request = GetModelStatusRequest(model_spec={"name": "second"}).SerializeToString()
    assert status(request, metadata=list(bearer.items()), timeout=PATIENCE)
    with pytest.raises(grpc.RpcError) as caught:
        status(request, timeout=PATIENCE)
    assert caught.value.code().name == "UNAUTHENTICATED"
