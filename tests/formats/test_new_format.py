"""A format is one class and one line in the table."""

import numpy as np
import pytest

import salver
from salver.autotune.candidates import reason_not_to_race
from salver.engines.settings import EngineSettings
from salver.formats.format import Format, Incomplete, Opened
from salver.formats.table import FORMATS, require_whole
from salver.graph.traits import GraphTraits
from salver.wire.dtypes import FLOAT32
from salver.wire.proto.messages import SignatureDef
from tests.support.tiny_models import signature


class Scaler:
    """Its own backend, and its own call."""

    def __init__(self, factor):
        self.factor, self.dtypes = factor, [FLOAT32]

    def bind(self, feeds, fetches, *, forgets=False):
        return self

    def run(self, arrays, threads, timeout=None):
        return [arrays[0] * self.factor]

    def close(self):
        pass


class FactorFormat(Format):
    name, runtime, library, package = "factor", "numpy", "NumPy", "numpy"
    graphs = ("factor.txt",)

    def require_whole(self, folder, settings):
        if not (folder / "factor.txt").read_text():
            raise Incomplete("The factor has not arrived.")

    def load(self, folder, settings):
        backend = Scaler(float((folder / "factor.txt").read_text()))
        return Opened(backend, {"scale": SignatureDef(**signature())}, {"scale": GraphTraits()})


def test_a_made_up_format_is_found_awaited_and_run(tmp_path, monkeypatch):
    monkeypatch.setattr("salver.formats.table.FORMATS", [*FORMATS, FactorFormat()])
    (folder := tmp_path / "1").mkdir()
    (folder / "factor.txt").touch()
    with pytest.raises(Incomplete, match="factor has not arrived"):
        require_whole(folder, EngineSettings())
    (folder / "factor.txt").write_text("3")
    require_whole(folder, EngineSettings())
    with salver.load(tmp_path, engine="auto") as model:
        np.testing.assert_array_equal(model.predict([1, 2])["y"], [3, 6])
        assert model._loaded.choices["scale"].engine == "numpy"
        assert reason_not_to_race(model._loaded, "scale") == "the factor format has one engine"
