from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from salver.engines.engine import CompiledCore
    from salver.graph.dense_core import Admission, DenseCore
    from salver.wire.dtypes import Array
    from salver.wire.proto.messages import VersionDef


class OpenVino:
    name, title, distribution = "openvino", "OpenVINO", "openvino"

    def admitted_ops(self) -> Mapping[str, Admission]:
        from salver.engines.openvino.ops import ADMITTED

        return ADMITTED

    def convert(
        self, core: DenseCore, constants: Sequence[Array], samples: Sequence[Array], versions: VersionDef, stem: Path
    ) -> None:
        from salver.engines.openvino.conversion import convert

        convert(core, constants, samples, versions, stem.with_suffix(".xml"))

    def load(self, stem: Path, cpus: int) -> CompiledCore:
        from salver.engines.openvino.runtime import OpenVinoCore

        return OpenVinoCore.read(stem.with_suffix(".xml"), cpus)
