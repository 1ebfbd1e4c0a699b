"""What operators count on, against a real server process."""

import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import psutil
import pytest

from salver.savedmodel.warmup import WARMUP_FILE
from salver.wire.proto.messages import PredictRequest, PredictResponse, ReloadConfigRequest
from salver.wire.proto.tensors import to_proto
from tests.support.paths import ASSORTED
from tests.support.server import PATIENCE, Server, eventually
from tests.support.service import config, config_text, entry, quoted
from tests.support.tiny_models import copy_at_once, remove_at_once, write_scaler

BATCHES = ":tensorflow:serving:batching_session:wrapped_run_count{}"


def serve(folder, *entries, flags=()):
    (folder / "models.config").write_text(config_text(*entries), "utf-8")
    return Server(f"--model_config_file={folder}/models.config", *flags)


def reload(server, *entries):
    call = server.channel.unary_unary("/tensorflow.serving.ModelService/HandleReloadConfigRequest")
    call(ReloadConfigRequest(config=config(*entries)).SerializeToString(), PATIENCE)


def statuses(server, model="m"):
    listed = server.http.get(f"/v1/models/{model}").json().get("model_version_status", [])
    return {int(each["version"]): (each["state"], each["status"]["error_message"]) for each in listed}


def wait_for(server, version, state, model="m"):
    eventually(lambda: statuses(server, model).get(version, ("",))[0] == state)


def over_rest(server, model="m"):
    return server.predict(model, instances=[1.0]).raise_for_status().json()["predictions"][0]


def over_grpc(server):
    request = PredictRequest(model_spec={"name": "m"}, inputs={"x": to_proto(np.float32([1]))})
    call = server.channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
    return PredictResponse.FromString(call(request.SerializeToString(), PATIENCE)).outputs["y"].float_val[0]


@contextmanager
def constant_traffic(server):
    """Gives the set of answers so far. A request that fails raises at the end of the block."""
    answers, stop = {over_rest(server), over_grpc(server)}, threading.Event()

    def keep_calling(call):
        while not stop.is_set():
            answers.add(call(server))

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(keep_calling, call) for call in (over_rest, over_grpc, over_grpc)]
        try:
            yield answers
        finally:
            stop.set()
    for caller in callers:
        caller.result()


@pytest.mark.parametrize("flags", [[], ["--enable_batching"]], ids=["plain", "batched"])
def test_swaps_and_rollbacks_fail_no_request(tmp_path, flags):
    base = write_scaler(tmp_path / "m/1", 1).parent
    with Server(base, *flags) as server, constant_traffic(server) as answers:
        write_scaler(base / "2", 2)
        wait_for(server, 1, "END")
        eventually(lambda: 2 in answers)
        remove_at_once(base / "2")
        wait_for(server, 2, "END")
        assert over_rest(server) == 1 and answers == {1, 2}
        assert server.log.count("Successfully loaded servable version {name: m version: 1}") == 2


def test_broken_models_and_half_copied_versions_harm_no_other(tmp_path):
    whole, base = write_scaler(tmp_path / "whole", 2), write_scaler(tmp_path / "m/1", 1).parent
    for name in ("gone", "broken"):
        write_scaler(tmp_path / name / "1", 1)
    with serve(tmp_path, *(entry(name, tmp_path / name) for name in ("gone", "broken", "m"))) as server:
        with constant_traffic(server):
            remove_at_once(tmp_path / "gone")
            (write_scaler(tmp_path / "damaged", 2) / "saved_model.pb").write_text("not a model")
            (tmp_path / "damaged").rename(tmp_path / "broken/2")
            (base / "2").mkdir()
            shutil.copy(whole / "saved_model.pb", base / "2")
            eventually(lambda: "variables/variables.index" in statuses(server).get(2, ("", ""))[1])
            wait_for(server, 2, "END", "broken")
            assert [over_rest(server, name) for name in ("gone", "broken", "m")] == [1, 1, 1]
            shutil.copytree(whole / "variables", base / "2/variables")
            eventually(lambda: over_rest(server) == 2)
            write_scaler(base / "3", 3)
            eventually(lambda: over_rest(server) == 3)
        assert server.log.count("Could not find base path") == server.log.count("is not a whole SavedModel") == 1


