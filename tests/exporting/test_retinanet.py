"""The RetinaNet example from snapshot to drawn boxes, with the real keras-retinanet.

That package installs a top-level `tests` that would hide ours, so it lives in a folder of its own:

    pip install --no-deps --target build/retinanet -r examples/retinanet/requirements.txt
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import salver
from tests.support.paths import ROOT
from tests.support.server import Server

EXAMPLE, PACKAGES = ROOT / "examples/retinanet", ROOT / "build/retinanet"


def python(*arguments, cwd, env=None):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_training_snapshot_becomes_a_served_detector(tmp_path):
    assert (PACKAGES / "keras_retinanet").is_dir(), __doc__
    with_packages = {"PYTHONPATH": str(PACKAGES)}
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    python(Path(__file__).with_name("retinanet_snapshot.py"), cwd=tmp_path, env=with_packages)
    expected = np.load(tmp_path / "expected.npz")
    scores = expected["scores"][0]
    # Lower scores lie so close together that rounding may reorder them.
    found = np.count_nonzero(scores > 0.6)
    assert found >= 3

    readme = (EXAMPLE / "README.md").read_text("utf-8").replace("\\\n", "")
    python("-m", *shlex.split(re.search("^salver export .*", readme, re.MULTILINE)[0]), cwd=tmp_path, env=with_packages)

    with Server(tmp_path / "models/retinanet") as server:
        model = salver.Client(server.grpc_address).model("retinanet")
        answer = model.predict({"images": expected["pixels"]}, signature="predict")
        flags = f"--address {server.grpc_address} --min_side 128 --threshold 0.6".split()
        printed = python(EXAMPLE / "detect.py", "photo.png", "boxes.png", *flags, cwd=tmp_path)

    np.testing.assert_allclose(answer["output1"][0, :found], expected["boxes"][0, :found], atol=0.01)
    np.testing.assert_allclose(answer["output2"][0, :found], scores[:found], atol=1e-4)
    np.testing.assert_array_equal(answer["output3"][0, :found], expected["labels"][0, :found], strict=True)
    rows = np.loadtxt(printed.splitlines())
    np.testing.assert_allclose(rows[:, 1], scores[:found], atol=1e-3)
    np.testing.assert_allclose(rows[:, 2:], expected["boxes"][0, :found], atol=0.51)
    before, after = (np.asarray(Image.open(tmp_path / name)) for name in ("photo.png", "boxes.png"))
    for left, top, _, bottom in rows[:, 2:].astype(int):
        edge = (top + bottom) // 2, left + 1
        assert (before[edge] != after[edge]).any()
