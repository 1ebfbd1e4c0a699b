"""A plain server's race: when there is one, what it times, and who may use its verdict."""

import json
import os

import numpy as np
import psutil
import pytest
import tensorflow as tf

from salver.autotune.autotuner import start_race
from salver.autotune.candidates import TOO_QUICK
from salver.autotune.store import entry_for
from salver.cli.main import main
from salver.engines.settings import EngineSettings
from salver.formats.loaded import open_model
from salver.system.cpu import family_in
from salver.wire.proto.messages import PredictionLog
from salver.wire.proto.tensors import to_proto
from salver.wire.tfrecord import frame_record
from tests.support.modules import floats, noise, save_functions
from tests.support.server import Server, eventually

PENDING = 'salver_engine_race_pending{model_name="m",version="1",signature="%s"}'


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SALVER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    """Two signatures on one network, whose weights are large enough to be mapped."""
    table, weights = tf.Variable(noise(50, 1100)), tf.Variable(noise(1100, 1100) / 30)

    def encode(ids):
        return tf.reduce_mean(tf.gather(table, ids) @ weights, 1)

    functions = {
        name: (encode, tf.TensorSpec([None, None], dtype, "ids"))
        for name, dtype in (("serving_default", tf.int32), ("wide", tf.int64))
    }
    return save_functions(tmp_path_factory.mktemp("text") / "1", functions, table=table, weights=weights)


def remark(server):
    [version] = server.http.get("/v1/models/m").json()["model_version_status"]
    assert (version["state"], version["status"]["error_code"]) == ("AVAILABLE", "OK")
    return version["status"]["error_message"]


def verdicts_in(cache):
    [file] = cache.glob("races/*/verdicts.json")
    return json.loads(file.read_text())


@pytest.mark.slow
def test_a_race_says_that_it_is_pending_gets_a_fair_share_and_is_repeated_on_real_requests(text_model, cache):
    with Server(text_model, "--model_name=m") as server:
        assert server.metrics()[PENDING % "serving_default"] == 1 and PENDING % "wide" not in server.metrics()
        assert remark(server) == "It is serving, and may get faster: the engine race is pending for serving_default."
        [version] = server.http.get("/console/state.json").json()["models"][0]["versions"]
        assert [each["signature"] for each in version["engines"] if each["racing"]] == ["serving_default"]
        children = psutil.Process(server.process.pid).children
        [race] = eventually(lambda: [each for each in children() if "salver.autotune.race" in each.cmdline()])
        eventually(lambda: os.sched_getscheduler(race.pid) == os.SCHED_BATCH)
        assert race.nice() == os.nice(0) and "is pending, on sample inputs" in server.log

        eventually(lambda: PENDING % "serving_default" not in server.metrics())
        assert verdicts_in(cache)["serving_default"]["shapes"] == ["ids int32[1,32]"]
        for length in [5, 5, 9, 9] * 4:
            assert server.predict("m", inputs=[[*range(length)]]).status_code == 200
        eventually(lambda: "is pending, on its real requests" in server.log)
        eventually(lambda: not remark(server))
    [(name, verdict)] = verdicts_in(cache).items()
    assert (name, verdict["on_requests"]) == ("serving_default", True)
    assert verdict["shapes"] == ["ids int32[1,5]", "ids int32[1,9]"]


def test_a_model_that_is_too_quick_to_gain_is_not_raced(tmp_path, cache, monkeypatch):
    monkeypatch.setattr("salver.autotune.candidates._LEAST_SECONDS", 1)
    folder = save_functions(tmp_path / "1", {"serving_default": (lambda x: x @ noise(4, 2), floats(None, 4))})
    start_race(model := open_model(folder, EngineSettings()))
    choice = model.choices["serving_default"]
    assert choice.note == TOO_QUICK and not (cache / "races").exists()


def test_tune_times_a_sample_and_its_verdict_serves_on_other_cores_from_one_copy(text_model, tmp_path, cache, capsys):
    (tmp_path / "sample.csv").write_text('ids\n"[1,2,3]"\n"[4,5,6,7,8]"\n')
    assert main(["tune", str(text_model), f"--sample={tmp_path}/sample.csv"]) == 0
    assert "Timed on the sample:\n    ids int32[1,3]\n    ids int32[1,5]\n" in capsys.readouterr().out
    [weights], [seal] = cache.glob("races/*/*.bin"), cache.glob("races/*/seal")
    written = seal.stat().st_mtime_ns

    start_race(model := open_model(text_model, EngineSettings(engine="openvino", intra_op_threads=7)))
    cores = {choice.accelerator._core for choice in model.choices.values()}
    assert len(cores) == 1 and seal.stat().st_mtime_ns == written

    weights.write_bytes(b"")  # as a `cp` over the cache begins
    plan, ids = model.plan("serving_default", ["ids"]), {"ids": np.int32([[3] * 17, [4] * 17])}
    expected, actual = plan.run(ids), plan.run(ids)
    assert plan.choice.engine_of(actual) == "openvino"
    np.testing.assert_allclose(actual["output_0"], expected["output_0"], rtol=1e-3, atol=1e-4)


def test_a_sample_that_the_model_refuses_names_its_request(text_model, tmp_path, capsys):
    requests = [{"inputs": {"ids": to_proto(np.int32([[number]]))}} for number in (1, 99)]
    logs = [PredictionLog(predict_log={"request": request}).SerializeToString() for request in requests]
    (tmp_path / "log.tfrecord").write_bytes(b"".join(map(frame_record, logs)))
    assert main(["tune", str(text_model), f"--sample={tmp_path}/log.tfrecord"]) == 1
    assert "request 2: " in (error := capsys.readouterr().err) and "is not in [0, 50)" in error


def test_a_verdict_is_for_a_family_of_cpus_and_any_number_of_them(text_model):
    def family(maker, model, flags):
        return family_in(f"vendor_id\t: {maker}\nmodel name\t: {model}\nflags\t\t: {flags}\n")

    builder = family("AuthenticAMD", "EPYC 7763", "sse avx avx2 hypervisor")
    assert builder == family("AuthenticAMD", "Ryzen 5950X", "avx2 avx ibrs sse")
    assert builder != family("AuthenticAMD", "EPYC 9654", "sse avx avx2 avx512f")
    assert builder != family("GenuineIntel", "EPYC 7763", "sse avx avx2 hypervisor")
    assert len({entry_for(text_model, EngineSettings(intra_op_threads=count), "0").folder for count in (1, 64)}) == 1
