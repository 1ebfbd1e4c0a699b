"""The tutorial, and the opening examples that no other test runs, do what the manual says."""

import doctest
import json
import os
import re
import shlex
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest

import salver
from salver.cli.main import main
from tests.support.manual import blocks, curl, run_page, serve, shell
from tests.support.paths import ROOT
from tests.support.server import eventually


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    """A working folder with the repository's examples. A command's changes to the environment end with it."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))


def test_the_tutorial(capsys):
    answers = []
    with ExitStack() as stack:
        for language, code in blocks("tutorial.md"):
            command, _, expected = code.removeprefix("$ ").partition("\n")
            if language == "python":
                exec(code, {})
            elif language == "sh":
                server = stack.enter_context(serve(command))
            elif command.startswith("curl"):
                eventually(lambda: curl(command, server).strip() == expected.strip())  # noqa: B023
                answers.append(expected)
            elif command.startswith("salver"):
                main(shlex.split(command)[1:])
                printed = capsys.readouterr().out
                assert doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS), printed
            else:
                assert shell(command) == expected
    before, released, rolled_back = answers
    assert before == rolled_back != released


def test_the_two_versions_of_the_index_serve_under_their_labels():
    shell(blocks("index.md")[-1][1])
    (_, config), (_, command), *_ = blocks("models.md")
    Path("models.config").write_text(config)
    with serve(command) as server:
        for label in ("stable", "canary"):
            assert server.predict(f"digits/labels/{label}", inputs=[[0] * 784]).is_success


def test_the_example_of_a_limit():
    (_, command), (_, call) = blocks("limits.md")
    with serve(command) as server:
        reply = curl(f"{call.strip()} --write-out '%{{http_code}}'", server)
    assert "--max_request_bytes" in reply and reply.endswith("413")


def test_the_example_of_the_python_api():
    [(_, program)] = blocks("python.md")
    assert "assert" in program
    exec(program, {})


@pytest.mark.slow
def test_the_example_of_a_python_step():
    assert blocks("python-steps.md")[0][1] in Path("examples/churn/model.py").read_text()
    [churn] = json.loads(run_page("python-steps.md")[-1])["predictions"]
    assert churn > 0.8


def test_the_example_of_onnx():
    [row] = json.loads(run_page("onnx.md")[-1])["predictions"]
    assert row["species"] == row["output_probability_keys"][0] == "setosa" and row["output_probability"][0] > 0.9


@pytest.mark.slow
def test_the_example_of_quantize_and_bench():
    shell(blocks("index.md")[-1][1])
    exec(blocks("precision.md")[0][1], {})
    quantized, _, measured = run_page("precision.md")
    assert "Wrote models/digits/3" in quantized and "p99 ms" in measured


def test_every_extra_and_public_name_is_in_the_manual():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    assert set(re.findall(r"^\| `(\w+)` ", (ROOT / "docs/installing.md").read_text("utf-8"), re.M)) == set(extras)
    documented = re.findall(r"^::: salver\.(\w+)$", (ROOT / "docs/python.md").read_text("utf-8"), re.M)
    assert set(documented) == set(salver.__all__)


def test_the_site_loads_nothing_from_another_host():
    shell(
        shlex.join([sys.executable, "-m", "mkdocs", "build", "-qf", f"{ROOT}/mkdocs.yml", "-d", f"{Path.cwd()}/site"])
    )
    pages = [*Path("site").rglob("*.html"), *Path("site").rglob("*.css")]
    assert Path("site/changelog.html") in pages
    remote = re.compile(r"""(?:\bsrc=|<link\b[^>]*\bhref=|url\(|@import )["']?(?:https?:)?//[^\s"')]+""")
    assert [found for page in pages for found in remote.findall(page.read_text("utf-8"))] == []
