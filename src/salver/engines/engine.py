"""What Salver needs of an engine that runs a dense core in TensorFlow's place.

Flags are built from the table of engines, so an engine imports its library only when it is used.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from salver.engines.backend import Threads
    from salver.graph.dense_core import Admission, DenseCore
    from salver.wire.dtypes import Array
    from salver.wire.proto.messages import VersionDef

TENSORFLOW = "tensorflow"  # the reference, with which every engine is compared


class CompiledCore(Protocol):
    """Safe to call from several threads."""

    def accepts(self, arrays: Sequence[Array]) -> bool:
        """False for inputs on which it might differ from TensorFlow."""

    def run(self, arrays: Sequence[Array], threads: Threads, on_stream: bool = False) -> list[Array] | None:
        """None if a NaN or an infinity may have arisen. `on_stream` says that it is worth a hand-over to a thread."""

    def static(self, arrays: Sequence[Array]) -> CompiledCore | None:
        """A quicker core for just these shapes. None if it would not be worth its memory."""

    def trim(self) -> None:
        """Give back what memory was needed only to meet a new shape."""


class Engine(Protocol):
    """Its failures, and its cores', are RuntimeErrors or SalverErrors. TensorFlow then answers."""

    name: str  # in `--engine` and in metrics
    title: str  # in messages
    distribution: str  # that holds its library; a new version of it voids the cached verdicts

    def admitted_ops(self) -> Mapping[str, Admission]: ...

    def convert(
        self, core: DenseCore, constants: Sequence[Array], samples: Sequence[Array], versions: VersionDef, stem: Path
    ) -> None:
        """Writes files named `stem` with any suffix but `.pb`. `samples` are values of the core's inputs."""

    def load(self, stem: Path, cpus: int) -> CompiledCore: ...
