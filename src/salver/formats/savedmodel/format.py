from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from salver.formats.format import Defect, Format, Opened
from salver.formats.savedmodel.arrival import require_whole
from salver.savedmodel.lowered import LOWERED_FOLDER
from salver.savedmodel.reader import GRAPH_FILES
from salver.savedmodel.signatures import Signature

if TYPE_CHECKING:
    from salver.engines.settings import EngineSettings

_MOST_OPS_BYTES, _GROWTH_OF_OPS, _COPIES, _COPIES_WITH_OPENVINO = 4 << 20, 30, 2, 4


class SavedModelFormat(Format):
    name, runtime, library, package = "SavedModel", "tensorflow", "TensorFlow", "tensorflow"
    graphs, weights, assets = GRAPH_FILES, ("variables",), ("assets", LOWERED_FOLDER.as_posix())

    def require_whole(self, folder: Path, settings: "EngineSettings") -> None:
        require_whole(folder, settings.tags)

    def memory_for(self, sizes: Mapping[str, int], settings: "EngineSettings") -> int:
        graph = sum(sizes.get(name, 0) for name in GRAPH_FILES)
        # Ops take many times their size on disk. What is left of a large file is constants.
        ops, copies = min(graph, _MOST_OPS_BYTES), _COPIES if settings.engine == "tensorflow" else _COPIES_WITH_OPENVINO
        return self.base_bytes + _GROWTH_OF_OPS * ops + round(copies * (sum(sizes.values()) - ops))

    def signatures(self, folder: Path, settings: "EngineSettings") -> "dict[str, Signature]":
        from salver.savedmodel.groups import input_groups
        from salver.savedmodel.reader import read_meta_graph
        from salver.savedmodel.signatures import callable_signatures

        meta_graph = read_meta_graph(folder, settings.tags)
        return callable_signatures(meta_graph.signature_def, input_groups(folder, meta_graph))

    def load(self, folder: Path, settings: "EngineSettings") -> Opened:
        from salver.formats.savedmodel.loading import load

        return load(folder, settings)

    def defect_finder(self, folder: Path, settings: "EngineSettings") -> Callable[[Signature, str], Defect | None]:
        from salver.formats.savedmodel.defects import DefectFinder

        return DefectFinder(folder, settings.tags).find
