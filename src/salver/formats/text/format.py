from pathlib import Path
from typing import TYPE_CHECKING

from salver.formats.format import Opened, OpenFormat

if TYPE_CHECKING:
    from salver.engines.settings import EngineSettings
    from salver.savedmodel.signatures import Signature

CONFIG_FILE, TOKENIZER_FILE, NETWORK_FILE = "text_model.json", "tokenizer.json", "network.onnx"


class TextFormat(OpenFormat):
    name, runtime, library, package = "text", "onnxruntime", "ONNX Runtime", "onnxruntime"
    extra = "onnx"
    graphs = (CONFIG_FILE,)
    tried = (NETWORK_FILE, TOKENIZER_FILE)

    def require_whole(self, folder: Path, settings: "EngineSettings") -> None:
        from salver.formats.text.config import require_whole

        require_whole(folder)

    def signatures(self, folder: Path, settings: "EngineSettings") -> "dict[str, Signature]":
        from salver.formats.text.config import TextConfig

        return TextConfig.read(folder).signatures()

    def load(self, folder: Path, settings: "EngineSettings") -> Opened:
        from salver.formats.text.model import open_text

        return open_text(folder, settings)
