import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

import salver
from salver.errors import DataLoss, InvalidArgument, NotFound
from salver.formats.onnx.network import providers
from tests.support.modules import noise
from tests.support.onnx_models import write_onnx, write_onnx_scaler
from tests.support.server import Server

ENDLESS = """spin (float[1] x) => (float[1] y) {
    y = Loop<body = body (int64 i, bool go, float[1] a) => (bool on, float[1] b) { on = Identity(go) b = Neg(a) }>
        (turns, yes, x) }"""


def published(model, tmp_path, **options):
    (tmp_path / "file.onnx").write_bytes(model.SerializeToString())
    return salver.load(salver.export(tmp_path / "file.onnx", tmp_path / "m", **options))


@pytest.mark.parametrize("classes", [["cat", "dog", "émeu"], [3, 5, 8]])
def test_a_classifier_of_scikit_learn_gives_its_probabilities_and_their_keys(tmp_path, classes):
    x = noise(30, 4)
    original = LogisticRegression().fit(x, classes * 10)
    outputs = published(to_onnx(original, x[:1]), tmp_path).predict(x)
    np.testing.assert_allclose(outputs["output_probability"], original.predict_proba(x), atol=1e-6)
    wire = {each: each.encode() if isinstance(each, str) else each for each in classes}
    assert outputs["output_probability_keys"].tolist() == [[*wire.values()]] * 30
    assert outputs["output_label"].tolist() == [wire[each] for each in original.predict(x)]


def test_a_map_is_sent_as_values_and_keys(tmp_path):
    original = DictVectorizer().fit([{"a": 1.0, "b": 2.0, "c": 3.0}])
    types = [("row", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    model = published(to_onnx(original, initial_types=types), tmp_path)
    assert model.predict({"row": [7, 5], "row_keys": ["c", "a"]})["variable"].tolist() == [[5, 0, 7]]
    with pytest.raises(InvalidArgument, match="one key in 'row_keys' for each value"):
        model.predict({"row": [7, 5], "row_keys": ["c"]})


def test_a_sequence_keeps_the_batch_as_its_first_axis(tmp_path):
    graph = "g (float[N,2] x) => (seq(float[N,2]) y) { n = Neg(x) y = SequenceConstruct(x, n, x) }"
    write_onnx(tmp_path / "1/model.onnx", graph)
    assert salver.load(tmp_path).predict([[1, 2]])["y"].tolist() == [[[1, 2], [-1, -2], [1, 2]]]


def test_export_takes_the_weights_along_and_renames(tmp_path):
    source = write_onnx_scaler(tmp_path / "source", 4, external=True)
    options = {"inputs": "price", "outputs": "total=y", "signature": "sum", "sample": np.float32([1])}
    folder = salver.export(source / "model.onnx", tmp_path / "m", **options)
    (source / "weights.bin").unlink()
    assert salver.load(folder).predict({"price": [2]}, signature="sum") == {"total": 8}
    with pytest.raises(NotFound, match=r"weights\.bin, which is missing"):
        salver.export(source / "model.onnx", tmp_path / "m")
    with pytest.raises(InvalidArgument, match="--image_bytes cannot be used with an ONNX file"):
        salver.export(folder / "model.onnx", tmp_path / "m", image_bytes=True)
    assert [path.name for path in (tmp_path / "m").iterdir()] == ["1"]


def test_weights_outside_the_version_are_not_read(tmp_path):
    path = write_onnx_scaler(tmp_path / "1", 4, external=True) / "model.onnx"
    path.write_bytes(path.read_bytes().replace(b"weights.bin", b"../ghts.bin"))
    with pytest.raises(InvalidArgument, match="outside its folder"):
        salver.load(tmp_path)


def test_a_file_that_is_something_else_is_named(tmp_path):
    (tmp_path / "model.onnx").write_text("<html>Sign in</html>")
    with pytest.raises(DataLoss, match="is not an ONNX model"):
        salver.export(tmp_path / "model.onnx", tmp_path / "m")


def test_a_server_of_onnx_alone_has_no_tensorflow_and_stops_a_loop(tmp_path):
    write_onnx_scaler(tmp_path / "scale/1", 2)
    write_onnx(tmp_path / "spin/1/model.onnx", ENDLESS, turns=np.array(2**62), yes=np.array(True))
    with Server(tmp_path, "--rest_api_timeout_in_ms=300", "--enable_model_warmup=false") as server:
        assert server.predict("spin", inputs=[1]).status_code == 504
        assert server.predict("scale", inputs=[1]).json() == {"outputs": [2]}
        assert "x" in server.predict("scale", inputs=[[1]]).json()["error"]
        process = psutil.Process(server.process.pid)
        mapped = [Path(each.path).name for one in (process, *process.children(True)) for each in one.memory_maps()]
    assert any("onnxruntime" in name for name in mapped)
    assert not any("tensorflow" in name or "openvino" in name for name in mapped)


def test_the_runtime_keeps_no_telemetry(tmp_path):
    """With it on, the library writes an identifier and a queue of events under the home folder."""
    write_onnx_scaler(tmp_path / "m/1", 2)
    (home := tmp_path / "home").mkdir()
    program = "import os, salver; salver.load('m').predict([1]); print(os.environ['ORT_DISABLE_TELEMETRY'])"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env={"HOME": str(home)})
    assert printed == b"1\n" and [*home.iterdir()] == []


def test_the_gpu_is_chosen_if_visible_and_no_remote_provider_ever(monkeypatch):
    available = ["AzureExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert providers(available) == available[1:]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert providers(available) == available[2:]
