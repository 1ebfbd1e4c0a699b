from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from salver.formats.format import Defect, Format, Opened
from salver.formats.savedmodel.arrival import require_whole
from salver.savedmodel.lowered import LOWERED_FOLDER
from salver.savedmodel.reader import GRAPH_FILES
from salver.savedmodel.signatures import Signature

if TYPE_CHECKING:
    from salver.engines.settings import EngineSettings


class SavedModelFormat(Format):
    name, runtime, library, package = "SavedModel", "tensorflow", "TensorFlow", "tensorflow"
    graphs, weights, assets = GRAPH_FILES, ("variables",), ("assets", LOWERED_FOLDER.as_posix())

    def require_whole(self, folder: Path, settings: "EngineSettings") -> None:
        require_whole(folder, settings.tags)

    def signatures(self, folder: Path, settings: "EngineSettings") -> "dict[str, Signature]":
        from salver.savedmodel.reader import read_meta_graph
        from salver.savedmodel.signatures import callable_signatures

        return callable_signatures(read_meta_graph(folder, settings.tags).signature_def)

    def load(self, folder: Path, settings: "EngineSettings") -> Opened:
        from salver.formats.savedmodel.loading import load

        return load(folder, settings)

    def defect_finder(self, folder: Path, settings: "EngineSettings") -> Callable[[Signature, str], Defect | None]:
        from salver.formats.savedmodel.defects import DefectFinder

        return DefectFinder(folder, settings.tags).find
