import io
import os
import shutil
import threading

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from salver.autotune.autotuner import start_race
from salver.autotune.race import run_race
from salver.autotune.store import Entry, claimed, entry_for
from salver.autotune.verdict import Timing, Verdict
from salver.cli.main import main
from salver.engines.backend import Threads
from salver.engines.settings import EngineSettings
from salver.engines.tensorflow.onednn import decide_onednn
from salver.errors import InvalidArgument
from salver.formats.loaded import open_model
from salver.system.memory import free_memory
from salver.wire.dtypes import string_array
from tests.support.modules import floats, noise, save_functions
from tests.support.paths import LEGACY
from tests.support.server import Server, eventually

MNIST = LEGACY / "models/mnist_like/1"
INSIST = EngineSettings(engine="openvino")


def raced(folder, settings=INSIST):
    model = open_model(folder, settings)
    start_race(model)
    return model


def engine_runs(model, name, inputs):
    """Whether OpenVINO takes this request itself, once it has seen its shape."""
    plan = model.plan(name, inputs)
    plan.run(inputs)
    return plan.choice.engine_of(plan.run(inputs)) == "openvino"


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    weights, table = tf.Variable(noise(8, 8)), tf.Variable(noise(5, 8, seed=1))
    names = tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(tf.range(8, dtype=tf.int64), list("abcdefgh")), "?"
    )

    def from_jpeg(files):
        def decode(file):
            return tf.image.resize(tf.io.decode_jpeg(file, 3), (8, 8))

        pixels = tf.map_fn(decode, files, fn_output_signature=tf.float32) / 255 - 0.5
        scores = tf.nn.softmax(tf.reduce_mean(tf.nn.conv2d(pixels, noise(3, 3, 3, 8), 1, "VALID"), (1, 2)) @ weights)
        return {"scores": scores, "label": names.lookup(tf.argmax(scores, 1))}

    def checked(x):
        y = x @ weights
        tf.debugging.assert_less(y, 1e4, "too large")
        return y

    functions = {
        "jpeg": (from_jpeg, tf.TensorSpec([None], tf.string, "files")),
        "embedded": (lambda ids: tf.gather(table, ids) @ weights, tf.TensorSpec([None], tf.int32, "ids")),
        "checked": (checked, floats(None, 8)),
        # Row 0 of one or two rows, and a row that is not there of three.
        "picks_a_row": (
            lambda x: tf.gather(x @ weights, tf.maximum(tf.shape(x)[:1] - 2, 0) * 9) @ weights,
            floats(None, 8),
        ),
        "logarithm": (lambda x: tf.nn.relu(tf.math.log(x + 2) @ weights), floats(None, 8)),
        "chaotic": (lambda x: tf.sin(1e7 * (tf.tanh(x @ noise(8, 300)) @ noise(300, 8))), floats(None, 8)),
        "constant": (lambda x: tf.nn.softmax(1e-9 * (x @ weights)), floats(None, 8)),
        "random": (lambda x: x @ weights + tf.random.normal([]), floats(None, 8)),
        # Its rounding errors are multiplied only by a large input, which no made-up one is.
        "treacherous": (
            lambda x: tf.sin((tf.tanh(x[:, 1:] @ noise(7, 300)) @ noise(300, 8)) * x[:, :1] ** 2 / 100),
            floats(None, 8),
        ),
    }
    return raced(save_functions(tmp_path_factory.mktemp("mixed"), functions, weights=weights, table=table, names=names))


def test_only_signatures_that_prove_themselves_leave_tensorflow(mixed):
    stayed = {name: choice.note for name, choice in mixed.choices.items() if choice.engine == "tensorflow"}
    assert stayed.keys() == {"chaotic", "constant", "random"}
    assert "answers differ" in stayed["chaotic"]
    assert "prove nothing" in stayed["constant"]
    assert "random numbers" in stayed["random"]


def test_a_split_graph_gives_tensorflows_answers(mixed):
    files = []
    for colour in "red", "navy", "khaki":
        Image.new("RGB", (40, 30), colour).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    inputs = {"files": string_array(files)}
    assert engine_runs(mixed, "jpeg", inputs)
    actual, expected = mixed.predict("jpeg", inputs), mixed.plan("jpeg", inputs).run_reference(inputs, Threads.POOL)
    np.testing.assert_allclose(actual["scores"], expected["scores"], atol=1e-5)
    assert actual["label"].tolist() == expected["label"].tolist()
    assert mixed.predict("jpeg", inputs, ["label"]).keys() == {"label"}


@pytest.mark.parametrize(
    ("name", "inputs", "phrase"),
    [
        ("jpeg", {"files": string_array([b"not a picture"])}, "Unknown image file format"),
        ("embedded", {"ids": np.int32([5])}, r"is not in \[0, 5\)"),
        ("embedded", {"ids": np.int32([-1])}, r"is not in \[0, 5\)"),
        ("picks_a_row", {"x": noise(3, 8)}, r"is not in \[0, 3\)"),
        ("checked", {"x": 1e6 * noise(1, 8)}, "too large"),
        ("checked", {"x": noise(1, 7)}, r"Input 'x' is float32\[1,7\], but the signature has float32\[-1,8\]"),
        ("checked", {"x": np.zeros((1, 8))}, "to be float but double is provided"),
    ],
)
def test_a_split_graph_gives_tensorflows_errors(mixed, name, inputs, phrase):
    for _ in range(2):
        with pytest.raises(InvalidArgument, match=phrase):
            mixed.predict(name, inputs)


