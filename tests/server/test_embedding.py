"""`salver.asgi_app`, in real FastAPI and Starlette applications, under real uvicorn."""

import asyncio
import json
import re
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import numpy as np
import pytest
import tensorflow as tf
import uvicorn
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

import salver
from salver.api.rest.asgi import request_in
from salver.errors import InvalidArgument
from tests.reliability.faults_support import write_crasher
from tests.server.support import Gate, run
from tests.support.paths import ROOT
from tests.support.server import PATIENCE, eventually
from tests.support.tiny_models import remove_at_once, write_scaler

ONE = {"instances": [1.0]}
ODD_NAME = "a/b é:%zz"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedded")
    write_scaler(folder / "triple/1", 3)
    Gate.write_model(folder)
    return folder


@contextmanager
def under_uvicorn(app, **options):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, loop="asyncio", ws="none", **options))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            eventually(lambda: server.started or not thread.is_alive())
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            assert server.started
            with httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as http:
                yield http
        finally:
            server.should_exit = True
            thread.join(PATIENCE)


def service_threads():
    return {thread for thread in threading.enumerate() if thread.name == "salver-service"}


@pytest.fixture
def mount():
    """Mounts with no lifespan, and unloads after the test."""
    mounted = []

    def mount(path=None, **flags):
        mounted.append(salver.asgi_app(path, **flags))
        return Starlette(routes=[Mount("/ml", mounted[-1])])

    async def unload(app):
        with suppress(salver.SalverError):
            async with app.lifespan():
                pass

    yield mount
    for app in mounted:
        asyncio.run(unload(app))


@pytest.fixture(scope="module")
def host(models):
    embedded = salver.asgi_app(models)
    app = FastAPI(lifespan=embedded.lifespan)
    app.mount("/ml", embedded)

    @app.middleware("http")
    async def stamp(request, call_next):
        reply = await call_next(request)
        reply.headers["x-host"] = "seen"
        return reply

    @app.get("/own")
    async def own():
        return (tf.constant(2) * 21).numpy().item()

    with under_uvicorn(app) as http:
        yield http


def test_the_host_keeps_its_routes_its_middleware_and_its_tensorflow(host):
    reply = host.post("/ml/v1/models/triple:predict", json=ONE)
    assert (reply.json(), reply.headers["x-host"]) == ({"predictions": [3.0]}, "seen")
    assert host.get("/own").json() == 42


def test_salvers_client_takes_the_prefix(host):
    for prefix in ("/ml", "/ml/"):
        with salver.Client(f"{host.base_url}{prefix}") as client:
            assert client.model("triple").predict({"x": np.float32([1, 2])})["y"].tolist() == [3, 6]


def test_the_other_sections_are_served_and_the_console_is_not(host):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1], "data": [2]}
    assert host.post("/ml/v2/models/triple/infer", json={"inputs": [tensor]}).json()["outputs"][0]["data"] == [6]
    statuses = {"/readyz": 200, "/v2": 200, "/monitoring/prometheus/metrics": 200, "/": 404, "/v1/models/absent": 404}
    assert {path: host.get(f"/ml{path}").status_code for path in statuses} == statuses


def test_requests_at_once_each_get_their_own_answer(host):
    def triple(value):
        return host.post("/ml/v1/models/triple:predict", json={"instances": [value]}).json()["predictions"][0]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(triple, range(64))) == list(range(0, 192, 3))


def test_a_client_that_leaves_cancels_its_request(host, tmp_path):
    gate = Gate(tmp_path)
    body = json.dumps({"inputs": gate.inputs}).encode()
    head = b"POST /ml/v1/models/gate:predict HTTP/1.1\r\nhost: h\r\ncontent-length: %d\r\n\r\n" % len(body)
    with socket.create_connection((host.base_url.host, host.base_url.port)) as connection:
        connection.sendall(head + body)
        gate.wait_until_begun()
    try:
        cancelled = re.compile(r'request_count\{model_name="gate",status="CANCELLED"\} 1')
        eventually(lambda: cancelled.search(host.get("/ml/monitoring/prometheus/metrics").text))
    finally:
        gate.let_end()


def test_alone_under_uvicorn_it_loads_at_start_up_and_unloads_at_shutdown(models, caplog):
    before, app = service_threads(), salver.asgi_app(models / "triple")
    assert service_threads() == before
    with under_uvicorn(app, root_path="/behind/proxy") as http:
        (thread,) = service_threads() - before
        assert http.post("/v1/models/triple:predict", json=ONE).json() == {"predictions": [3.0]}
    eventually(lambda: not thread.is_alive())
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


