import filecmp
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from salver.cli.main import main
from salver.engines.openvino.library import openvino, runtime
from salver.engines.openvino.lowering import Lowering
from salver.engines.openvino.runtime import supports_bfloat16
from salver.quantizing.parts import by_signature, halves
from salver.quantizing.search import layers_to_keep
from salver.savedmodel.lowered import LOWERED_FOLDER, MANIFEST
from salver.scoring.sample import Request
from tests.quantizing.conftest import write_sample
from tests.support.modules import floats, noise, save_functions

# Any attempt to reach another machine is printed. NNCF keeps quiet under pytest, so this runs outside it.
WATCHED = """
import sys
sys.addaudithook(lambda event, what: event in ("socket.connect", "socket.getaddrinfo") and print("NETWORK", what))
from salver.cli.main import main
status = main(sys.argv[1:])
print("telemetry:", type(sys.modules["nncf.telemetry.wrapper"].telemetry).__name__)
sys.exit(status)
"""


@pytest.fixture
def base(network, tmp_path):
    return shutil.copytree(network, tmp_path / "m")


def quantize(base, sample, *flags):
    return main(["quantize", str(base), f"--sample={sample}", "--precision=int8", *flags])


def test_it_writes_the_same_model_and_the_evidence_and_contacts_no_one(base, sample, tmp_path, monkeypatch):
    for variable in "CI", "NNCF_CI":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    arguments = ["quantize", base, f"--sample={sample}", "--precision=INT8", "--max_output_change=0.1"]
    printed = subprocess.check_output([sys.executable, "-c", WATCHED, *arguments], text=True)
    assert "NETWORK" not in printed and "telemetry: MagicMock" in printed  # what NNCF has for a stub
    assert "Layers: 3 in int8, and 0 kept in float32.\n  Calibrated on 200 requests. On " in printed
    change, agreement = map(float, re.search(r"changed by (.*)%, and its top class agreed on (.*)%", printed).groups())
    assert 0.1 < change < 10 and agreement > 90
    assert len(re.findall(r"%  row \d+\n", printed)) == 5 and "times TensorFlow's" in printed
    assert sorted(path.name for path in base.iterdir()) == ["1", "2"]
    files = [path.relative_to(base / "1") for path in (base / "1").rglob("*") if path.is_file()]
    assert filecmp.cmpfiles(base / "1", base / "2", files, shallow=False)[0] == files
    assert tf.saved_model.load(str(base / "2")).signatures["serving_default"](x=noise(1, 16))["logits"].shape == (1, 5)


def test_a_sensitive_layer_stays_in_float32(tmp_path, capsys):
    """One input is a thousand times the others, and hardly counts. In 8 bits the others would all be 0."""
    scale = np.float32([1000] + [1] * 15)
    first, others = noise(16, 32) / scale[:, None], [noise(32, 32, seed=seed) / 5 for seed in (1, 2, 3)]

    def network(x):
        y = x @ first
        for weights in others:
            y = tf.nn.relu(y) @ weights
        return y

    save_functions(tmp_path / "m/1", {"serving_default": (network, floats(None, 16))})
    sample = write_sample(tmp_path / "rows.jsonl", noise(200, 16) * scale)
    assert quantize(tmp_path / "m", sample, "--max_output_change=0.08") == 0
    assert "Layers: 3 in int8, and 1 kept in float32" in capsys.readouterr().out
    promise = json.loads((tmp_path / "m/2" / LOWERED_FOLDER / MANIFEST).read_text())["signatures"]["serving_default"]
    assert 0 < promise["promise"]["changes"]["output_0"] <= 0.08


@pytest.mark.parametrize(
    ("rows", "flags", "phrase"),
    [
        (noise(200, 16), ["--max_output_change=0.0001"], r"changes by .* The limit is 0.01%, so nothing was written"),
        (noise(99, 16), [], "too small: signature serving_default has 99 rows"),
        (noise(5, 16).repeat(100, 0), [], "has 5 rows in 5 different requests"),
        (noise(200, 15), [], r"row 1: Input 'x' is float32\[-1,16\]"),
    ],
)
def test_otherwise_it_writes_nothing_and_says_why(base, tmp_path, capsys, rows, flags, phrase):
    assert quantize(base, write_sample(tmp_path / "rows.jsonl", rows), *flags) == 1
    assert re.search(phrase, capsys.readouterr().err)
    assert [path.name for path in base.iterdir()] == ["1"]


def test_a_model_with_no_network_is_refused(tmp_path, sample, capsys):
    save_functions(tmp_path / "m/1", {"serving_default": (lambda x: 2 * x, floats(None, 16))})
    assert quantize(tmp_path / "m", sample) == 1
    assert "cannot be lowered: it has no dense network" in capsys.readouterr().err


def test_bfloat16_is_measured_or_refused(base, sample, capsys):
    status, printed = quantize(base, sample, "--precision=bf16"), "".join(capsys.readouterr())
    if supports_bfloat16():
        assert status == 0 and "in bf16, and" in printed
    else:
        assert status == 1 and "This CPU has no bfloat16" in printed and not (base / "2").exists()


def test_openvino_reads_the_mark_that_keeps_a_layer_out_of_bfloat16(tmp_path):
    ops = openvino().opset13
    x = y = ops.parameter([1, 4], np.float32)
    for number in range(3):
        y = ops.matmul(y, noise(4, 4, seed=number), False, False, name=f"layer{number}")
    openvino().save_model(openvino().Model([y], [x]), tmp_path / "source.xml", compress_to_fp16=False)
    Lowering(tmp_path / "source.xml", "bf16", [[noise(1, 4)]], print).write({1}, tmp_path / "lowered.xml")
    layers = [
        node
        for node in runtime().read_model(tmp_path / "lowered.xml").get_ordered_ops()
        if node.get_type_name() == "MatMul"
    ]
    assert [any("precis" in key.lower() for key in node.get_rt_info()) for node in layers] == [False, True, False]


def test_a_sorted_sample_is_shuffled_and_its_parts_share_nothing():
    requests = [Request("s", {"x": np.float32([[number % 3000]])}, str(number)) for number in range(4000)]
    calibrating, held_out = ([int(each.place) for each in part] for part in halves("s", by_signature(requests)["s"]))
    assert (len(calibrating), len(held_out), len({*calibrating, *held_out})) == (300, 700, 1000)
    assert 1300 < np.mean(calibrating) < 1700 and 1300 < np.mean(held_out) < 1700 and max(held_out) < 3000


@given(st.integers(1, 200), st.data())
def test_the_layer_that_helps_most_is_kept_first_and_never_over_half_are(layers, data):
    culprit = data.draw(st.integers(0, layers - 1))
    choices = list(layers_to_keep(layers, lambda group: culprit not in group))
    assert choices[0] == set() and all(len(kept) <= layers / 2 for kept in choices)
    assert all(culprit in kept for kept in choices[1:]) and (len(choices) > 1 or layers == 1)