@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e38])
def test_values_that_engines_treat_differently_go_to_tensorflow(odd):
    model, image = raced(MNIST), noise(1, 784)
    assert engine_runs(model, "serving_default", {"image": image})
    image[0, 3] = odd
    assert not engine_runs(model, "serving_default", {"image": image})
    assert model.predict("serving_default", {"image": image[:0]})["logits"].shape == (0, 10)


def test_a_value_that_becomes_nan_ahead_of_the_network_goes_to_tensorflow(mixed):
    assert engine_runs(mixed, "logarithm", {"x": np.ones((1, 8), np.float32)})
    assert np.isnan(mixed.predict("logarithm", {"x": np.full((1, 8), -3, np.float32)})["output_0"]).all()


def test_a_live_mismatch_demotes_the_engine_in_every_worker_and_for_good(mixed, cached):
    x = noise(1, 8)
    x[:, 0] = 1e5
    labels = 'model_name="m",version="1",signature="treacherous"'
    with Server(mixed.folder, "--model_name=m", "--engine=openvino", "--workers=2") as server:
        assert server.metrics()[f'salver_engine{{{labels},engine="openvino"}}'] == 1
        # The client keeps its connection, so one worker gets the request.
        assert server.predict("m", signature_name="treacherous", inputs=x.tolist()).status_code == 200
        eventually(lambda: f'salver_engine{{{labels},engine="openvino"}}' not in server.metrics())
        assert server.metrics()[f"salver_engine_demoted{{{labels}}}"] == 1
        eventually(lambda: server.log.count("back on TensorFlow for good") == 2)
    assert raced(mixed.folder).choices["treacherous"].demoted


def test_metrics_and_the_console_name_the_engine_that_answered(mixed):
    with Server(mixed.folder, "--model_name=m", "--engine=openvino") as server:
        for rows, value in (7, 1), (7, 1), (7, 1), (7, -3), (7, 1):  # a new shape, and later a NaN
            assert server.predict("m", signature_name="logarithm", inputs=[[value] * 8] * rows).status_code == 200
        series = 'salver_run_microseconds_count{model_name="m",version="1",signature="logarithm",engine="%s"}'
        assert [server.metrics()[series % engine] for engine in ("tensorflow", "openvino")] == [2, 3]
        [version] = server.http.get("/console/state.json").json()["models"][0]["versions"]
        assert {each["signature"]: each["answered"] for each in version["engines"] if each["answered"]} == {
            "logarithm": 60
        }


def test_insisting_on_tensorflow_starts_no_race(tmp_path, monkeypatch):
    monkeypatch.setenv("SALVER_CACHE_DIR", str(tmp_path))
    threads = set(threading.enumerate())
    assert raced(MNIST, EngineSettings(engine="tensorflow")).choices["serving_default"].note == "as the settings ask"
    assert set(threading.enumerate()) <= threads and not (tmp_path / "races").exists()


def test_weights_that_another_signature_changes_are_never_frozen(tmp_path):
    weights = tf.Variable(noise(8, 8))
    functions = {"apply": (lambda x: x @ weights, floats(None, 8)), "learn": (weights.assign, floats(8, 8))}
    choice = raced(save_functions(tmp_path, functions, weights=weights)).choices["apply"]
    assert (choice.engine, choice.note) == ("tensorflow", "another signature changes the model's state")


def test_a_damaged_or_unusable_cache_costs_only_time(tmp_path, monkeypatch):
    raced(MNIST)
    shutil.copytree(os.environ["SALVER_CACHE_DIR"], tmp_path / "damaged")
    for weights in (tmp_path / "damaged").glob("races/*/*.bin"):
        weights.write_bytes(bytes(weights.stat().st_size))
    (tmp_path / "a file").touch()
    for cache in "damaged", "a file":
        monkeypatch.setenv("SALVER_CACHE_DIR", str(tmp_path / cache))
        assert raced(MNIST).choices["serving_default"].engine == "openvino"


