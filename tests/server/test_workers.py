from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil

from tests.reliability.faults_support import worker_process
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
from tests.support.server import PATIENCE, Server, eventually, is_open

COUNTER = """
    node { name: "total" op: "VariableV2" attr { key: "dtype" value { type: DT_FLOAT } }
           attr { key: "shape" value { shape { } } } }
    node { name: "stored" op: "Assign" input: "total" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
"""
CONNECTIONS = 30  # all of them reach one worker of two about once in 500 million runs


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def predict_on_new_connections(server, model):
    for _ in range(CONNECTIONS):
        with grpc.insecure_channel(server.grpc_address, [*NO_PROXY, ("grpc.use_local_subchannel_pool", 1)]) as channel:
            assert echoed(call(channel, PREDICT, echo_request([1.5], model))) == [1.5]


def successes(server, model):
    series = f':tensorflow:serving:request_count{{model_name="{model}",status="OK"}}'
    pages = [server.http.get("/monitoring/prometheus/metrics", headers={"connection": "close"}).text for _ in range(6)]
    return {float(line.split()[-1]) for page in pages for line in page.splitlines() if line.startswith(series)}


def test_reloads_status_and_metrics_stay_coherent_through_a_death(tmp_path):
    with Server(ASSORTED, "--workers=2", "--max_num_load_retries=0") as server:
        eventually(lambda: "Serving assorted" in server.log)
        counter = write_model(tmp_path / "counter", COUNTER, ["x"], "stored", "DT_FLOAT")
        assert call(server.channel, RELOAD, reload_request(second=ASSORTED, counter=counter)) == b"\n\x00"
        broken = write_model(tmp_path / "broken", 'node { name: "y" op: "NoSuchOp" }', ["x"], "y", "DT_FLOAT")
        request = reload_request(second=ASSORTED, counter=counter, broken=broken)
        assert call(server.channel, RELOAD, request) is grpc.StatusCode.UNKNOWN  # it must not keep a replacement out
        predict_on_new_connections(server, "second")
        assert successes(server, "second") == {CONNECTIONS}
        eventually(lambda: "Version 1 of counter changes its own state" in server.log)

        worker_process(server, 0).kill()
        eventually(lambda: "Worker 0 was killed by signal 9" in server.log)
        assert successes(server, "second") == {CONNECTIONS}
        eventually(lambda: "Worker 0 is serving again" in server.log)
        predict_on_new_connections(server, "second")
        assert successes(server, "second") == {2 * CONNECTIONS}
        for name, state in {"second": "AVAILABLE", "broken": "END", "assorted": "END"}.items():
            assert server.http.get(f"/v1/models/{name}").json()["model_version_status"][0]["state"] == state

        workers = [worker_process(server, slot) for slot in (0, 1)]
        server.process.kill()
        eventually(lambda: all(map(has_ended, workers)))
        assert not is_open(server.grpc_port) and "Traceback" not in server.log


def test_workers_share_grpcios_port_and_finish_their_calls(tmp_path):
    Gate.write_model(tmp_path / "models")
    (tmp_path / "models/assorted").symlink_to(ASSORTED)
    gate = Gate(tmp_path)
    with ThreadPoolExecutor() as pool, Server(tmp_path / "models", "--workers=2", "--grpc_transport=grpcio") as server:
        eventually(lambda: "Serving assorted" in server.log)
        predict_on_new_connections(server, "assorted")
        reply = pool.submit(call, server.channel, PREDICT, gate.request)
        gate.wait_until_begun()
        workers = [worker_process(server, slot) for slot in (0, 1)]
        server.process.terminate()
        eventually(lambda: any(map(has_ended, workers)))
        gate.let_end()
        assert isinstance(reply.result(), bytes)
        assert server.process.wait(PATIENCE) == 0 and all(map(has_ended, workers))


def test_when_every_worker_dies_the_ports_reopen_only_with_the_models_loaded(tmp_path):
    logging = 'log_collector_config { filename_prefix: "logs/requests" } sampling_config { sampling_rate: 1 }'
    model = f'name: "assorted" base_path: "{ASSORTED}" logging_config {{ {logging} }}'
    (tmp_path / "models.config").write_text(f"model_config_list {{ config {{ {model} }} }}")
    with Server("--model_config_file=models.config", "--workers=2", cwd=tmp_path) as server:
        eventually(lambda: "Serving assorted" in server.log)
        assert call(server.channel, RELOAD, reload_request(assorted=ASSORTED)) == b"\n\x00"
        for slot in (0, 1):
            worker_process(server, slot).kill()
        eventually(lambda: "is serving again" in server.log)
        predict_on_new_connections(server, "assorted")
    assert any(path.stat().st_size for path in (tmp_path / "logs").iterdir())  # the file's request log was restored
