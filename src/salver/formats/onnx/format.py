from pathlib import Path
from typing import TYPE_CHECKING

from salver.formats.format import Opened, OpenFormat

if TYPE_CHECKING:
    from salver.engines.settings import EngineSettings

MODEL_FILE, NAMES_FILE = "model.onnx", "signature.json"


class OnnxFormat(OpenFormat):
    name, runtime, library, package = "ONNX", "onnxruntime", "ONNX Runtime", "onnxruntime"
    extra = "onnx"
    graphs, tried = (MODEL_FILE,), (NAMES_FILE,)

    def require_whole(self, folder: Path, settings: "EngineSettings") -> None:
        from salver.formats.onnx.outline import whole_outline

        whole_outline(folder / MODEL_FILE)

    def load(self, folder: Path, settings: "EngineSettings") -> Opened:
        from salver.formats.onnx.model import open_onnx

        return open_onnx(folder, settings)
