"""Starting, failing to start, following the config file, and stopping."""

import shutil
import signal
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import httpx
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from salver.wire.proto.messages import PredictResponse
from tests.server.support import (
    MODEL_SERVER,
    NO_PROXY,
    PREDICT,
    Gate,
    Identity,
    as_version_1,
    call,
    echo_request,
    echoed,
    run,
    write_ssl_config,
)
from tests.support.paths import ASSORTED
from tests.support.server import PATIENCE, SALVER_SERVE, Server, eventually, free_port, is_open
from tests.support.service import config_text, entry


def test_tensorflow_model_server_as_its_docker_image_starts_it():
    environment = {"MODEL_NAME": "assorted", "MODEL_BASE_PATH": str(ASSORTED.parent)}
    flags = ["--from_the_future=1", "--grpc_channel_arguments=grpc.max_receive_message_length=1000"]
    with Server(*flags, command=MODEL_SERVER, env=environment) as server:
        assert echoed(call(server.channel, PREDICT, echo_request([1.5]))) == [1.5]
        assert call(server.channel, PREDICT, echo_request([1.5] * 300)) is grpc.StatusCode.RESOURCE_EXHAUSTED
        assert (
            call(server.channel, "/grpc.health.v1.Health/Check", HealthCheckRequest()) is grpc.StatusCode.UNIMPLEMENTED
        )
        assert server.http.get("/monitoring/prometheus/metrics").status_code == 404
        eventually(lambda: f"Exporting HTTP/REST API at:localhost:{server.rest_port} ..." in server.log)
        assert "unknown argument: --from_the_future=1" in server.log
        assert "Successfully loaded servable version {name: assorted version: 1}" in server.log
        assert f"Running gRPC ModelServer at {server.grpc_address} ..." in server.log


def test_version():
    result = run(*MODEL_SERVER, "--version")
    assert [line.split(": ")[0] for line in result.stdout.splitlines()] == [
        "TensorFlow ModelServer",
        "TensorFlow Library",
    ]
    assert result.returncode == 0


