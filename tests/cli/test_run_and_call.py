import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from salver.cli.main import main
from tests.support.paths import LEGACY


@pytest.fixture(params=["run", "grpc_address", "url"])
def infer(request, all_models, capsys):
    """Runs the command on a model, and gives its exit status, then its outputs or its complaint."""
    address = None if request.param == "run" else getattr(request.getfixturevalue("server"), request.param)

    def command(model, *arguments):
        status = main([*(["call", address, model] if address else ["run", str(all_models / model)]), *arguments])
        printed = capsys.readouterr()
        return status, printed.err if status else json.loads(printed.out)

    return command


@pytest.mark.parametrize(
    ("signature", "arguments", "expected"),
    [
        ("divide", ["a=[1, 2]", "b=[10, 0]"], {"quotient": [0.1, float("inf")]}),
        ("divide", ["a=1", "a=2", "b=4"], {"quotient": [0.25, 0.5]}),
        ("echo_int64", ["9007199254740993"], {"y": 2**53 + 1}),
        ("echo_int8", ["-3"], {"y": -3}),
        ("echo_string", ["x=007"], {"y": "007"}),
        ("echo_string", ["x=a=b 猫"], {"y": "a=b 猫"}),
        ("echo_string", ['["@a=b", {"b64": "/w=="}]'], {"y": ["@a=b", {"b64": "/w=="}]}),
        ("scalars", ["x=2", "--outputs", "next, positive", "n=1", "word="], {"next": 2, "positive": True}),
    ],
)
def test_values_in_and_json_out(infer, signature, arguments, expected):
    assert infer("assorted", *arguments, "--signature", signature) == (0, expected)


def test_files(infer, tmp_path):
    np.save(tmp_path / "a b.npy", np.arange(2))
    (tmp_path / "数.json").write_bytes("[\r\n2, 4]\r\n".encode("utf-8-sig"))
    files = f"a=@{tmp_path}/a b.npy", f"b=@{tmp_path}/数.json"
    assert infer("assorted", *files, "--signature=divide") == (0, {"quotient": [0, 0.25]})


def test_examples(infer):
    assert infer("example_heads", '[{"x": 1, "n": 2}, {"x": 0.5}]', "--signature=value") == (0, {"outputs": [4, 1]})


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["a=[1,", "b=1"], "The value of 'a' is not valid JSON"),
        (["a=cat.jpg", "b=1"], "@ before a file's name"),
        (["a=@absent.npy", "b=1"], "Cannot read absent.npy"),
        (["c=1"], "no input 'c'. Its inputs: a"),
        (["1"], "as name=VALUE. The inputs: a, b"),
        (["a=1"], "Missing"),
    ],
)
def test_mistakes_get_one_line(infer, arguments, phrase):
    status, complaint = infer("assorted", *arguments, "--signature=divide")
    assert (status, complaint.count("\n")) == (1, 1)
    assert phrase in complaint


def test_run_prints_labels_and_scores_without_the_unused_key_or_any_noise(tmp_path):
    Image.new("RGB", (40, 30), "orange").save(tmp_path / "cat.jpg")
    arguments = ["run", LEGACY / "models/automl_like", "image_bytes=@cat.jpg", "--outputs", "labels,scores"]
    done = subprocess.run([sys.executable, "-m", "salver", *arguments], capture_output=True, text=True, cwd=tmp_path)
    outputs = json.loads(done.stdout)
    assert (list(outputs), outputs["labels"], done.stderr) == (["labels", "scores"], [["Cat", "Dog"]], "")
    assert sum(outputs["scores"][0]) == pytest.approx(1)


def test_call_without_a_model_s_name(capsys):
    assert main(["call", "localhost:8500", "x=1"]) == 1
    assert "name comes before the values" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["show LONG", "run LONG", "diff LONG LONG", "score LONG INPUT LONG.csv"])
def test_a_path_that_the_system_refuses_gets_one_line(command, capsys, tmp_path):
    (tmp_path / "a.csv").write_text("x\n1")
    words = command.replace("LONG", "n" * 300).split()
    assert main([str(tmp_path / "a.csv") if word == "INPUT" else word for word in words]) != 0
    [line] = capsys.readouterr().err.splitlines()
    assert "name too long" in line


def test_a_token_file_that_powershell_wrote_is_named(server, capsys, tmp_path):
    (tmp_path / "token").write_text("secret\r\n", "utf-16")
    assert main(["call", server.url, "assorted", f"--auth_token_file={tmp_path}/token"]) == 1
    assert "token is not UTF-8 text" in capsys.readouterr().err