def test_escapes_in_a_prefix_and_a_name_under_starlette(models):
    embedded = salver.asgi_app(models / "triple", model_name=ODD_NAME)
    app = Starlette(routes=[Mount("/é {tenant}", routes=[Mount("/v1", embedded)])], lifespan=embedded.lifespan)
    with under_uvicorn(app, root_path="/api") as http, salver.Client(f"{http.base_url}/%C3%A9%20x/v1") as client:
        assert client.model(ODD_NAME).predict({"x": [1.0]})["y"].tolist() == [3]


@pytest.mark.parametrize(
    ("scope", "path"),
    [
        ({"path": "/ml", "raw_path": b"/ml", "root_path": "/ml"}, b"/"),
        ({"path": "/v2/a/b", "raw_path": b"/v2/a%2Fb", "root_path": "/"}, b"/v2/a%2Fb"),
        ({"path": "/ml/v2/é:x", "root_path": "/ml"}, b"/v2/%C3%A9:x"),
        ({"path": "/ml/v2", "raw_path": b"/rewritten", "root_path": "/ml"}, b"/v2"),
        ({"path": "/ml/v2", "raw_path": b"/ml/v2", "root_path": "/api/ml", "app_root_path": "/api"}, b"/v2"),
        ({"path": "/v1/models", "raw_path": b"/v1/models", "root_path": "/api/v1"}, b"/v1/models"),
        ({"path": "/v2", "raw_path": b"/v2", "root_path": "/v"}, b"/v2"),
    ],
)
def test_the_mounts_prefix_is_taken_off_the_path(scope, path):
    assert request_in({"method": "GET", "headers": [], **scope}).path == path


def test_with_no_lifespan_it_loads_at_the_first_request_and_outlives_each_event_loop(mount, tmp_path):
    write_scaler(tmp_path / "m/1", 2)
    client = TestClient(mount(tmp_path))

    def answer():
        return client.post("/ml/v1/models/m:predict", json=ONE).json()["predictions"]

    assert answer() == answer() == [2]
    write_scaler(tmp_path / "m/2", 5)
    eventually(lambda: answer() == [5])
    with pytest.raises(WebSocketDisconnect), client.websocket_connect("/ml/v2"):
        pass


def test_a_lifespan_can_be_entered_again_and_shared(models):
    embedded = salver.asgi_app(models / "triple")
    app = Starlette(routes=[Mount("/ml", embedded)], lifespan=embedded.lifespan)
    for _ in range(2):
        before = service_threads()
        with TestClient(app) as outer:
            started = service_threads() - before
            with TestClient(embedded) as inner:
                assert inner.get("/readyz").status_code == 200
            assert outer.post("/ml/v1/models/triple:predict", json=ONE).json() == {"predictions": [3.0]}
            assert len(started) == 1 and service_threads() - before == started


def write_broken(folder):
    folder.mkdir(parents=True)
    (folder / "saved_model.pb").write_bytes(b"not a model")
    return folder


def test_a_broken_model_stops_the_start_up(tmp_path):
    write_broken(tmp_path / "bad/1")
    embedded, sent = salver.asgi_app(tmp_path, max_num_load_retries=0), []
    with pytest.raises(salver.SalverError, match="Model bad did not"), TestClient(FastAPI(lifespan=embedded.lifespan)):
        pass

    async def receive():
        return {"type": "lifespan.startup"}

    async def send(message):
        sent.append(message)

    asyncio.run(embedded({"type": "lifespan"}, receive, send))
    assert [message["type"] for message in sent] == ["lifespan.startup.failed"]
    assert "Model bad did not" in sent[0]["message"]


def test_the_start_up_goes_on_if_any_model_loads_and_readiness_names_the_rest(tmp_path):
    write_broken(tmp_path / "bad/1")
    write_scaler(tmp_path / "good/1", 2)
    (tmp_path / "good/2").mkdir()
    with TestClient(salver.asgi_app(tmp_path)) as client:
        assert client.post("/v1/models/good:predict", json=ONE).json() == {"predictions": [2.0]}
        missing = [line.partition(":")[0] for line in client.get("/readyz").json()["missing"]]
        assert missing == ["Model bad, version 1", "Model good, version 2"]


def test_with_no_lifespan_a_broken_model_is_reported_until_it_is_mended(mount, tmp_path):
    broken = write_broken(tmp_path / "bad/1")
    client = TestClient(mount(tmp_path, max_num_load_retries=0))
    reply = client.get("/ml/readyz")
    assert reply.status_code == 503 and "Model bad did not" in reply.json()["error"]
    remove_at_once(broken)
    write_scaler(tmp_path / "bad/2", 2)
    eventually(lambda: client.post("/ml/v1/models/bad:predict", json=ONE).status_code == 200)


