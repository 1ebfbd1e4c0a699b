from pathlib import Path
from typing import TYPE_CHECKING

from salver.formats.format import Format, Opened

if TYPE_CHECKING:
    from salver.engines.settings import EngineSettings


class TfliteFormat(Format):
    name, runtime, library, package = "TFLite", "tflite", "LiteRT", "ai_edge_litert"
    graphs = ("model.tflite",)
    hint = "To serve model.tflite, pass --prefer_tflite_model."

    def serves(self, folder: Path, settings: "EngineSettings") -> bool:
        return settings.prefer_tflite and self.recognizes(folder)

    def load(self, folder: Path, settings: "EngineSettings") -> Opened:
        from salver.formats.tflite.interpreter import TfliteModel
        from salver.system.cpu import usable_cpus

        model = TfliteModel(folder / "model.tflite", settings.tflite_interpreters or usable_cpus())
        return Opened(model, model.signature_defs, dict.fromkeys(model.signature_defs, model.traits))
