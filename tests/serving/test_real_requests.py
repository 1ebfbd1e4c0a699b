"""Models and requests as people really make them."""

import base64
import gzip
import json
import socket
import subprocess
import sys
from email.utils import parsedate_to_datetime

import jsonschema
import numpy as np
import openapi_spec_validator
import pytest
import tensorflow as tf
from grpc_health.v1 import health_pb2

import salver
from salver.cli.main import main
from salver.wire.proto.messages import HealthListResponse
from tests.exporting.support import encoded
from tests.support.modules import save_functions
from tests.support.paths import DIGITS, EXAMPLE_HEADS
from tests.support.server import Server
from tests.support.tiny_models import endless_loop, placeholder, write_model, write_scaler

BYTES = tf.TensorSpec([None], tf.string, "data")
PNG = encoded(np.full((2, 3, 3), 7))


def parsing(data):
    features = {"age": tf.io.FixedLenFeature([], tf.float32), "city": tf.io.FixedLenFeature([], tf.string, "Oslo")}
    return tf.io.parse_example(data, features)


def brightness(data):
    return {"y": tf.reduce_max(tf.io.decode_png(data[0]))[None]}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x, key = tf.compat.v1.placeholder(tf.float32, [None]), tf.compat.v1.placeholder(tf.string, [None])
        tf.compat.v1.saved_model.simple_save(
            session, str(folder / "keyed/1"), {"x": x, "key": key}, {"y": 2 * x, "key": key}
        )
    save_functions(folder / "tfx/1", {"serving_default": (parsing, BYTES)})
    save_functions(folder / "photo/1", {"serving_default": (brightness, BYTES)})
    save_functions(
        folder / "base64/1", {"serving_default": (lambda data: brightness(tf.io.decode_base64(data)), BYTES)}
    )
    write_scaler(folder / "odd name/1", 2)
    write_model(folder / "slow/1", [placeholder("x"), *endless_loop("y")])
    (folder / "digits").symlink_to(DIGITS)
    (folder / "heads").symlink_to(EXAMPLE_HEADS)
    return folder


@pytest.fixture(scope="module")
def server(models):
    flags = "--engine=tensorflow", "--enable_grpc_healthcheck_service", "--rest_api_timeout_in_ms=1000"
    with Server(models, *flags, "--enable_model_warmup=false") as running:
        yield running


def test_a_signature_may_return_its_input(server, models):
    assert server.predict("keyed", instances=[{"x": 1, "key": "k"}]).json() == {"predictions": [{"y": 2, "key": "k"}]}
    assert salver.load(models / "keyed").predict({"key": ["k"]}, outputs="key") == {"key": b"k"}


def test_a_signature_that_parses_examples_takes_features(server):
    expected = [{"age": 4, "city": "Oslo"}, {"age": 2.5, "city": "Rome"}]
    assert server.predict("tfx", instances=[{"age": 4}, expected[1]]).json() == {"predictions": expected}
    assert server.predict("tfx", inputs={"age": [4]}).json() == {"outputs": {"age": [4], "city": ["Oslo"]}}
    assert "no feature ctiy. It has: age, city" in server.predict("tfx", instances=[{"age": 4, "ctiy": "x"}]).text
    example = tf.train.Example(features={"feature": {"age": {"float_list": {"value": [4]}}}}).SerializeToString()
    serialized = {"b64": base64.b64encode(example).decode()}
    for row in serialized, {"data": serialized}:
        assert server.predict("tfx", instances=[row]).json() == {"predictions": expected[:1]}


@pytest.mark.parametrize("kind", ["image/png", "Application/Octet-Stream"])
def test_a_file_can_be_the_body(server, kind):
    def post(model, body):
        return server.http.post(f"/v1/models/{model}:predict", content=body, headers={"content-type": kind}).json()

    as_json = json.dumps({"instances": [{"b64": base64.b64encode(PNG).decode()}]})
    assert post("photo", PNG) == post("photo", f" {as_json}") == {"predictions": [7]}
    assert "one input, of bytes" in post("digits", PNG)["error"]


def test_show_prints_a_call_that_a_base64_model_takes(server, models, capsys):
    assert main(["show", str(models / "base64")]) == 0
    [curl] = (line for line in capsys.readouterr().out.splitlines() if line.startswith("curl"))
    command = f"{curl.replace('http://localhost:8501', server.url)} -s --noproxy '*'"
    assert json.loads(subprocess.check_output(command, shell=True)) == {"outputs": [128]}


