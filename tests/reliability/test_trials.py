"""When a graph is first tried in a child process."""

import shutil

import psutil
import pytest
from ai_edge_litert import schema_py_generated as schema

from salver.engines.settings import EngineSettings
from salver.errors import DataLoss, FailedPrecondition, SalverError
from salver.formats.loaded import open_model
from salver.formats.trials.trial import require_trials, waive_trials
from salver.savedmodel.warmup import WARMUP_FILE
from salver.system.children import ChildExit
from salver.system.memory import free_memory
from tests.reliability.faults_support import checked_traffic, over_rest, status, write_crasher, write_good_model
from tests.reliability.test_tflite_limits import rewritten
from tests.support.server import Server, eventually
from tests.support.tiny_models import FLOAT, op, placeholder, write_model, write_scaler


def write_tflite_crasher(folder):
    """The scales of its sum fail a check that aborts."""

    def damage(model):
        for tensor, scale in zip(model.subgraphs[0].tensors, (1.0, 1e-20), strict=True):
            tensor.type = schema.TensorType.INT16
            tensor.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])

    return rewritten(folder, damage)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_graph_that_crashes_at_start_up_fails_alone(tmp_path, workers):
    models = write_good_model(tmp_path / "models").parent
    for name, write in (("graph", write_crasher), ("lite", write_tflite_crasher)):
        write_scaler(models / name / "1", 1)
        write(models / name / "2")
    entries = (
        f'config {{ name: "{path.name}" base_path: "{path}" model_platform: "tensorflow" '
        "model_version_policy { all {} } }"
        for path in models.iterdir()
    )
    (tmp_path / "config").write_text(f"model_config_list {{ {' '.join(entries)} }}")
    cache = tmp_path / ("empty" if workers == 1 else "config/unwritable")
    flags = (f"--model_config_file={tmp_path / 'config'}", f"--workers={workers}", "--prefer_tflite_model")
    with Server(*flags, env={"SALVER_CACHE_DIR": str(cache)}) as server, checked_traffic(server):
        for name, library in (("graph", "TensorFlow"), ("lite", "LiteRT")):
            eventually(lambda name=name: status(server, name, 2)[0] == "END")
            assert f"crashed {library} in a trial process" in status(server, name, 2)[1]
            assert over_rest(server, name) == 1
        processes = psutil.Process(server.process.pid)
        eventually(lambda: len(processes.children(recursive=True)) == (workers if workers > 1 else 0))
    assert workers > 1 or len(list((cache / "trials").iterdir())) == 1  # the graph that the good versions share


def test_a_graph_that_a_trial_finds_damaged_is_not_loaded_again(tmp_path, monkeypatch):
    def damage(model):
        model.subgraphs[0].operators[0].inputs = [0, 99]

    monkeypatch.setattr("salver.formats.trials.trial._servers", {"server"})
    monkeypatch.setattr("salver.formats.loaded.LoadedModel", lambda *_: pytest.fail("The server loaded it."))
    with pytest.raises(DataLoss, match=r"LiteRT cannot load .*model\.tflite; it may be damaged"):
        open_model(rewritten(tmp_path, damage), EngineSettings(prefer_tflite=True))


@pytest.fixture
def tried(tmp_path, monkeypatch):
    """The folders that a server in this process tries. Its children end with the status that a folder is named for."""
    folders = []

    def child(module, job, environment):
        folders.append(job[0].parent.name)
        return ChildExit(int(job[0].name), "")

    monkeypatch.setattr("salver.formats.trials.trial.run_child", child)
    monkeypatch.setattr("salver.formats.trials.trial._servers", set())
    monkeypatch.setattr("salver.formats.trials.trial._passed", set())
    monkeypatch.setenv("SALVER_CACHE_DIR", str(tmp_path / "cache"))
    require_trials("server")
    return folders


def test_only_a_graph_that_has_not_passed_is_tried(tmp_path, tried, monkeypatch):
    def load(name, graph, ending=0, warmup=False):
        nodes = [placeholder("x"), op("y", "Neg", "x", T=FLOAT), op(f"graph_{graph}", "NoOp")]
        folder = write_model(tmp_path / name / str(ending), nodes)
        if warmup:
            (folder / WARMUP_FILE).parent.mkdir()
            (folder / WARMUP_FILE).touch()
        open_model(folder, EngineSettings()).close()

    load("first", graph=1)
    shutil.move(tmp_path / "cache", tmp_path / "kept")
    load("with no cache", graph=1)
    shutil.move(tmp_path / "kept", tmp_path / "cache")
    monkeypatch.setattr("salver.formats.trials.trial._passed", set())
    load("after a restart", graph=1)
    load("with a warm-up file", graph=1, warmup=True)
    load("killed", graph=2, ending=-9)
    with pytest.raises(SalverError, match="SIGSEGV"):
        load("crashed", graph=2, ending=-11)
    load("passed at last", graph=2)
    waive_trials("server")
    load("after the server", graph=3)
    assert tried == ["first", "with a warm-up file", "killed", "crashed", "passed at last"]


def test_with_no_memory_for_a_trial_an_unusable_version_is_still_found(tmp_path, tried, monkeypatch):
    monkeypatch.setattr("salver.formats.trials.trial.free_memory", lambda: 0)
    nodes = [
        placeholder("x"),
        op("w", "VariableV2", dtype=FLOAT, shape={"shape": {}}),
        op("y", "Mul", "x", "w", T=FLOAT),
    ]
    with pytest.raises(FailedPrecondition, match="resource w is never initialized"):
        open_model(write_model(tmp_path / "0", nodes), EngineSettings())
    assert tried == []


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "5000", "memory.current": "4900", "memory.stat": "active_file 50\ninactive_file 3000"},
        {
            "memory/memory.limit_in_bytes": "5000",
            "memory/memory.usage_in_bytes": "4900",
            "memory/memory.stat": "inactive_file 7\ntotal_inactive_file 3000",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_container_that_is_full_of_cached_files_still_has_room(tmp_path, files):
    (tmp_path / "memory").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(f"{content}\n")
    assert free_memory(tmp_path) == 3100
