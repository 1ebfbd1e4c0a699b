import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from salver.engines.tensorflow.op_libraries import load_ops
from salver.errors import InvalidArgument
from tests.support.server import PATIENCE, Server
from tests.support.tiny_models import op, placeholder, write_model


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """It lies in a package that cannot be imported, beside a library that is no op's."""
    if shutil.which("g++") is None or sys.platform != "linux":
        pytest.skip("needs g++, on Linux")
    package, tensorflow = tmp_path_factory.mktemp("site") / "seven_ops", Path(find_spec("tensorflow").origin).parent
    (package / "native").mkdir(parents=True)
    (package / "__init__.py").write_text("raise RuntimeError('imported')")
    (package / "extension.so").write_bytes(b"PyInit_extension")
    source, target = Path(__file__).with_name("add_seven.cc"), package / "native/_add_seven.so"
    compiler = ["g++", "-std=c++17", "-shared", "-fPIC", f"-I{tensorflow}/include"]
    # Linking to the real library takes half a minute. An empty one of the same name leaves the same reference.
    namesake = package.with_name("namesake.so")
    subprocess.run([*compiler, "-Wl,-soname,libtensorflow_cc.so.2", "-xc++", os.devnull, "-o", namesake], check=True)
    subprocess.run([*compiler, source, "-Wl,--no-as-needed", namesake, "-o", target], check=True)
    return target


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "m", [placeholder("x"), op("y", "AddSeven", "x")])


@pytest.mark.parametrize("named", ["file", "package"])
def test_a_model_with_a_custom_op_is_served(library, model, named):
    source = library.name if named == "file" else "seven-ops"
    options = {"cwd": library.parent, "env": {"PYTHONPATH": str(library.parents[2])}}
    with Server(model, f"--load_ops={source}", **options) as server:
        assert server.predict("m", instances=[1.0]).json() == {"predictions": [8.0]}
        assert "WARNING" not in server.log


def test_without_its_library_the_server_names_the_op_and_exits(model):
    with Server(model, wait=False) as server:
        assert server.process.wait(PATIENCE) != 0
        assert "Op type not registered: AddSeven" in server.log and "Traceback" not in server.log


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        ("ops/absent.so", "neither a file nor an installed package"),
        ("absent_package", "neither a file nor an installed package"),
        ("json", "holds no library of TensorFlow ops"),
        (__file__, "must be built for this platform and for TensorFlow"),
    ],
    ids=["no file", "no package", "no ops", "no library"],
)
def test_what_cannot_be_loaded_is_explained(source, phrase):
    with pytest.raises(InvalidArgument, match=phrase):
        load_ops(source)
