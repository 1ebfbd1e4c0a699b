"""What holds for a version of any format."""

import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import salver
from salver.cli.main import main
from salver.engines.settings import EngineSettings
from salver.formats.format import Incomplete
from salver.formats.table import require_whole
from tests.rollout.support import operating
from tests.support.onnx_models import vectors_of, write_hub_folder, write_onnx_scaler
from tests.support.server import Server, eventually
from tests.support.service import asynchronous, config_text, entry, quoted
from tests.support.tiny_models import copy_at_once, remove_at_once, write_scaler

STEP = """class Model:
    inputs = {"x": "float32[-1]"}
    outputs = {"y": "float32[-1]"}
    def predict(self, inputs):
        return {"y": inputs["x"] * float("%s")}
"""


def write_step(folder, factor):
    folder.mkdir(parents=True)
    (folder / "model.py").write_text(STEP % factor)


def write_text(folder, factor):
    with tempfile.TemporaryDirectory() as scratch:
        source = write_hub_folder(Path(scratch, "source"), factor=np.float32(factor))
        salver.export(source, folder.parent, version=int(folder.name), pooling="mean")


class Kind(NamedTuple):
    write: Callable  # a version whose answer grows with its factor
    engine: str
    input: str = "x"
    output: str = "y"
    value: object = 3.0
    answer: object = 3.0


KINDS = {
    "savedmodel": Kind(write_scaler, "tensorflow"),
    "onnx": Kind(write_onnx_scaler, "onnxruntime"),
    "python": Kind(write_step, "python"),
    "text": Kind(write_text, "onnxruntime", "text", "embedding", "good film", vectors_of("good film").mean(0)),
}
every_format = pytest.mark.parametrize(("name", "kind"), KINDS.items(), ids=KINDS)


def assert_answer(actual, kind, factor):
    np.testing.assert_allclose(actual, [factor * np.asarray(kind.answer)], rtol=1e-5)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    for name, kind in KINDS.items():
        for version in 1, 2:
            kind.write(folder / name / str(version), version)
    return folder


@pytest.fixture(scope="module")
def server(models):
    def configured(name):
        log = f"log_collector_config {{ filename_prefix: {quoted(f'{models}/logs/{name}/')} }}"
        versions = 'model_version_policy { all {} } version_labels { key: "old" value: 1 }'
        return entry(
            name, models / name, f"{versions} logging_config {{ {log} sampling_config {{ sampling_rate: 1 }} }}"
        )

    (models / "config").write_text(config_text(*map(configured, KINDS)))
    with Server(f"--model_config_file={models / 'config'}", "--allow_python", "--engine=tensorflow") as running:
        yield running


@every_format
def test_every_protocol_version_and_label(server, name, kind):
    for address in server.grpc_address, server.url:
        with salver.Client(address) as client:
            for selector, factor in ({}, 2), ({"version": 1}, 1), ({"label": "old"}, 1):
                assert_answer(client.model(name, **selector).predict([kind.value])[kind.output], kind, factor)
    datatype = "BYTES" if isinstance(kind.value, str) else "FP32"
    tensor = {"name": kind.input, "datatype": datatype, "shape": [1], "data": [kind.value]}
    [output] = server.http.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}).json()["outputs"]
    assert_answer(np.reshape(output["data"], output["shape"]), kind, 2)
    labels = f'model_name="{name}",version="2",signature="serving_default",engine="{kind.engine}"'
    assert server.metrics()[f"salver_run_microseconds_count{{{labels}}}"] >= 3


@every_format
def test_a_wrong_name_is_refused_with_the_right_one(server, name, kind):
    reply = server.predict(name, inputs={"wrong": [kind.value]})
    assert reply.status_code == 400 and kind.input in reply.json()["error"]


@every_format
def test_its_request_log_is_replayed_by_diff(server, models, name, kind, capsys):
    assert server.predict(name, inputs=[kind.value]).is_success
    eventually(lambda: any(path.stat().st_size for path in models.glob(f"logs/{name}/*")))
    old, new, log = (str(path) for path in (models / name / "1", models / name / "2", models / "logs" / name))
    assert main(["diff", old, old, f"--requests={log}", "--max_output_change=0.01"]) == 0
    assert main(["diff", old, new, f"--requests={log}", "--max_output_change=0.01"]) == 1
    assert "100%" in capsys.readouterr().out


