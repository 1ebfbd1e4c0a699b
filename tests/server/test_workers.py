from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.reliability.faults_support import has_ended, worker_process
from tests.server.support import (
    NO_PROXY,
    PREDICT,
    RELOAD,
    Gate,
    call,
    echo_request,
    echoed,
    reload_request,
    write_model,
)
from tests.support.paths import ASSORTED
from tests.support.server import PATIENCE, Server, eventually
from tests.support.service import config_text, entry

COUNTER = """
    node { name: "total" op: "VariableV2" attr { key: "dtype" value { type: DT_FLOAT } }
           attr { key: "shape" value { shape { } } } }
    node { name: "stored" op: "Assign" input: "total" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
"""
CONNECTIONS = 30  # all of them reach one worker of two about once in 500 million runs


def predict_on_new_connections(server, model):
    for _ in range(CONNECTIONS):
        with grpc.insecure_channel(server.grpc_address, [*NO_PROXY, ("grpc.use_local_subchannel_pool", 1)]) as channel:
            assert echoed(call(channel, PREDICT, echo_request([1.5], model))) == [1.5]


def successes(server, model):
    series = f':tensorflow:serving:request_count{{model_name="{model}",status="OK"}}'
    pages = [server.http.get("/monitoring/prometheus/metrics", headers={"connection": "close"}).text for _ in range(6)]
    return {float(line.split()[-1]) for page in pages for line in page.splitlines() if line.startswith(series)}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two workers. Each test begins with a reload of its own, and ends with both serving."""
    folder = tmp_path_factory.mktemp("workers")
    logging = 'log_collector_config { filename_prefix: "logs/requests" } sampling_config { sampling_rate: 1 }'
    (folder / "models.config").write_text(config_text(entry("assorted", ASSORTED, f"logging_config {{ {logging} }}")))
    with Server("--model_config_file=models.config", "--workers=2", "--max_num_load_retries=0", cwd=folder) as server:
        eventually(lambda: "Serving assorted" in server.log)
        server.request_logs = folder / "logs"
        yield server
        assert "Traceback" not in server.log


def kill(server, *slots):
    """Gives a function that reads what has been logged since."""
    start = len(server.log)
    vars(server).pop("channel").close()  # or the next call could sit out gRPC's pause before it reconnects
    for slot in slots:
        worker_process(server, slot).kill()
    return lambda: server.log[start:]


def test_when_every_worker_dies_the_ports_reopen_only_with_the_models_loaded(pair):
    assert call(pair.channel, RELOAD, reload_request(assorted=ASSORTED)) == b"\n\x00"
    log = kill(pair, 0, 1)
    eventually(lambda: "is serving again" in log())
    predict_on_new_connections(pair, "assorted")
    eventually(lambda: any(path.stat().st_size for path in pair.request_logs.glob("*")))  # the file's log was restored
    eventually(lambda: log().count("is serving again") == 2)


def test_reloads_status_and_metrics_stay_coherent_through_a_death(pair, tmp_path):
    assert call(pair.channel, RELOAD, reload_request(second=ASSORTED)) == b"\n\x00"
    (tmp_path / "1").mkdir()
    (tmp_path / "1/saved_model.pb").write_bytes(b"not a model")
    request = reload_request(second=ASSORTED, broken=tmp_path)
    assert call(pair.channel, RELOAD, request) is grpc.StatusCode.UNKNOWN  # it must not keep a replacement out
    predict_on_new_connections(pair, "second")
    assert successes(pair, "second") == {CONNECTIONS}

    log = kill(pair, 0)
    eventually(lambda: "Worker 0 was killed by signal 9" in log())
    assert successes(pair, "second") == {CONNECTIONS}
    eventually(lambda: "Worker 0 is serving again" in log())
    predict_on_new_connections(pair, "second")
    assert successes(pair, "second") == {2 * CONNECTIONS}
    for name, state in {"second": "AVAILABLE", "broken": "END", "assorted": "END"}.items():
        assert pair.http.get(f"/v1/models/{name}").json()["model_version_status"][0]["state"] == state


def test_workers_share_a_port_and_finish_their_calls(tmp_path):
    Gate.write_model(tmp_path / "models")
    write_model(tmp_path / "models/counter", COUNTER, ["x"], "stored", "DT_FLOAT")
    (tmp_path / "models/assorted").symlink_to(ASSORTED)
    gate = Gate(tmp_path)
    with ThreadPoolExecutor() as pool, Server(tmp_path / "models", "--workers=2") as server:
        eventually(lambda: "Serving assorted" in server.log)
        predict_on_new_connections(server, "assorted")
        eventually(lambda: "Version 1 of counter changes its own state" in server.log)
        reply = pool.submit(call, server.channel, PREDICT, gate.request)
        gate.wait_until_begun()
        workers = [worker_process(server, slot) for slot in (0, 1)]
        server.process.terminate()
        eventually(lambda: any(map(has_ended, workers)))
        gate.let_end()
        assert isinstance(reply.result(), bytes)
        assert server.process.wait(PATIENCE) == 0 and all(map(has_ended, workers))
