"""The engines that can challenge TensorFlow."""

from salver.engines.engine import TENSORFLOW, Engine
from salver.engines.openvino.engine import OpenVino

ENGINES: dict[str, Engine] = {
    OpenVino.name: OpenVino(),
}
ENGINE_SETTINGS = ("auto", TENSORFLOW, *ENGINES)


def challenger(setting: str) -> Engine | None:
    """The engine that races TensorFlow. Under "auto" it is the table's first."""
    return next(iter(ENGINES.values())) if setting == "auto" else ENGINES.get(setting)