def test_a_taken_port_is_reported_before_the_wait_for_a_model(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run(*MODEL_SERVER, f"--port={free_port()}", f"--rest_api_port={port}", f"--model_base_path={tmp_path}")
    assert result.returncode == 255
    assert result.stdout.startswith("Failed to start server. Error: ") and "another --rest_api_port" in result.stdout


@pytest.mark.parametrize(("content", "phrase"), [(None, "the folder is empty"), (b"junk", "not a whole SavedModel")])
def test_salver_serve_fails_at_once_without_a_model(tmp_path, content, phrase):
    if content:
        (tmp_path / "saved_model.pb").write_bytes(content)
    result = run(*SALVER_SERVE, tmp_path, f"--port={free_port()}", "--rest_api_port=0")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("salver serve: ") and phrase in result.stderr.splitlines()[-1]


@pytest.fixture(scope="module")
def unusual(tmp_path_factory):
    """Started on one version, by a relative path that is not ASCII, with an X.509 v1 certificate."""
    folder, identity = tmp_path_factory.mktemp("unusual"), Identity("localhost")
    for version in ("1", "2"):
        shutil.copytree(ASSORTED / "1", folder / "мои цифры" / version)
    write_ssl_config(folder / "ssl", identity.key, certificate := as_version_1(identity))
    with Server("мои цифры/1", "--ssl_config_file=ssl", cwd=folder) as server:
        server.credentials = grpc.ssl_channel_credentials(certificate)
        yield server


def test_salver_serve_says_where_a_relative_version_folder_is_served(unusual):
    line = eventually(lambda: [line for line in unusual.log.splitlines() if line.startswith("Serving мои цифры at ")])
    statuses = unusual.http.get(line[0].split()[4]).json()["model_version_status"]
    assert [(status["version"], status["state"]) for status in statuses] == [("1", "AVAILABLE")]


def test_an_x509_v1_certificate_is_served(unusual):
    options = [*NO_PROXY, ("grpc.ssl_target_name_override", "localhost")]
    with grpc.secure_channel(unusual.grpc_address, unusual.credentials, options) as channel:
        assert echoed(call(channel, PREDICT, echo_request([1.5], "мои цифры"))) == [1.5]
    assert unusual.http.get("/readyz").status_code == 200  # REST stays plain without --rest_api_tls


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_while_it_waits_for_a_model(tmp_path, number):
    with Server(f"--model_base_path={tmp_path}", command=MODEL_SERVER, wait=False) as server:
        eventually(lambda: "No versions of servable" in server.log)
        assert not is_open(server.grpc_port) and not is_open(server.rest_port)
        server.process.send_signal(number)
        assert server.process.wait(PATIENCE) == 0
        assert "Traceback" not in server.log


def test_sigterm_goes_unready_and_finishes_the_calls_in_flight(tmp_path):
    over_grpc, over_rest = Gate(tmp_path / "grpc"), Gate(tmp_path / "rest")
    flags = [Gate.write_model(tmp_path), "--tensorflow_session_parallelism=4"]
    with ThreadPoolExecutor() as pool, Server(*flags) as server:
        watch = HealthStub(server.channel).Watch(HealthCheckRequest(), timeout=PATIENCE)
        assert next(watch).status == HealthCheckResponse.SERVING
        grpc_reply = pool.submit(call, server.channel, PREDICT, over_grpc.request)
        over_grpc.wait_until_begun()
        rest_reply = pool.submit(server.predict, "gate", inputs=over_rest.inputs)
        over_rest.wait_until_begun()
        server.process.terminate()
        assert [reply.status for reply in watch] == [HealthCheckResponse.NOT_SERVING]
        assert readiness(server) in (503, None)
        eventually(lambda: not is_open(server.rest_port))
        over_grpc.let_end()
        over_rest.let_end()
        assert PredictResponse.FromString(grpc_reply.result()).outputs["ended"].string_val
        assert rest_reply.result().json() == {"outputs": over_rest.inputs["second"]}
        assert server.process.wait(PATIENCE) == 0
        assert "ERROR" not in server.log and "WARNING" not in server.log


def readiness(server):
    try:
        return server.http.get("/readyz").status_code
    except httpx.TransportError:
        return None


def test_the_config_file_is_followed(tmp_path):
    def write(text):
        (tmp_path / "next").write_text(text)
        (tmp_path / "next").rename(tmp_path / "models.config")

    def config(name):
        return config_text(entry(name, ASSORTED)).rstrip()

    def served():
        return server.http.get("/v1/models").json()["models"]

    write(config("old"))
    with Server("--model_config_file=models.config", "--model_config_file_poll_wait_seconds=1", cwd=tmp_path) as server:
        write(config("new")[:-1])
        eventually(lambda: "never closed" in server.log)
        assert served() == ["old"]
        write(config("new"))
        eventually(lambda: served() == ["new"])
        assert server.log.count("Invalid protobuf file") == 1


def test_a_unix_socket_alone_replaces_a_stale_one_but_not_a_live_one():
    with tempfile.TemporaryDirectory() as folder:  # short, as a Unix socket's path must be
        path = Path(folder, "grpc.sock")
        with socket.socket(socket.AF_UNIX) as stale:
            stale.bind(str(path))
        flags = [ASSORTED, "--port=0", "--rest_api_port=0", f"--grpc_socket_path={path}"]
        with Server(*flags, wait=False) as server:
            eventually(lambda: f"Serving assorted at unix:{path}" in server.log)
            assert "Stop what is using it" in run(*SALVER_SERVE, *flags).stderr
            with grpc.insecure_channel(f"unix:{path}", NO_PROXY) as channel:
                assert echoed(call(channel, PREDICT, echo_request([1.5]))) == [1.5]
        assert not path.exists()
