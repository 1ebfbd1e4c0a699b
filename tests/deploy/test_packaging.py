"""Salver as its users get it: installed from a wheel or from git, far from the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.support.paths import DIGITS, ROOT
from tests.support.server import Server

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("python", ["3.11", "3.13"])]
UV = (sys.executable, "-m", "uv")
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]


def run(*command, cwd):
    environment = os.environ | {"UV_PYTHON_DOWNLOADS": "never", "PYTHONPATH": ""}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that a file missing from either one shows."""
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--out-dir", folder, ROOT, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture
def venv(python, tmp_path):
    run(*UV, "venv", "--python", python, "venv", cwd=tmp_path)
    yield tmp_path / "venv"
    shutil.rmtree(tmp_path / "venv")  # gigabytes


def install(venv, requirement, *flags):
    run(*UV, "pip", "install", "--python", venv, *flags, requirement, cwd=venv)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_serves_a_model(venv, origin, request, tmp_path):
    url = request.getfixturevalue("wheel").as_uri() if origin == "wheel" else f"git+{ROOT.as_uri()}"
    model = shutil.copytree(DIGITS, tmp_path / "digits")
    install(venv, f"salver @ {url}")
    assert "tensorflow" not in run(*UV, "pip", "list", "--python", venv, cwd=venv)
    assert "serving_default" in run(venv / "bin/salver", "show", model, cwd=tmp_path)

    install(venv, f"salver[server] @ {url}")
    assert str(venv) in run(venv / "bin/python", "-c", "import salver; print(salver.__file__)", cwd=tmp_path)
    image = f"image={[0.5] * 784}"
    expected = run(venv / "bin/salver", "run", model, image, cwd=tmp_path)
    assert '"logits"' in expected
    flags = ("--host=127.0.0.1", "--engine=tensorflow", "--model_name=digits", f"--model_base_path={model}")
    with Server(*flags, command=[venv / "bin/tensorflow_model_server"], cwd=tmp_path, env={"PYTHONPATH": ""}) as server:
        for address in (server.grpc_address, server.url):
            assert run(venv / "bin/salver", "call", address, "digits", image, cwd=tmp_path) == expected


def test_the_extras_resolve_together(venv, wheel):
    (venv / "all.in").write_text(f"salver[{','.join(EXTRAS)}] @ {wheel.as_uri()}")
    pins = run(*UV, "pip", "compile", "--python", venv / "bin/python", "--no-annotate", "all.in", cwd=venv)
    names = {line.partition("==")[0] for line in pins.splitlines()}
    assert {"tensorflow", "tf-keras", "obstore", "pyarrow", "ray"} <= names
