"""What Salver needs of a model format.

Commands that only look at folders import every format, so a format imports its runtime only when it loads a model.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from salver.errors import FailedPrecondition, NotFound

if TYPE_CHECKING:
    from salver.engines.backend import Backend
    from salver.engines.settings import EngineSettings
    from salver.engines.tensorflow.session import Session
    from salver.graph.traits import GraphTraits
    from salver.savedmodel.signatures import Signature
    from salver.wire.proto.messages import SignatureDef


class Incomplete(NotFound):
    """Files are absent or cut short, as they are while a version is being copied."""


class Defect(NamedTuple):
    """Why no call on a signature can succeed."""

    reason: str  # the cause and the fix
    cpu_only: bool = False


class Opened(NamedTuple):
    backend: Backend
    signature_defs: Mapping[str, SignatureDef]
    traits: Mapping[str, GraphTraits]  # by signature
    on_gpu: bool = False
    session: Session | None = None  # if TensorFlow holds the graph, so that its dense core can move to another engine
    groups: Mapping[str, SignatureDef] = {}  # the inputs that are parts of one, as `savedmodel/groups.py` gives them


class Format(ABC):
    name: str  # in messages
    runtime: str  # in metrics and traces, as the engine that answered
    library: str  # in messages
    package: str  # that library's import name
    extra = "server"  # that installs it
    graphs: tuple[str, ...]  # the files of which any one marks a folder as this format's
    weights: tuple[str, ...] = ()  # folders that a load reads whole
    assets: tuple[str, ...] = ()  # any other folders on which the answers depend
    tried: tuple[str, ...] = ()  # other files than the graphs, of which a change calls for a new trial
    needs_trial = True
    base_bytes, copies = 2 << 20, 2  # of memory for any version, and of its files in memory
    hint: str = ""  # for a folder that it recognizes and does not serve

    def recognizes(self, folder: Path) -> bool:
        return any((folder / name).is_file() for name in self.graphs)

    def serves(self, folder: Path, settings: EngineSettings) -> bool:
        return self.recognizes(folder)

    def require_runtime(self) -> None:
        if find_spec(self.package) is None:
            raise FailedPrecondition(f"{self.name} models need {self.package}. Run: pip install 'salver[{self.extra}]'")

    def require_whole(self, folder: Path, settings: EngineSettings) -> None:  # noqa: B027
        """Raises Incomplete, naming what is awaited, if the format can tell that a copy is in progress."""

    def memory_for(self, sizes: Mapping[str, int], settings: EngineSettings) -> int:
        """From the sizes of a version's files, by their paths in it."""
        return self.base_bytes + self.copies * sum(sizes.values())

    def signatures(self, folder: Path, settings: EngineSettings) -> Mapping[str, Signature]:
        """For `salver show`. A format that can read them without loading the model should."""
        from salver.savedmodel.signatures import callable_signatures

        self.require_runtime()
        opened = self.load(folder, settings)
        opened.backend.close()
        return callable_signatures(opened.signature_defs)

    @abstractmethod
    def load(self, folder: Path, settings: EngineSettings) -> Opened:
        """Raises a SalverError that says in a line why it cannot."""

    def defect_finder(self, folder: Path, settings: EngineSettings) -> Callable[[Signature, str], Defect | None]:
        """A function of a failed run's signature and error. It gives None if other input might succeed."""
        return lambda signature, error: None


class OpenFormat(Format):
    """One whose versions may have files of any name, all of which are watched, fetched and fingerprinted."""

    def recognizes(self, folder: Path) -> bool:
        """Its file may also lie about in a base path, or a folder of those: a training script is often `model.py`."""
        if not super().recognizes(folder):
            return False
        subfolders = (path for pattern in ("[0-9]*/", "*/[0-9]*/") for path in folder.glob(pattern))
        return folder.absolute().name.isdigit() or not any(path.name.isdigit() and path.is_dir() for path in subfolders)
