import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from salver.autotune.store import entry_for
from salver.autotune.verdict import Timing
from salver.cli.main import main
from salver.engines.backend import Threads
from salver.engines.settings import EngineSettings
from salver.engines.tensorflow.onednn import decide_onednn
from tests.support.modules import floats, noise, save_functions


def write_sample(path, rows):
    path.write_text("".join(json.dumps({"x": row}) + "\n" for row in np.asarray(rows).tolist()))
    return path


def rig_timing(version, seconds):
    """Whether int8 is the faster depends on the CPU, so the tests say."""
    entry = entry_for(version, EngineSettings(), decide_onednn())
    verdicts = entry.read()
    for verdict in verdicts.values():
        verdict.lowered = [Timing("int8", threads, seconds, seconds) for threads in (Threads.ONE, Threads.ALL)]
    entry.write(verdicts)


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    layers = [tf.Variable(noise(*shape, seed=shape[1]) / 6) for shape in ((16, 64), (64, 48), (48, 5))]

    def logits(x):
        return {"logits": tf.nn.relu(tf.nn.relu(x @ layers[0]) @ layers[1]) @ layers[2]}

    base = tmp_path_factory.mktemp("network")
    save_functions(base / "1", {"serving_default": (logits, floats(None, 16))}, layers=layers)
    return base


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    return write_sample(tmp_path_factory.mktemp("sample") / "rows.jsonl", noise(400, 16))


@pytest.fixture(scope="session")
def quantized(network, sample, tmp_path_factory):
    """A base path whose version 2 is version 1 in int8."""
    base = shutil.copytree(network, tmp_path_factory.mktemp("quantized") / "m")
    assert main(["quantize", str(base), f"--sample={sample}", "--precision=int8", "--max_output_change=0.1"]) == 0
    return base


@pytest.fixture
def lowered(quantized, tmp_path):
    """A copy of that, on a CPU where it wins."""
    rig_timing(quantized / "2", 1e-9)
    return shutil.copytree(quantized, tmp_path / "m")
