import resource
import shutil

import numpy as np
import pytest

from salver.savedmodel.warmup import WARMUP_FILE, read_logs
from salver.servables import calls
from salver.servables.catalog import Selector
from salver.servables.request_log_files import LogFiles
from salver.wire.proto import messages
from salver.wire.proto.examples import serialize_example
from salver.wire.proto.tensors import from_proto, to_proto
from salver.wire.tfrecord import read_records
from tests.support.paths import EXAMPLE_HEADS
from tests.support.service import asynchronous, entry, quoted, serving, soon
from tests.support.tiny_models import write_scaler


def logged(base, prefix, rate=1):
    collector = f"log_collector_config {{ filename_prefix: {quoted(prefix)} }}"
    return entry("m", base, f"logging_config {{ {collector} sampling_config {{ sampling_rate: {rate} }} }}")


def xs_in(folder):
    logs = (log for path in folder.glob("*.tfrecord") for log in read_logs(path))
    return sorted(from_proto(log.predict_log.request.inputs["x"]).item() for log in logs)


def records_in(path):
    with path.open("rb") as file:
        return list(read_records(file))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_scaler(tmp_path_factory.mktemp("model") / "1", 2).parent


def one_request_of_each_kind():
    example = serialize_example({"x": ("float_list", [1.0])})
    examples = {"example_list": {"examples": [messages.Example.FromString(example)] * 2}}

    def spec(signature):
        return {"name": "m", "version": {"value": 1}, "signature_name": signature}

    tasks = [
        {"model_spec": spec("value"), "method_name": "tensorflow/serving/regress"},
        {"model_spec": spec("scores_only"), "method_name": "tensorflow/serving/classify"},
    ]
    inputs = {"inputs": to_proto(np.array([example], object))}
    return {
        "Predict": messages.PredictRequest(model_spec=spec("serving_default"), inputs=inputs, output_filter=["scores"]),
        "Classify": messages.ClassificationRequest(model_spec=spec("serving_default"), input=examples),
        "Regress": messages.RegressionRequest(model_spec=spec("value"), input=examples),
        "MultiInference": messages.MultiInferenceRequest(tasks=tasks, input=examples),
    }


@asynchronous
async def test_a_log_holds_each_kind_of_call_and_works_as_a_warm_up_file(tmp_path):
    folder, sent = shutil.copytree(EXAMPLE_HEADS / "1", tmp_path / "m/1"), []
    async with serving(logged(folder.parent, tmp_path / "новые logs/m")) as service:
        for api, request in one_request_of_each_kind().items():
            kind, servable = calls.CALLS[api], service.catalog.find(Selector("m"))
            reply = await kind.run(servable, kind.request_class.FromString(request.SerializeToString()), None)
            sent.append((kind.log_field, request, reply))
    (path,) = tmp_path.glob("новые logs/m-*.tfrecord")
    for log, (field, request, reply) in zip(read_logs(path), sent, strict=True):
        call = getattr(log, field)
        assert (call.request, call.response) == (request, type(call.response).FromString(reply))
        assert (log.log_metadata.model_spec.name, log.log_metadata.saved_model_tags) == ("m", ["serve"])
    (folder / WARMUP_FILE).parent.mkdir()
    path.rename(folder / WARMUP_FILE)
    async with serving(logged(folder.parent, tmp_path / "second")) as service:
        assert service.metrics.warmup_records.series == {(str(folder), "OK"): [4]}
    assert not list(tmp_path.glob("second*"))


@pytest.mark.parametrize(("rate", "least", "most"), [(0, 0, 0), (0.25, 40, 160)])
@asynchronous
async def test_requests_are_sampled(base, tmp_path, rate, least, most):
    async with serving(logged(base, tmp_path / "log", rate)) as service:
        for x in range(400):
            await service.y(x)
    assert least <= len(xs_in(tmp_path)) <= most


@asynchronous
async def test_only_a_file_can_start_move_or_stop_a_log(base, tmp_path):
    async with serving(entry("m", base)) as service:
        await service.reload(logged(base, tmp_path / "caller/log"))
        await service.y(1)
        await service.read_file(logged(base, tmp_path / "log"))
        await service.y(2)
        await service.reload(logged(base, tmp_path / "caller/log"))
        await service.y(3)
        await service.reload()
        await service.reload(entry("m", base))
        await service.y(4)
        await service.read_file(entry("m", base))
        await service.y(5)
    assert xs_in(tmp_path) == [2, 3, 4] and not (tmp_path / "caller").exists()


@asynchronous
async def test_records_beyond_the_memory_limit_are_dropped_and_counted(base, tmp_path, monkeypatch):
    monkeypatch.setattr("salver.servables.request_log.MAX_PENDING_BYTES", 10_000)
    async with serving(logged(base, tmp_path / "log")) as service:
        await service.predict({"x": np.zeros(5000, np.float32)})
        await service.y(1)
    assert service.metrics.logged_requests.series == {("m", "RESOURCE_EXHAUSTED"): [1], ("m", "OK"): [1]}


@asynchronous
async def test_a_log_that_cannot_be_written_says_so_once_and_recovers(base, tmp_path, caplog):
    (tmp_path / "logs").touch()
    async with serving(logged(base, tmp_path / "logs/m")) as service:
        assert [await service.y(1), await service.y(2)] == [2, 4]
        await soon(lambda: service.metrics.logged_requests.series == {("m", "UNAVAILABLE"): [2]})
        (tmp_path / "logs").unlink()
        await service.y(3)
    assert xs_in(tmp_path / "logs") == [3]
    assert sum("dropping records" in message for message in caplog.messages) == 1


def test_a_write_that_runs_out_of_room_leaves_no_part_of_its_record(tmp_path):
    files, limits = LogFiles(f"{tmp_path}/"), resource.getrlimit(resource.RLIMIT_FSIZE)
    files.append(b"before")
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError):
            files.append(bytes(2 << 20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    files.append(b"after")
    files.close()
    assert [records_in(path) for path in tmp_path.iterdir()] == [[b"before", b"after"]]


def test_writers_share_a_prefix_and_no_file_is_too_long_to_warm_up_from(tmp_path):
    for files in [LogFiles(str(tmp_path / "log")) for _ in range(2)]:
        for _ in range(1001):
            files.append(b"record")
        files.close()
    assert sorted(len(records_in(path)) for path in tmp_path.iterdir()) == [1, 1, 1000, 1000]
