import gzip
import re
import shutil
import socket

import pytest

from salver.wire.proto.messages import GetModelStatusRequest
from tests.server.support import MODEL_SERVER, PREDICT, Gate, call, echo_request
from tests.support.paths import UPSTREAM, needs_upstream
from tests.support.server import PATIENCE, Server

BODY = b'{"signature_name": "echo_float32", "inputs": [1.5]}'
ECHO = "/v1/models/assorted:predict"


def test_http_1_0(server):
    with socket.create_connection(("127.0.0.1", server.rest_port), PATIENCE) as connection:
        connection.sendall(b"POST %s HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (ECHO.encode(), len(BODY), BODY))
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.split()[1] == b"200" and body.replace(b" ", b"") == b'{"outputs":[1.5]}'


@pytest.mark.parametrize(
    "options",
    [
        {"content": gzip.compress(BODY), "headers": {"content-encoding": "gzip"}},
        {"content": [BODY[:9], BODY[9:]]},
        {"content": BODY, "params": {"trace": "1"}},
    ],
    ids=["gzip", "chunked", "query string"],
)
def test_ways_to_send_a_body(server, options):
    reply = server.http.post(ECHO, **options)
    assert reply.json() == {"outputs": [1.5]}
    assert "access-control-allow-origin" not in reply.headers


def test_rest_sent_to_the_grpc_port_is_told_so(server):
    assert "--rest_api_port" in server.http.get(f"http://{server.grpc_address}/v1/models").json()["error"]


def test_unknown_names_cannot_create_series_without_limit(server):
    def ask_for(numbers):
        for number in numbers:
            server.predict(f"unknown-{number}", inputs=1)
            call(server.channel, PREDICT, echo_request([], f'"unknown\n{number}'))
        return {name: value for name, value in server.metrics().items() if "NOT_FOUND" in name}

    before, after = ask_for(range(30)), ask_for(range(30, 60))
    assert after.keys() == before.keys()
    assert sum(after.values()) == sum(before.values()) + 60


@needs_upstream
def test_the_series_are_those_recorded_from_tf_serving(tmp_path):
    """The same model, flags and calls as in the recording."""
    version = tmp_path / "models/half_plus_two/00000123"
    shutil.copytree(UPSTREAM / "models/saved_model_half_plus_two_cpu/00000123", version)
    (version / "assets.extra").mkdir()
    shutil.copy(UPSTREAM / "tf_serving_warmup_requests", version / "assets.extra")
    (tmp_path / "batching").write_text("max_batch_size { value: 4 } allowed_batch_sizes: [2, 4]")
    (tmp_path / "monitoring").write_text("prometheus_config { enable: true }")
    flags = """--model_name=half_plus_two --model_base_path=models/half_plus_two --monitoring_config_file=monitoring
        --enable_batching --batching_parameters_file=batching"""
    with Server(*flags.split(), command=MODEL_SERVER, cwd=tmp_path) as server:
        server.predict("half_plus_two", instances=[1.0, 2.0, 5.0])
        server.predict("half_plus_two", instances=["text"])
        server.predict("absent", instances=[1.0])
        server.http.get("/v1/models/half_plus_two")
        request = echo_request([1.0, 2.0, 5.0], "half_plus_two")
        request.model_spec.signature_name = ""
        call(server.channel, PREDICT, request)
        status = GetModelStatusRequest(model_spec={"name": "half_plus_two"})
        call(server.channel, "/tensorflow.serving.ModelService/GetModelStatus", status)
        ours = server.http.get("/monitoring/prometheus/metrics").text.replace(f"{tmp_path}/", "").splitlines()
    recorded = (UPSTREAM / "metrics.txt").read_text().splitlines()
    assert without_values(recorded) - without_values(ours) == set()
    counts = {line for line in recorded if re.match(r":tensorflow:serving:request_(count|latency_count)\{", line)}
    assert len(counts) == 6 and counts <= set(ours)


def without_values(lines):
    return {line if line.startswith("#") else line.rpartition(" ")[0] for line in lines}


def test_the_rest_timeout_ends_a_call_that_is_still_running(tmp_path):
    with Server(Gate.write_model(tmp_path), "--rest_api_timeout_in_ms=200") as server:
        assert server.predict("gate", inputs=Gate(tmp_path).inputs).status_code == 504
    assert server.process.returncode == 0  # a run that never ends does not hold up the exit
