"""Damaged versions, base paths and config files, beside a good model whose callers must notice nothing."""

import os
import shutil

import numpy as np
import pytest

from salver.errors import DataLoss, FailedPrecondition, SalverError
from salver.lifecycle.config_files import read_config
from salver.lifecycle.model_config import model_entries
from salver.savedmodel.completeness import missing_assets
from salver.savedmodel.warmup import WARMUP_FILE
from salver.wire.proto.messages import ModelServerConfig, PredictionLog, SavedModel
from salver.wire.proto.tensors import to_proto
from salver.wire.tfrecord import frame_record
from tests.reliability.faults_support import (
    UNPRIVILEGED,
    checked_traffic,
    over_rest,
    status,
    write_crasher,
    write_good_model,
)
from tests.support.server import SALVER_SERVE, Server, eventually
from tests.support.service import config, config_text, entry
from tests.support.tiny_models import copy_at_once, write_scaler

pytestmark = pytest.mark.slow

DATA = "variables/variables.data-00000-of-00001"
FILES = {"graph": "saved_model.pb", "index": "variables/variables.index", "data": DATA, "warmup": WARMUP_FILE}
DAMAGES = {
    "halved": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "flipped": lambda content: content[:2] + bytes([content[2] ^ 0x40]) + content[3:],
}
DAMAGED = {f"{file}_{damage}": (FILES[file], DAMAGES[damage]) for file in FILES for damage in DAMAGES}
NAMES = ["good", *DAMAGED, "crashing", "deleted", "overwritten", "locked"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Every model but the good one starts as `y = x`."""
    models = tmp_path_factory.mktemp("faults")
    first = write_scaler(models / "first", 1)
    write_good_model(models)
    for name in NAMES[1:]:
        shutil.copytree(first, models / name / "1")
    (models / "models.config").write_text(config_text(*(entry(name, models / name) for name in NAMES)))
    return models


@pytest.fixture(scope="module")
def shared_server(models):
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to give up its privileges")
    command = (*UNPRIVILEGED, *SALVER_SERVE) if os.geteuid() == 0 else SALVER_SERVE
    flags = [f"--model_config_file={models}/models.config", "--model_config_file_poll_wait_seconds=1"]
    with Server(*flags, command=command) as server:
        yield server


@pytest.fixture
def server(shared_server):
    with checked_traffic(shared_server):
        yield shared_server
    assert "Traceback" not in shared_server.log


def test_a_serving_version_no_longer_needs_its_files(server, models):
    files = [path for path in (models / "overwritten/1").rglob("*") if path.is_file()]
    for change in (lambda path: path.write_bytes(b"other"), os.unlink):
        for path in files:
            change(path)
        assert over_rest(server, "overwritten", 3.0) == 3
    write_scaler(models / "overwritten/2", 2)
    eventually(lambda: over_rest(server, "overwritten") == 2)


def test_a_version_with_any_file_damaged_stays_out(server, models, tmp_path):
    whole = write_scaler(tmp_path / "whole", 2)
    record = PredictionLog(predict_log={"request": {"inputs": {"x": to_proto(np.float32([1]))}}})
    (whole / WARMUP_FILE).parent.mkdir()
    (whole / WARMUP_FILE).write_bytes(frame_record(record.SerializeToString()))
    for name, (file, damage) in DAMAGED.items():
        draft = shutil.copytree(whole, models / name / "draft")
        (draft / file).write_bytes(damage((whole / file).read_bytes()))
        draft.rename(models / name / "2")
    for name in DAMAGED:
        eventually(lambda name=name: status(server, name, 2)[1] or status(server, name, 2)[0] == "AVAILABLE")
    assert {name: over_rest(server, name) for name in DAMAGED} == dict.fromkeys(DAMAGED, 1)
    shutil.copy(whole / DATA, models / "data_flipped/2" / DATA)
    eventually(lambda: over_rest(server, "data_flipped") == 2)


def test_a_graph_that_crashes_tensorflow_stays_out(server, models):
    write_crasher(models / "crashing/2")
    eventually(lambda: status(server, "crashing", 2)[0] == "END")
    assert "crashed TensorFlow in a trial process (" in status(server, "crashing", 2)[1]
    assert over_rest(server, "crashing") == 1


def test_a_damaged_list_of_assets_is_named(tmp_path):
    graph = {"collection_def": {"saved_model_assets": {"any_list": {}}}}
    [meta_graph] = SavedModel(meta_graphs=[graph]).meta_graphs
    meta_graph.collection_def["saved_model_assets"].any_list.value.add(value=b"\xff")
    with pytest.raises(DataLoss, match="damaged list of assets"):
        missing_assets(tmp_path, meta_graph)


def test_a_version_that_is_deleted_as_it_loads(server, models, tmp_path):
    large = write_scaler(tmp_path / "large", 2, megabytes=30)
    folder = copy_at_once(large, models / "deleted/2")
    eventually(lambda: "Loading servable version {name: deleted version: 2}" in server.log)
    shutil.rmtree(folder)
    eventually(lambda: over_rest(server, "deleted") in (1, 2) and status(server, "deleted", 2)[0] == "END")
    assert over_rest(server, "deleted") == 1


@pytest.mark.parametrize(("mode", "version"), [(0o000, 2), (0o444, 3)], ids=["closed", "only listable"])
def test_an_unreadable_base_path_unloads_nothing(server, models, mode, version):
    base, reports = models / "locked", server.log.count("Permission denied")
    before = over_rest(server, "locked")
    base.chmod(mode)
    try:
        eventually(lambda: server.log.count("Permission denied") > reports or over_rest(server, "locked") != before)
        assert over_rest(server, "locked") == before
    finally:
        base.chmod(0o755)
    write_scaler(base / str(version), version)
    eventually(lambda: over_rest(server, "locked") == version)


def test_half_a_config_file_unloads_nothing(server, models):
    file = models / "models.config"
    whole = file.read_text()
    for kept, phrase in ((0, "it has no model_config_list"), (whole.index("}") + 1, "never closed")):
        file.write_text(whole[:kept])
        eventually(lambda phrase=phrase: phrase in server.log)
        assert server.http.get("/v1/models").json()["models"] == sorted(NAMES)
    file.write_text(whole)


@pytest.mark.parametrize("brackets", ["{}", "<>"])
def test_no_prefix_of_a_config_file_is_a_config(tmp_path, brackets):
    entries = entry("a", "/модели/a", "model_version_policy { all {} }"), entry("b", "/b")
    whole = f"# Models\n{config_text(*entries)}".translate(str.maketrans("{}", brackets)).encode()
    file = tmp_path / "models.config"
    for kept in range(len(whole)):
        file.write_bytes(whole[:kept])
        with pytest.raises(SalverError):
            model_entries(read_config(file, ModelServerConfig))
    file.write_bytes(whole)
    assert model_entries(read_config(file, ModelServerConfig)).keys() == {"a", "b"}


def test_a_relative_base_path_is_refused_once_the_working_folder_has_gone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    with pytest.raises(FailedPrecondition, match="working folder has gone"):
        model_entries(config(entry("m", "models/m")))