@pytest.fixture
def cached(mixed, tmp_path, monkeypatch):
    """A copy of the mixed model's entry in the cache, to edit."""
    shutil.copytree(os.environ["SALVER_CACHE_DIR"], tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("SALVER_CACHE_DIR", str(tmp_path))
    return entry_for(mixed.folder, INSIST, decide_onednn())


def test_a_signature_that_openvino_cannot_load_leaves_the_others_their_verdicts(mixed, cached, monkeypatch):
    monkeypatch.setattr("salver.autotune.switching._cores", {})  # or it would share the core that is loaded
    verdicts = cached.read()
    (cached.folder / f"{verdicts['checked'].layout.core}.xml").write_text("not a network")
    cached.write(verdicts)
    choices = raced(mixed.folder).choices
    assert choices["checked"].engine == "tensorflow" and "OpenVINO cannot load it" in choices["checked"].note
    assert {choices[name].engine for name in ("jpeg", "logarithm")} == {"openvino"}


def test_a_cached_verdict_never_takes_an_open_ended_graph_off_the_pool(mixed, cached):
    """Only there can a deadline stop it. An earlier release may have thought the graph bounded."""
    verdict = Verdict([Timing("tensorflow", Threads.ONE, 0.1, 0.1)])
    cached.write({"jpeg": verdict, "embedded": verdict})
    choices = raced(mixed.folder).choices
    assert (choices["jpeg"].alone, choices["embedded"].alone) == (Threads.POOL, Threads.ONE)


def test_a_demotion_whose_reason_was_lost_still_counts(tmp_path):
    Entry(tmp_path).file("serving_default", ".demoted").touch()
    assert Entry(tmp_path).demotion("serving_default")


def test_a_stray_file_does_not_stop_eviction(tmp_path, monkeypatch):
    monkeypatch.setattr("salver.autotune.store._MAX_ENTRIES", 1)
    (tmp_path / "old").mkdir()
    os.utime(tmp_path / "old", (0, 0))
    (tmp_path / ".DS_Store").touch()
    with claimed(Entry(tmp_path / "new")):
        pass
    assert {path.name for path in tmp_path.iterdir()} == {".DS_Store", "new"}


def test_files_that_change_during_a_race_leave_no_verdict(tmp_path, monkeypatch):
    def change_then_race(*arguments):
        (folder / "assets").mkdir(exist_ok=True)
        (folder / "assets/new").touch()
        return run_race(*arguments)

    folder = shutil.copytree(MNIST, tmp_path / "model")
    monkeypatch.setenv("SALVER_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("salver.autotune.autotuner.run_race", change_then_race)
    choice = raced(folder).choices["serving_default"]
    assert choice.engine == "tensorflow" and "changed during the race" in choice.note
    assert not list(tmp_path.glob("races/*/*"))


def test_tune_prints_the_table_and_leaves_the_server_nothing_to_race(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SALVER_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    assert main(["tune", str(MNIST.parent)]) == 0
    table = capsys.readouterr().out
    assert all(words in table for words in ("tensorflow  one thread", "openvino    one thread", "a lone caller"))
    [seal] = tmp_path.glob("races/*/seal")
    written = seal.stat().st_mtime_ns
    assert raced(MNIST).choices["serving_default"].engine == "openvino"
    assert [path.stat().st_mtime_ns for path in tmp_path.glob("races/*/seal")] == [written]


@pytest.mark.parametrize(
    ("openvino_seconds", "busy", "alone", "crowded"),
    [
        ((0.050, 0.030), False, ("openvino", Threads.ALL), "openvino"),
        ((0.095, 0.058), False, ("tensorflow", Threads.ALL), "tensorflow"),  # faster, but not clearly
        ((0.050, 0.070), False, ("openvino", Threads.ONE), "openvino"),
        ((0.050, 0.900), True, ("openvino", Threads.ALL), "openvino"),  # wall times on a busy machine are ignored
    ],
)
def test_a_winner_must_win_clearly(openvino_seconds, busy, alone, crowded):
    one, every = openvino_seconds
    rows = [("tensorflow", Threads.ONE, 0.1), ("tensorflow", Threads.ALL, 0.06)]
    rows += [("openvino", Threads.ONE, one), ("openvino", Threads.ALL, every)]
    verdict = Verdict([Timing(*row, cpu_seconds=row[2]) for row in rows], busy)
    assert (verdict.winner(False).engine, verdict.winner(False).threads) == alone
    assert (verdict.winner(True).engine, verdict.winner(True).threads) == (crowded, Threads.ONE)


@pytest.mark.parametrize(
    ("tensorflow_costs", "openvino_costs", "alone"),
    [
        ((0.0108, 0.0184), (0.0099, 0.0105), "openvino"),
        ((0.0108, 0.0110), (0.0099, 0.0105), "tensorflow"),
        ((0.0021, 0.0040), (0.00195, 0.0020), "tensorflow"),  # a run on one core is not set against a run on all
    ],
)
def test_a_tie_on_a_busy_machine_leaves_a_lone_caller_to_the_cost_on_all_cores(tensorflow_costs, openvino_costs, alone):
    timings = [
        Timing(engine, threads, seconds=1, cpu_seconds=cost)
        for engine, costs in (("tensorflow", tensorflow_costs), ("openvino", openvino_costs))
        for threads, cost in zip((Threads.ONE, Threads.ALL), costs, strict=True)
    ]
    verdict = Verdict(timings, busy=True)
    assert (verdict.winner(False).engine, verdict.winner(True).engine) == (alone, "tensorflow")


def test_a_containers_memory_limit_counts(tmp_path):
    (tmp_path / "memory.max").write_text("5000\n")
    (tmp_path / "memory.current").write_text("3000\n")
    assert free_memory(tmp_path) == 2000