@every_format
def test_show_run_score_and_load(models, name, kind, tmp_path, capsys):
    base = str(models / name)
    assert main(["show", base]) == 0
    assert f"salver serve {base}" in (shown := capsys.readouterr().out) and kind.output in shown
    assert main(["run", base, f"{kind.input}={json.dumps([kind.value])}"]) == 0
    assert_answer(json.loads(capsys.readouterr().out)[kind.output], kind, 2)
    (tmp_path / "in.csv").write_text(f"{kind.input}\n{kind.value}\n")
    assert main(["score", base, str(tmp_path / "in.csv"), str(tmp_path / "out.jsonl")]) == 0
    assert_answer([json.loads((tmp_path / "out.jsonl").read_text())[kind.output]], kind, 2)
    with salver.load(base, version=1, engine="auto") as model:
        assert_answer(model.predict([kind.value])[kind.output], kind, 1)


@pytest.mark.parametrize(
    ("name", "library"), [("onnx", "ONNX Runtime"), ("python", "Python"), ("text", "ONNX Runtime")]
)
def test_commands_for_savedmodels_name_the_format_that_they_were_given(models, name, library, tmp_path, capsys):
    base = str(models / name)
    assert main(["tune", base]) == 0
    assert f"It stays on {library}: " in (report := capsys.readouterr().out) and "oneDNN" not in report
    (sample := tmp_path / "in.csv").write_text("x\n1\n")
    for arguments in ["quantize", base, f"--sample={sample}", "--precision=int8"], ["show", "--dir", base, "--all"]:
        assert main(arguments) == 1
        assert f"in the {name} format, and this command reads only savedmodels" in capsys.readouterr().err.lower()


@every_format
def test_a_version_is_swapped_in_and_rolled_back(server, models, name, kind, tmp_path):
    kind.write(tmp_path / "5", 5)
    folder = copy_at_once(tmp_path / "5", models / name / "5")
    eventually(lambda: server.predict(f"{name}/versions/5", inputs=[kind.value]).is_success)
    assert_answer(server.predict(name, inputs=[kind.value]).json()["outputs"], kind, 5)
    remove_at_once(folder)
    eventually(lambda: server.predict(f"{name}/versions/5", inputs=[kind.value]).is_error)
    assert_answer(server.predict(name, inputs=[kind.value]).json()["outputs"], kind, 2)


@pytest.mark.parametrize("name", ["onnx", "python"])
@asynchronous
async def test_the_guard_compares_it_with_the_savedmodel_before_it(tmp_path, name):
    async with operating(tmp_path / "m") as operator:
        write_scaler(tmp_path / "m/1", 2)
        await operator.add()
        for x in range(1, 30):
            await operator.y(x)
        for version, factor in (2, np.nan), (3, 2):
            KINDS[name].write(tmp_path / "next", factor)
            (tmp_path / "next").rename(tmp_path / f"m/{version}")
            outcome = await operator.outcome(version)
            assert "NaN" in outcome if version == 2 else outcome is None
        assert await operator.y(4) == [8]


@pytest.mark.parametrize("name", ["savedmodel", "onnx", "text"])
def test_a_copy_in_progress_is_awaited(models, name, tmp_path):
    folder = shutil.copytree(models / name / "1", tmp_path / "1")
    files = [path for path in folder.rglob("*") if path.is_file() and "assets.extra" not in path.parts]
    assert files
    for path in files:
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        with pytest.raises(Incomplete):
            require_whole(folder, EngineSettings())
        path.write_bytes(whole)


@pytest.mark.parametrize(
    ("file", "kind", "way_in"),
    [
        ("net.pt", "PyTorch", "torch.onnx.export"),
        ("Churn.PKL", "scikit-learn", "model.py"),
        ("m.ubj", "XGBoost", "model.py"),
    ],
)
def test_another_kind_of_file_is_named_with_its_way_in(tmp_path, capsys, file, kind, way_in):
    (folder := tmp_path / "m/1").mkdir(parents=True)
    (folder / file).write_bytes(b"PK\x03\x04 and so on")
    for arguments in ["export", folder / file, tmp_path / "out"], ["show", folder / file], ["run", folder, "x=1"]:
        assert main([*map(str, arguments)]) == 1
        assert kind in (message := capsys.readouterr().err) and way_in in message
