"""Python steps, in a real server."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import salver
from salver.cli.main import main
from salver.errors import DeadlineExceeded, SalverError
from tests.support.server import Server, eventually
from tests.support.tiny_models import write_scaler
from tests.support.tracing import Collector, Trace, attributes

MOODY = """
    match inputs["x"].flat[0]:
        case 1: raise ValueError("x must not be 1")
        case 2: {}["key\\nINFO forged"]
        case 3: os.kill(os.getpid(), 11)
        case 4: exec("while True: pass")
        case 5: HOARD.append(np.ones(600 << 20, np.uint8))
        case 6: return {"z": 1}
        case 7: return {"y": ["text"]}
        case 8: raise SystemExit
        case 9: return {"y": [len(os.environ.get("SALVER_ADMIN_TOKEN", ""))]}
    return {"y": [os.getpid()]}
"""


def write_step(folder, body, start="pass", spec="float32"):
    folder.mkdir(parents=True)
    (folder / "model.py").write_text(f"""import os, numpy as np, salver
HOARD = []
class Model:
    inputs = {{"x": "{spec}"}}
    outputs = {{"y": "{spec}"}}
    def __init__(self, folder, models):
        self.models = models
        {start}
    def predict(self, inputs):
{textwrap.indent(textwrap.dedent(body), " " * 8)}
""")
    return folder


def calling(name):
    return f'return self.models["{name}"].predict(inputs)'


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steps")
    write_scaler(folder / "net/1", 2)
    write_step(folder / "moody/1", MOODY, spec="float32[-1]")
    write_step(folder / "echo/1", 'inputs["x"] += 1; return {"y": inputs["x"]}')
    write_step(folder / "words/1", 'return {"y": [each.upper() for each in inputs["x"]]}', spec="string[-1]")
    for name, callee in ("front", "net"), ("chain", "front"), ("ping", "pong"), ("pong", "ping"), ("lost", "nowhere"):
        write_step(folder / name / "1", calling(callee))
    write_step(folder / "eager/1", "return self.first", 'self.first = models["net"].predict([21])')
    write_scaler(
        write_step(folder / "own/1", "return self.net.predict(inputs)", 'self.net = salver.load(folder / "net")')
        / "net",
        5,
    )
    return folder


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def server(models, collector):
    env = {
        "SALVER_ADMIN_TOKEN": "dummy",
        "OTEL_BSP_SCHEDULE_DELAY": "20",
        "OTEL_TRACES_SAMPLER": "parentbased_always_off",
    }
    flags = "--allow_python", "--engine=tensorflow", f"--trace_endpoint={collector.url}"
    with Server(models, *flags, env=env | {"NO_PROXY": "127.0.0.1"}) as running:
        yield running


def answer(server, model, *x):
    return server.predict(model, inputs=x).json()["outputs"]


def test_it_runs_only_where_the_operator_allows_it(tmp_path):
    write_scaler(tmp_path / "net/1", 2)
    write_step(tmp_path / "step/1", "pass", '(folder / "ran").touch()')
    with Server(tmp_path) as server:
        [status] = server.http.get("/v1/models/step").json()["model_version_status"]
        assert "--allow_python" in status["status"]["error_message"]
        eventually(lambda: "--allow_python" in server.log)
    assert main(["show", str(tmp_path / "step")]) == 0
    assert not (tmp_path / "step/1/ran").exists()


def test_steps_call_models_and_one_another(server, models):
    assert [answer(server, name, 3) for name in ("front", "chain", "own", "eager")] == [[6], [6], [15], [42]]
    assert answer(server, "words", "é a", "") == ["é A", ""]
    with salver.load(models / "chain") as local:
        assert local.predict([3]) == {"y": 6}


def test_an_image_goes_there_and_back(server):
    image = np.random.default_rng(0).random((2, 224, 224, 3), np.float32)
    with salver.Client(server.grpc_address) as client:
        for _ in range(2):
            np.testing.assert_array_equal(client.model("echo").predict(image)["y"], image + 1)


@pytest.mark.parametrize(
    ("model", "x", "status", "message"),
    [
        ("moody", 1, 400, "model.py raised ValueError on line 12: x must not be 1"),
        ("moody", 2, 500, "raised KeyError"),
        ("moody", 6, 500, "returned z. It must return a dict of y"),
        ("moody", 7, 500, "declares 'y' as float32[-1]"),
        ("moody", 8, 500, "raised SystemExit"),
        ("moody", [0], 400, "the signature has float32[-1]"),
        ("ping", 0, 400, "in a cycle: ping/1 -> pong/1 -> ping/1"),
        ("lost", 0, 404, "In a call to nowhere"),
    ],
)
def test_a_failure_is_one_clear_line(server, model, x, status, message):
    process = answer(server, "moody", 0)
    reply = server.predict(model, inputs=[x])
    assert reply.status_code == status and message in reply.json()["error"] and "Traceback" not in reply.text
    assert answer(server, "moody", 0) == process
    if x == 2:
        assert "    Traceback (most recent call last)" in server.log and "\nINFO forged" not in server.log


def test_a_step_is_not_given_the_tokens(server):
    assert answer(server, "moody", 9) == [0]


@pytest.mark.parametrize(("x", "logged"), [(3, "was ended by SIGSEGV"), (4, "has not answered"), (5, "has grown by")])
def test_a_step_that_crashes_spins_or_leaks_is_restarted(server, x, logged):
    [before] = answer(server, "moody", 0)
    with salver.Client(server.grpc_address, timeout=0.5 if x == 4 else 60) as client:
        if x == 5:
            assert client.model("moody").predict([x])["y"] == before
        else:
            with pytest.raises(DeadlineExceeded if x == 4 else SalverError):
                client.model("moody").predict([x])
    assert answer(server, "front", 1) == [2]
    eventually(lambda: answer(server, "moody", 0) != [before])
    eventually(lambda: not psutil.pid_exists(int(before)))
    assert logged in server.log


def test_inner_calls_merge_and_each_gets_its_own_answer(server):
    def runs():
        series = 'salver_requests_per_run_%s{model_name="net",version="1",signature="serving_default"}'
        return np.array([server.metrics().get(series % part, 0) for part in ("sum", "count")])

    def merges():
        before = runs()
        with ThreadPoolExecutor(16) as pool:
            assert [*pool.map(lambda x: answer(server, "front", x), range(200))] == [[2 * x] for x in range(200)]
        requests, count = runs() - before
        return count < requests

    eventually(merges)


def test_an_inner_call_is_in_its_callers_trace(server, collector):
    trace = Trace(collector)
    assert server.http.post("/v1/models/front:predict", json={"inputs": [1]}, headers=trace.headers).is_success
    runs = eventually(lambda: [attributes(span) for span in trace.arrived() if span.name == "run"])
    assert {(run["salver.engine"], run.get("salver.called_model")) for run in runs} == {
        ("python", None),
        ("tensorflow", "net"),
    }


def test_the_modules_of_two_versions_never_mix(tmp_path):
    for version in 1, 2:
        folder = write_step(tmp_path / str(version), 'import helper; return {"y": helper.VALUE}')
        (folder / "helper.py").write_text(f"VALUE = {version}")
    with salver.load(tmp_path, version=1) as old, salver.load(tmp_path) as new:
        assert [model.predict(0)["y"] for model in (old, new, old)] == [1, 2, 1]
    assert not any(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Model(:", "SyntaxError"),
        ("import xgbost", "No module named 'xgbost'. Install it"),
        ("x = 1", "must have a class Model"),
        ("class Model:\n predict = print\n inputs = {}\n outputs = {'y': 'flaot[1]'}", "Write a dtype and a shape"),
        ("import os; os._exit(3)", "exited with status 3"),
    ],
)
def test_a_step_that_cannot_start_says_why(tmp_path, source, message):
    (tmp_path / "model.py").write_text(source)
    with pytest.raises(SalverError, match=message):
        salver.load(tmp_path)


def test_steps_end_with_a_server_that_is_killed(tmp_path):
    write_step(tmp_path / "m/1", MOODY, spec="float32[-1]")
    with Server(tmp_path, "--allow_python") as server:
        step = psutil.Process(int(answer(server, "m", 0)[0]))
        server.process.kill()
        eventually(lambda: not step.is_running() or step.status() == psutil.STATUS_ZOMBIE)
