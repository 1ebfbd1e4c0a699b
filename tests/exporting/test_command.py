"""`salver export` as it is typed, and the examples in its manual."""

import inspect
import json
import os
import re
import shlex
import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import salver
from salver.cli.main import main
from tests.exporting.support import H5, function, interface
from tests.support.paths import DIGITS, ROOT
from tests.support.server import eventually

MANUAL = (ROOT / "docs/export.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A working folder that looks like the repository's root. The command's changes to the environment end with it."""
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    return tmp_path


@pytest.mark.slow
def test_the_manuals_first_command_prints_what_it_says_and_none_of_tensorflows_noise(checkout):
    env = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    command = [sys.executable, "-m", *shlex.split(blocks("sh")[0])]
    done = subprocess.run(command, capture_output=True, text=True, env=env | {"KERAS_BACKEND": "jax"})
    # The last digits depend on the CPU.
    assert re.sub(r"is [\d.]+e-0[6-9]\.", "is 0.", done.stdout) == blocks("text")[0]
    assert done.stderr.splitlines() == [
        "Starting TensorFlow...",
        "Reading lstm.h5 with Keras 2...",
        "Writing the SavedModel...",
        "Comparing it with the original...",
    ]


@pytest.mark.parametrize("block", blocks("sh")[1:], ids=lambda block: block.split()[3])
def test_the_manuals_other_commands(block, checkout):
    _, *arguments = shlex.split(block.replace("\\\n", ""))
    assert main(arguments) == 0
    assert (checkout / arguments[2] / "1/saved_model.pb").is_file()


@pytest.mark.parametrize("block", blocks("python"), ids=lambda block: re.search(r"models/\w+", block)[0])
def test_the_manuals_python(block, checkout):
    assert "assert" in block
    exec(block, {})


def test_every_flag_is_a_keyword_and_is_in_the_manual(capsys):
    with pytest.raises(SystemExit):
        main(["export", "--help"])
    flags = set(re.findall(r"^  --(\w+)", capsys.readouterr().out, re.MULTILINE))
    assert flags - {"verbose"} == set(inspect.signature(salver.export).parameters) - {"source", "base_path"}
    assert [flag for flag in flags if f"--{flag}" not in MANUAL] == []


def test_flags_with_values_reach_the_export(checkout, capsys):
    (checkout / "labels.txt").write_bytes("\ufeffbilling\r\nsales\r\nsupport\r\n".encode())
    flags = "--version 7 --labels labels.txt --top_k 2 --head department --tolerance 1e-3"
    assert main(["export", str(H5 / "multi_io.h5"), "my models", *flags.split()]) == 0
    assert interface(checkout / "my models/7")[1]["labels"] == "string[-1,2]"
    assert capsys.readouterr().out.endswith("salver serve 'my models'\n")


def test_a_refusal_is_one_line(checkout, capfd):
    weights = str(H5 / "weights_only.h5")
    assert main(["export", weights, "out"]) == 1
    out, err = capfd.readouterr()
    assert out == ""
    assert re.fullmatch(rf"salver export: {re.escape(weights)} holds only weights\. Pass --architecture .*\n", err)


@pytest.mark.parametrize(("flag", "hint"), [("--image_size=big", "HEIGHT,WIDTH"), ("--feed=keep_prob", "TENSOR=JSON")])
def test_a_malformed_value_gets_an_example(flag, hint, capsys):
    with pytest.raises(SystemExit):
        main(["export", "model.h5", "out", flag])
    assert hint in capsys.readouterr().err


def test_the_digits_example_reads_its_held_out_seven():
    request = json.loads((DIGITS.parent / "request.json").read_bytes())
    assert np.argmax(salver.load(DIGITS).predict({"image": request["instances"]})["logits"]) == 7


def test_show_writes_calls_that_work_for_an_export_whose_decoder_is_in_a_loop(checkout, capsys):
    means = function(lambda pixels: {"mean": tf.reduce_mean(pixels, [1, 2])}, pixels=[None, 2, 2, 3])
    salver.export(means, "my models", image_bytes=True, classify=True)
    for signature in "serving_default", "classification":
        assert main(["show", "my models", "--json", f"--signature={signature}"]) == 0
        exec(json.loads(capsys.readouterr().out)["commands"]["python"], {})
        assert "128." in capsys.readouterr().out  # the sample's one grey pixel


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_draft(tmp_path, number):
    with subprocess.Popen([sys.executable, "-m", "salver", "export", H5 / "lstm.h5", tmp_path / "m"]) as process:
        eventually(lambda: any(tmp_path.glob("m/.salver-export-*/version")))
        process.send_signal(number)
    assert process.returncode == 128 + number and not any(tmp_path.iterdir())