def test_a_builder_may_return_a_function_that_alone_holds_its_variables(tmp_path):
    def builder(path):
        weight = tf.Variable(float(open(path).read()))  # noqa: PTH123, SIM115
        return tf.function(lambda x: {"y": weight * x}, input_signature=[tf.TensorSpec([None], name="x")])

    (tmp_path / "weight.txt").write_text("3")
    assert salver.load(salver.export(tmp_path / "weight.txt", tmp_path / "m", builder=builder)).predict([2]) == {"y": 6}


@pytest.mark.parametrize(
    ("route", "good", "bad"),
    [
        ("digits:predict", {"instances": [[0] * 784]}, {"instances": [[0] * 783]}),
        ("keyed:predict", {"inputs": {"x": [1], "key": ["k"]}}, {"inputs": {"x": [1]}}),
        ("tfx:predict", {"instances": [{"age": 4}]}, {"instances": [{"age": "four"}]}),
        ("odd%20name:predict", {"inputs": [1]}, {"inputs": ["1"]}),
        ("heads:classify", {"examples": [{"x": 1.0}]}, {"examples": [{"x": "one"}]}),
        (
            "heads:regress",
            {"signature_name": "value", "examples": [{"x": 1.0}]},
            {"signature_name": "no", "examples": []},
        ),
    ],
)
def test_openapi_describes_what_the_server_takes_and_gives(server, route, good, bad):
    openapi_spec_validator.validate(document := server.http.get("/openapi.json").json())
    operation = document["paths"][f"/v1/models/{route}"]["post"]
    request, reply = (
        jsonschema.Draft202012Validator(
            each["content"]["application/json"]["schema"] | {"components": document["components"]}
        )
        for each in (operation["requestBody"], operation["responses"]["200"])
    )
    request.validate(good)
    reply.validate(server.http.post(f"/v1/models/{route}", json=good).raise_for_status().json())
    assert not request.is_valid(bad) and server.http.post(f"/v1/models/{route}", json=bad).is_error


GENERATED = """import sys, generated
from generated.api.default import predict_keyed
from generated.models import PredictKeyedBody, PredictKeyedBodyInstancesItem as Row
reply = predict_keyed.sync(client=generated.Client(sys.argv[1]), body=PredictKeyedBody(instances=[Row(key="k", x=1)]))
print(reply.predictions[0].key, reply.predictions[0].y)
"""


@pytest.mark.slow
def test_a_client_generated_from_openapi(server, tmp_path):
    """The generator caps httpx, so it has an environment of its own."""
    (tmp_path / "openapi.json").write_bytes(server.http.get("/openapi.json").content)
    run = sys.executable, "-m", "uv", "run", "--no-project", "--isolated", "--with=openapi-python-client==0.29.1"
    generate = "openapi-python-client", "generate", "--path=openapi.json", "--meta=none", "--output-path=generated"
    subprocess.run([*run, *generate, "--fail-on-warning"], cwd=tmp_path, check=True)
    assert subprocess.check_output([*run, "python", "-c", GENERATED, server.url], cwd=tmp_path) == b"k 2.0\n"


@pytest.mark.parametrize(("model", "status"), [("keyed", 400), ("odd%20name", 200), ("slow", 504)])
def test_a_client_that_half_closes_gets_its_reply_with_a_date(server, model, status):
    request = f'POST /v1/models/{model}:predict HTTP/1.1\r\ncontent-length: 14\r\n\r\n{{"inputs":[1]}}'
    with socket.create_connection(("127.0.0.1", server.rest_port)) as connection:
        connection.sendall(request.encode())
        connection.shutdown(socket.SHUT_WR)
        reply = connection.makefile().read()
    assert reply.startswith(f"HTTP/1.1 {status} ") and reply.endswith("}")
    assert parsedate_to_datetime(reply.partition("\ndate: ")[2].partition("\n")[0]).year >= 2026


def test_health_lists_its_services(server):
    statuses = HealthListResponse.FromString(server.channel.unary_unary("/grpc.health.v1.Health/List")(b"")).statuses
    assert statuses[""].status == statuses["digits"].status == health_pb2.HealthCheckResponse.SERVING


def test_metrics_are_compressed_for_whoever_takes_that(server):
    for accepted, unpack in ("gzip", gzip.decompress), ("gzip;q=0", bytes), ("identity", bytes):
        with server.http.stream(
            "GET", "/monitoring/prometheus/metrics", headers={"accept-encoding": accepted}
        ) as reply:
            assert unpack(b"".join(reply.iter_raw())).startswith(b"# TYPE")
