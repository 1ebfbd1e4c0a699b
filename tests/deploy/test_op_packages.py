"""The extras for the ops that TF Serving has built in, installed as a user would."""

import sys

import pytest

from tests.deploy.test_packaging import UV, run
from tests.support.paths import ROOT
from tests.support.server import Server

pytestmark = pytest.mark.slow
TRAINING = """
import numpy as np, tensorflow as tf, tensorflow_text, ydf

x = np.random.default_rng(0).random(200, np.float32)
learner = ydf.RandomForestLearner(label="y", task=ydf.Task.REGRESSION, num_trees=5)
forest = learner.train({"x": x, "y": x * x}, verbose=0)
forest.to_tensorflow_saved_model("models/forest/1", mode="tf")

module = tf.Module()
split = tensorflow_text.WhitespaceTokenizer().tokenize
spec = tf.TensorSpec([None], tf.string, "text")
module.split = tf.function(lambda text: {"words": split(text)}, input_signature=[spec])
tf.saved_model.save(module, "models/words/1", module.split)
print(forest.predict({"x": np.float32([0.5])})[0])
"""


def test_a_forest_and_a_tokenizer_are_served_with_no_flag(tmp_path):
    run(*UV, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(*UV, "pip", "install", "--python", "venv", f"salver[forests,tftext] @ {ROOT.as_uri()}", cwd=tmp_path)
    expected = float(run("venv/bin/python", "-c", TRAINING, cwd=tmp_path).split()[-1])
    with Server(
        "models", command=[tmp_path / "venv/bin/salver", "serve"], cwd=tmp_path, env={"PYTHONPATH": ""}
    ) as server:
        assert server.predict("forest", instances=[{"x": 0.5}]).json() == {"predictions": [pytest.approx(expected)]}
        assert server.predict("words", instances=["a b", "c"]).json() == {"predictions": [["a", "b"], ["c"]]}
