"""What a server says of its device. The driver's files are made up."""

import sys

import pytest

from salver.engines.tensorflow.devices import offers_gpu
from tests.reliability.faults_support import checked_traffic, write_good_model
from tests.support.server import Server

WITH_DEVICE_FILES = (
    "import pathlib, runpy, salver.engines.tensorflow.devices as devices; devices.DEVICE_FILES = pathlib.Path('.');"
    "runpy.run_module('salver', run_name='__main__')"
)


@pytest.mark.parametrize(
    ("files", "visible", "offered"),
    [
        ("nvidiactl nvidia-uvm", None, False),
        ("nvidia3", None, True),
        ("nvidia3", "0", True),
        ("nvidia3", "1", False),
        ("nvidia0 nvidia1", " 1, -1", True),
        ("nvidia0", "GPU-8932f937", True),
        ("", "GPU-8932f937", False),
        *(("nvidia0", hidden, False) for hidden in ("", "-1", "-1,0", "NoDevFiles")),
    ],
)
def test_a_gpu_counts_unless_it_is_hidden(tmp_path, files, visible, offered):
    for name in files.split():
        (tmp_path / name).touch()
    assert offers_gpu(tmp_path, visible) is offered


def test_the_device_is_logged_once(server):
    assert server.log.count("TensorFlow runs models on the ") == 1


def test_a_gpu_that_cannot_be_used_is_a_warning(tmp_path):
    (tmp_path / "nvidia0").touch()
    model, command = write_good_model(tmp_path / "models"), (sys.executable, "-c", WITH_DEVICE_FILES, "serve")
    env = {"CUDA_VISIBLE_DEVICES": "GPU-00000000"}  # no real one has this name
    with Server(model, command=command, env=env, cwd=tmp_path) as server, checked_traffic(server):
        assert "WARNING TensorFlow runs models on the CPU, though this machine has an NVIDIA GPU" in server.log
