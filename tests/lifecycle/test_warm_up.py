import shutil

import numpy as np
import pytest

from salver.engines.plan import Plan
from salver.errors import Unknown
from salver.savedmodel.warmup import WARMUP_FILE
from salver.wire.proto.messages import PredictionLog
from salver.wire.proto.tensors import to_proto
from salver.wire.tfrecord import frame_record
from tests.support.paths import UPSTREAM, needs_upstream
from tests.support.service import asynchronous, entry, serving, soon
from tests.support.tiny_models import (
    FLOAT,
    constant,
    endless_loop,
    op,
    placeholder,
    signature,
    write_accumulator,
    write_model,
    write_scaler,
)


def predict_record(alias="x"):
    request = {"model_spec": {"name": "any other"}, "inputs": {alias: to_proto(np.float32([1]))}}
    return frame_record(PredictionLog(predict_log={"request": request}).SerializeToString())


def with_warm_up(folder, content):
    (folder / WARMUP_FILE).parent.mkdir(exist_ok=True)
    (folder / WARMUP_FILE).write_bytes(content)
    return entry("m", folder)


@pytest.fixture
def graph_runs(monkeypatch):
    """The name of the output tensor of each run that has ended, well or badly."""
    ended, run = [], Plan.run

    def recording(plan, *args, **kwargs):
        try:
            return run(plan, *args, **kwargs)
        finally:
            ended.append(plan.signature.outputs["y"].name)

    monkeypatch.setattr(Plan, "run", recording)
    return ended


@pytest.mark.parametrize(("settings", "runs"), [({}, 2), ({"warm_up_iterations": 3}, 6), ({"warm_up": False}, 0)])
@asynchronous
async def test_each_record_runs_before_the_version_serves_and_its_effects_stay(tmp_path, settings, runs):
    model = with_warm_up(write_accumulator(tmp_path / "m"), predict_record() + frame_record(b"") + predict_record())
    async with serving(model, **settings) as service:
        assert await service.y(0) == runs + 1
        assert service.metrics.warmup_records.series == ({(str(tmp_path / "m"), "OK"): [2]} if runs else {})


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (predict_record() + predict_record("typo"), "Request 2 of the warm-up file"),
        (predict_record() * 1001, "Number of warmup records exceeds the maximum"),
        (frame_record(b"\xff"), "Failed to parse warmup record"),
        (b'{"instances": [1.0]}', "verify your warmup data is in TFRecord format"),
        (frame_record(PredictionLog(session_run_log={}).SerializeToString()), "Unsupported log_type for warmup"),
    ],
    ids=["failing", "too many", "unparsable", "unframed", "unsupported"],
)
@asynchronous
async def test_a_bad_warm_up_file_fails_the_load(tmp_path, content, phrase):
    async with serving() as service:
        with pytest.raises(Unknown, match=phrase):
            await service.read_file(with_warm_up(write_scaler(tmp_path / "m", 2), content))


@asynchronous
async def test_warm_up_does_not_wait_out_the_batch_timeout(tmp_path):
    model = with_warm_up(write_scaler(tmp_path / "m", 2), predict_record())
    async with serving(model, batching="batch_timeout_micros { value: 3600000000 }") as service:
        assert service.metrics.batches.series == {(): [1]}


@needs_upstream
@asynchronous
async def test_all_four_kinds_of_record_run(tmp_path):
    folder = shutil.copytree(UPSTREAM / "models/saved_model_half_plus_two_cpu/00000123", tmp_path / "m")
    folder.chmod(0o755)
    async with serving(with_warm_up(folder, (UPSTREAM / WARMUP_FILE.name).read_bytes())) as service:
        assert service.metrics.graph_runs.series == {(): [4]}


@asynchronous
async def test_with_no_file_every_pure_signature_is_warmed_unseen(tmp_path, graph_runs):
    names = [f"a{index}" for index in range(40)] + ["serving_default"]
    nodes = [placeholder("x"), *(op(name, "Neg", "x", T=FLOAT) for name in names)]
    folder = write_model(tmp_path / "m", nodes, {name: signature(name) for name in names})
    async with serving(entry("m", folder)) as service:
        assert graph_runs[0] == "serving_default:0"
        await soon(lambda: sorted(graph_runs) == sorted(f"{name}:0" for name in names))
        assert {family.name.rpartition(":")[2] for family in service.metrics.families if family.series} == {
            "load_attempt_count",
            "load_latency",
        }


@asynchronous
async def test_made_up_input_never_changes_state(tmp_path):
    async with serving(entry("m", write_accumulator(tmp_path / "m"))) as service:
        assert await service.y(0) == 1


@pytest.mark.parametrize(
    "nodes",
    [endless_loop("y"), [constant("shape", np.int32([7])), op("y", "Reshape", "x", "shape", T=FLOAT)]],
    ids=["endless", "failing"],
)
@asynchronous
async def test_a_graph_that_cannot_take_made_up_input_still_loads(tmp_path, graph_runs, nodes):
    async with serving(entry("m", write_model(tmp_path / "m", [placeholder("x"), *nodes]))) as service:
        assert service.versions() == [1]
        await soon(lambda: graph_runs == ["y:0"])