def test_with_no_lifespan_a_broken_model_harms_no_other(mount, tmp_path):
    write_broken(tmp_path / "bad/1")
    write_scaler(tmp_path / "good/1", 2)
    client = TestClient(mount(tmp_path, max_num_load_retries=0))
    assert client.post("/ml/v1/models/good:predict", json=ONE).json() == {"predictions": [2.0]}
    assert "It did not load" in client.post("/ml/v1/models/bad:predict", json=ONE).json()["error"]


def test_a_new_graph_that_crashes_tensorflow_does_not_take_the_host_with_it(mount, tmp_path):
    write_scaler(tmp_path / "m/1", 2)
    client = TestClient(mount(tmp_path, max_num_load_retries=0))
    assert client.get("/ml/readyz").status_code == 200
    write_crasher(tmp_path / "m/2")
    eventually(lambda: "crashed TensorFlow in a trial process" in client.get("/ml/v1/models/m").text)
    assert client.post("/ml/v1/models/m:predict", json=ONE).json() == {"predictions": [2.0]}


def test_a_request_does_not_wait_for_ever_for_a_first_version(mount, tmp_path):
    client = TestClient(mount(model_base_path=tmp_path, rest_api_timeout_in_ms=50))
    reply = client.get("/ml/v1/models/default")
    assert reply.status_code == 503 and "still loading" in reply.json()["error"]
    write_scaler(tmp_path / "1", 2)
    eventually(lambda: client.get("/ml/v1/models/default").status_code == 200)


def test_a_token_a_size_limit_and_the_console_apply(mount, models, tmp_path):
    (tmp_path / "token").write_text("dummy")
    client = TestClient(
        mount(models / "triple", auth_token_file=tmp_path / "token", max_request_bytes=50, console=True)
    )
    path, bearer = "/ml/v1/models/triple:predict", {"authorization": "Bearer dummy"}
    assert client.post(path, json=ONE).status_code == 401
    assert client.post(path, json=ONE, headers=bearer).status_code == 200
    assert client.post(path, content=iter([b" " * 30] * 2), headers=bearer).status_code == 413
    assert client.get("/ml/", headers=bearer).headers["content-type"].startswith("text/html")


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ({"port": 8500}, "Your ASGI server does the listening"),
        ({"ssl_config_file": "ssl.pbtxt"}, "Give it the keys"),
        ({"grpc_socket_path": "socket"}, "only REST"),
        ({"workers": 2}, "starts the processes"),
        ({"version": 3}, "give its folder as the path"),
        ({"enable_bathcing": True}, "Did you mean enable_batching"),
        ({"auth_token_file": None}, "needs a value"),
        ({"engine": "fast"}, "auto or tensorflow or openvino"),
    ],
)
def test_a_flag_that_does_not_apply_is_refused_with_the_reason(models, flags, advice):
    with pytest.raises(InvalidArgument, match=advice):
        salver.asgi_app(models, **flags)


def test_a_wrong_path_is_refused_at_once(tmp_path):
    with pytest.raises(salver.SalverError, match="absent"):
        salver.asgi_app(tmp_path / "absent")


PROCESS = """
import asyncio, gc, logging, signal, sys, warnings
import salver
salver.asgi_app
assert not {"uvloop", "numpy", "salver.server.instance"} & sys.modules.keys()
from starlette.testclient import TestClient

def state():
    loggers = [logging.getLogger(name) for name in (None, "salver", "salver.access")]
    return (
        [(each.level, each.handlers[:], each.propagate) for each in loggers], logging.raiseExceptions,
        warnings.showwarning, [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)],
        sys.getswitchinterval(), gc.get_threshold(), gc.get_freeze_count(), type(asyncio.get_event_loop_policy()),
    )

before = state()
client = TestClient(salver.asgi_app(sys.argv[1]))
print(client.post("/v1/models/triple:predict", json={"instances": [1.0]}).text)
assert state() == before and "tensorflow" not in sys.modules
logging.getLogger("salver").addHandler(logging.StreamHandler(sys.stdout))
logging.getLogger("salver").setLevel(logging.INFO)
"""


def test_it_leaves_the_process_as_it_was_and_unloads_at_exit(models):
    result = run(sys.executable, "-W", "ignore", "-c", PROCESS, models / "triple")
    assert (result.returncode, result.stderr) == (0, "")
    assert '{"predictions":[3.0]}' in result.stdout and "Done unloading" in result.stdout


@pytest.mark.parametrize(
    "program", re.findall(r"```python\n(.*?)```", (ROOT / "docs/embedding.md").read_text("utf-8"), re.DOTALL), ids=len
)
def test_an_example_in_the_manual(program, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(program, names := {})
    with TestClient(names["app"]) as client:
        reply = client.post(
            "/ml/v1/models/digits:predict", content=(ROOT / "examples/digits/request.json").read_bytes()
        )
    assert len(reply.json()["predictions"][0]) == 10
