"""OpenVINO's package, imported on first use."""

import os
import sys
from functools import cache
from typing import Any

CACHED_KERNELS = 200  # it compiles some for each shape; by default it keeps 5,000 of a kind, and its oneDNN 1,024


@cache
def openvino() -> Any:
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", str(CACHED_KERNELS))
    # Its converter sends telemetry when it is imported, and nothing here needs it.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino._offline_transformations
    import openvino.opset13

    return openvino


@cache
def runtime() -> Any:
    return openvino().Core()
