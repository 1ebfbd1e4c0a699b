"""The manuals' code, and the programs in examples/clients, do what they say."""

import doctest
import json
import re
import shlex
import subprocess
import sys

import pytest
from PIL import Image

from salver.cli.main import main
from tests.support.paths import DIGITS, LEGACY, ROOT
from tests.support.server import Server


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    Image.new("RGB", (40, 30), "orange").save(tmp_path / "cat.jpg")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", ["client.md", "inspect.md"])
def test_a_manual_s_examples(checkout, server, capsys, page):
    text = (ROOT / "docs" / page).read_text("utf-8").replace("localhost:8500", server.grpc_address)
    blocks = re.findall(r"```(\w+)\n(.*?)```", text.replace("localhost:8501", f"127.0.0.1:{server.rest_port}"), re.S)
    assert len(blocks) >= 4
    names = {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        elif language == "sh":
            assert {main(shlex.split(command)[1:]) for command in code.splitlines()} == {0}
        else:
            command, _, expected = code.partition("\n")
            assert main(shlex.split(command)[2:]) == 0
            assert doctest.OutputChecker().check_output(expected, capsys.readouterr().out, doctest.ELLIPSIS)


def example(name, server, *arguments):
    command = [sys.executable, ROOT / "examples/clients" / name, "--address", server.grpc_address, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_digits():
    with Server(DIGITS, "--model_name=digits") as server:
        assert example("digits.py", server).endswith("That is a 7\n")


def test_regress_with_context(server):
    case = json.loads((LEGACY / "expected/estimator_regressor.json").read_text())["cases"][0]
    [first], [second] = case["outputs"]["outputs"]["values"]
    assert example("regress_with_context.py", server) == f"sample1: {first:.3f}\nsample2: {second:.3f}\n"


def test_classify_images(checkout, server):
    assert re.fullmatch(
        r"(cat\.jpg: (Cat|Dog) \(\d+%\)\n){2}", example("classify_images.py", server, "cat.jpg", "cat.jpg")
    )
