"""A lowered version is an ordinary one, for as long as it keeps its promise."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import salver
from salver.autotune.autotuner import start_race
from salver.autotune.lowered.drift import Drift
from salver.autotune.lowered.manifest import Promise
from salver.autotune.lowered.switching import LoweredSwitcher
from salver.autotune.verdict import Timing, Verdict
from salver.cli.main import main
from salver.engines.backend import Threads
from salver.engines.settings import EngineSettings
from salver.formats.format import Incomplete
from salver.formats.loaded import open_model
from salver.formats.table import require_whole
from salver.model.change import Tally
from salver.savedmodel.lowered import LOWERED_FOLDER, MANIFEST
from salver.wire.proto.messages import PredictionLog
from salver.wire.proto.tensors import to_proto
from salver.wire.tfrecord import frame_record
from tests.quantizing.conftest import rig_timing
from tests.support.modules import noise
from tests.support.server import Server, eventually

LABELS = 'model_name="m",version="2",signature="serving_default"'
ROWS = noise(20, 16, seed=5).clip(-2.5, 2.5)


def change_of(server, base, rows):
    with salver.load(base / "1") as exact:
        expected = exact.predict(rows)["logits"]
    return Tally.of(expected, np.float32(server.predict("m", inputs=rows.tolist()).json()["outputs"])).change


def remark(server):
    return server.http.get("/v1/models/m/versions/2").json()["model_version_status"][0]["status"]["error_message"]


def test_a_plain_server_uses_it_says_so_and_falls_back_when_inputs_drift(lowered):
    with Server(lowered) as server:
        assert remark(server) == "Signature serving_default runs in int8."
        assert change_of(server, lowered, ROWS) < 1e-5  # TensorFlow answers a new shape
        assert 1e-3 < change_of(server, lowered, ROWS) < 0.1
        assert change_of(server, lowered, 100 * ROWS) < 1e-5  # outside the calibration
        metrics = server.metrics()
        assert metrics[f'salver_precision{{{LABELS},precision="int8"}}'] == 1
        assert 1e-3 < metrics[f"salver_precision_output_change{{{LABELS}}}"] < 0.1
        [version] = server.http.get("/console/state.json").json()["models"][0]["versions"]
        assert [each["precision"] for each in version["engines"]] == ["int8"]

        faint = ROWS / 300  # within the calibration, but below its least step
        eventually(lambda: server.predict("m", inputs=faint.tolist()) and "float32" in remark(server))
        assert "runs in float32: output 'logits' changed by" in remark(server) and "10% was promised" in server.log
        assert f'salver_precision{{{LABELS},precision="float32"}}' in server.metrics()
        assert max(change_of(server, lowered, ROWS) for _ in range(3)) < 1e-5


def test_the_guard_and_diff_judge_what_callers_would_get(lowered, tmp_path, capsys):
    log = PredictionLog(predict_log={"request": {"inputs": {"x": to_proto(ROWS)}}}).SerializeToString()
    (tmp_path / "log.tfrecord").write_bytes(frame_record(log))
    diff = ["diff", f"{lowered}/1", f"{lowered}/2", f"--requests={tmp_path}/log.tfrecord"]
    assert [main([*diff, f"--max_output_change={limit}"]) for limit in (0.001, 0.1)] == [1, 0]
    assert "over the limit of 0.1%" in capsys.readouterr().out

    (lowered / "2").rename(tmp_path / "next")
    with Server(lowered, "--guard_rollouts", "--guard_max_output_change=0.001") as server:
        assert change_of(server, lowered, ROWS) < 1e-5
        (tmp_path / "next").rename(lowered / "2")
        eventually(lambda: "over the limit of 0.1%" in server.log)
        assert max(change_of(server, lowered, ROWS) for _ in range(3)) < 1e-5


def test_a_second_race_ends_in_the_log_and_gives_the_speed_that_is_shown(lowered, caplog):
    start_race(model := open_model(lowered / "2", EngineSettings()))
    choice = model.choices["serving_default"]
    first = choice.accelerator
    again = Verdict([Timing("tensorflow", Threads.ONE, 3, 3)], shapes=["x float32[7,16]"], on_requests=True)
    again.lowered = [Timing("int8", Threads.ONE, 1, 1)]
    with caplog.at_level("INFO", "salver"):
        assert LoweredSwitcher(model).apply("serving_default", again, lambda: None)
    assert choice.accelerator is first and choice.speedup == 3
    assert "in int8, at 3.0 times TensorFlow's speed on real requests (x float32[7,16])." in caplog.text
    model.close()


def _retrained(version):
    (version / "assets").mkdir(exist_ok=True)
    (version / "assets/vocabulary").write_text("new")


def _flipped(version):
    weights = version / LOWERED_FOLDER / "core_0.bin"
    weights.write_bytes(weights.read_bytes()[::-1])


def _from_the_future(version):
    manifest = version / LOWERED_FOLDER / MANIFEST
    manifest.write_text(manifest.read_text().replace('"format": 1', '"format": 2'))


@pytest.mark.parametrize(
    ("change", "engine", "phrase"),
    [
        (lambda version: rig_timing(version, 1), "auto", "int8 is no faster on this CPU"),
        (lambda version: None, "tensorflow", "as the settings ask"),
        (_retrained, "auto", "made from other weights or another graph"),
        (_flipped, "auto", "is damaged"),
        (_from_the_future, "auto", "written by a later Salver"),
    ],
)
def test_it_runs_in_float32_and_says_why(lowered, change, engine, phrase):
    change(lowered / "2")
    start_race(model := open_model(lowered / "2", EngineSettings(engine=engine)))
    choice = model.choices["serving_default"]
    assert choice.precision == "float32" and phrase in choice.precision_note
    with salver.load(lowered / "1") as exact:
        for _ in range(3):
            actual = model.predict("serving_default", {"x": ROWS})["logits"]
            np.testing.assert_allclose(actual, exact.predict(ROWS)["logits"], rtol=1e-4, atol=1e-5)
    model.close()


@pytest.mark.parametrize("name", ["core_0.bin", MANIFEST])
def test_a_copy_in_progress_is_waited_for(lowered, name):
    (lowered / "2" / LOWERED_FOLDER / name).write_bytes(b"{")
    with pytest.raises(Incomplete, match=name):
        require_whole(lowered / "2", EngineSettings())


def audit(drift, change):
    return drift.audited({"y": Tally(distance=change, size=1)})


@given(st.lists(st.floats(0, 0.02), min_size=200, max_size=200), st.sets(st.integers(0, 199), max_size=6))
def test_a_few_odd_requests_never_end_a_promise(changes, odd):
    drift = Drift(Promise(0.02, {"y": 0.02}, 0.1))
    assert not any(audit(drift, 50 if number in odd else change) for number, change in enumerate(changes))


@pytest.mark.parametrize(("change", "within"), [(0.5, 16), (0.03, 128)])
def test_a_lasting_change_does(change, within):
    drift = Drift(Promise(0.02, {"y": 0.01}, 0.1))
    assert not any(audit(drift, 0.01) for _ in range(300))
    assert any(audit(drift, change) for _ in range(within))


@pytest.mark.parametrize(("one_in", "ends"), [(3, False), (1, True)])
def test_so_does_traffic_that_mostly_lies_outside_the_calibration(one_in, ends):
    drift = Drift(Promise(0.02, {"y": 0.01}, 0.1))
    assert any(drift.offered(declined=number % one_in == 0) for number in range(1000)) == ends
