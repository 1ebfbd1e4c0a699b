"""An engine is one class and one line in the table, and is held to TensorFlow's answers as any other."""

import numpy as np
import pytest

from salver.autotune.autotuner import start_race
from salver.autotune.race import race
from salver.engines.settings import EngineSettings
from salver.engines.table import ENGINES
from salver.formats.loaded import open_model
from salver.graph.dense_core import Admission
from tests.support.tiny_models import FLOAT, constant, op, placeholder, signature, write_model

WEIGHTS = np.arange(12, dtype=np.float32).reshape(4, 3)


class Product:
    def __init__(self, weights):
        self.weights = weights

    def accepts(self, arrays):
        return np.isfinite(arrays[0]).all()

    def run(self, arrays, threads, on_stream=False):
        return [arrays[0] @ self.weights]

    def static(self, arrays):
        return None

    def trim(self):
        pass


class NumPyEngine:
    name, title, distribution = "numpy", "NumPy", "numpy"

    def __init__(self, error):
        self.error = error

    def admitted_ops(self):
        return {"MatMul": Admission(constant=(1,))}

    def convert(self, core, constants, samples, versions, stem):
        np.save(stem.with_suffix(".npy"), constants[0] + self.error)

    def load(self, stem, cpus):
        return Product(np.load(stem.with_suffix(".npy")))


def race_in_this_process(folder, settings, entry, requests, *_):
    """A child would not have the made-up engine in its table."""
    race(folder, settings, entry, requests)
    return entry.read()


@pytest.mark.parametrize(
    ("error", "engine", "note"), [(0, "numpy", ""), (1, "tensorflow", "NumPy's answers differ from TensorFlow's")]
)
def test_a_made_up_engine_serves_only_if_it_is_right(tmp_path, monkeypatch, error, engine, note):
    monkeypatch.setitem(ENGINES, "numpy", NumPyEngine(error))
    monkeypatch.setattr("salver.autotune.autotuner.run_race", race_in_this_process)
    monkeypatch.setattr("salver.autotune.timing._TIMING_SECONDS", 0)
    monkeypatch.setenv("SALVER_CACHE_DIR", str(tmp_path / "cache"))
    nodes = [placeholder("x", (-1, 4)), constant("w", WEIGHTS), op("y", "MatMul", "x", "w", T=FLOAT)]
    folder = write_model(tmp_path / "1", nodes, {"serving_default": signature(shape=(-1, 4))})
    model = open_model(folder, EngineSettings(engine="numpy"))
    start_race(model)
    x = np.float32([[1, 2, 3, 4]])
    outputs, choice = model.predict("serving_default", {"x": x}), model.choices["serving_default"]
    assert (choice.engine, choice.engine_of(outputs), choice.note) == (engine, engine, note)
    np.testing.assert_array_equal(outputs["y"], x @ WEIGHTS)