def test_labels_at_start_up_reloads_and_a_request_log_that_warms_the_next_version(tmp_path):
    base = write_scaler(tmp_path / "m/1", 1).parent
    write_scaler(base / "2", 2)
    labelled = 'model_version_policy { all {} } version_labels { key: "stable" value: %d }'
    collector = f"log_collector_config {{ filename_prefix: {quoted(tmp_path / 'log')} }}"
    logging = f"logging_config {{ {collector} sampling_config {{ sampling_rate: 1 }} }}"
    with serve(tmp_path, entry("m", base, labelled % 1 + logging)) as server:
        assert over_rest(server, "m/labels/stable") == 1
        reload(server, entry("m", base, labelled % 2), entry("new", base))
        assert over_rest(server, "m/labels/stable") == over_rest(server, "new") == 2
        with pytest.raises(grpc.RpcError) as raised:
            reload(server, entry("m", base, labelled % 3))
        assert raised.value.code() == grpc.StatusCode.FAILED_PRECONDITION

        written = ':tensorflow:serving:request_log_count{model_name="m",status_code="OK"}'
        eventually(lambda: server.metrics().get(written) == 2)
        draft = write_scaler(tmp_path / "next", 3)
        (draft / WARMUP_FILE).parent.mkdir()
        shutil.copy(next(tmp_path.glob("log-*")), draft / WARMUP_FILE)
        draft.rename(base / "3")
        wait_for(server, 3, "AVAILABLE")
        assert "Number of warmup records read: 2" in server.log


def test_batching_breaks_no_request(tmp_path):
    rules = "max_batch_size { value: 4 } batch_timeout_micros { value: 20000 } allowed_batch_sizes: [2, 4]"
    (tmp_path / "batching.config").write_text(rules)
    cases = [
        *[("column_sums", [[n, 1.0]], [n, 1.0]) for n in range(4)],
        *[("echo_float32", x, x) for x in (1.0, [2.0], [[3.0, 4.0]], [[5.0]], [6.0] * 9)],
        *[("lookup", [index], "fails" if index > 2 else "works") for index in (0, 1, 9, 2)],
    ]
    with Server(ASSORTED, "--enable_batching", f"--batching_parameters_file={tmp_path}/batching.config") as server:

        def ask(case):
            reply = server.predict("assorted", signature_name=case[0], inputs=case[1])
            return ("works" if reply.is_success else "fails") if case[0] == "lookup" else reply.json()["outputs"]

        assert BATCHES not in server.metrics()
        with ThreadPoolExecutor(len(cases)) as pool:
            assert list(pool.map(ask, cases)) == [expected for *_, expected in cases]
        assert server.metrics()[BATCHES] > 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems count freed memory as resident")
def test_memory_comes_back_after_ten_swaps_of_a_large_model(tmp_path):
    small, large = write_scaler(tmp_path / "small", 1), write_scaler(tmp_path / "large", 2, megabytes=100)
    base = tmp_path / "m"
    base.mkdir()
    with serve(tmp_path, entry("small", small)) as server:
        memory = psutil.Process(server.process.pid).memory_info
        assert over_rest(server, "small") == 1
        before, folder = memory().rss, copy_at_once(large, base / "0")
        for version in range(1, 12):
            folder = folder.rename(base / str(version))
            reload(server, entry("small", small), entry("m", base))  # which scans at once
            wait_for(server, version, "AVAILABLE")
            assert over_rest(server) == 2
        assert memory().rss > before + 90e6
        reload(server, entry("small", small))
        eventually(lambda: {state for state, _ in statuses(server).values()} == {"END"})
        assert memory().rss < before + 100e6
