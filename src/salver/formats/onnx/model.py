"""An ONNX version as a backend, with one signature."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from salver.engines.backend import Threads, require_dtypes
from salver.engines.settings import EngineSettings
from salver.errors import InvalidArgument
from salver.formats.format import Opened
from salver.formats.onnx.format import MODEL_FILE, NAMES_FILE
from salver.formats.onnx.network import Network
from salver.formats.onnx.values import Port
from salver.savedmodel.signatures import DEFAULT_SIGNATURE, Signature
from salver.savedmodel.specs import TensorSpec
from salver.wire.dtypes import BY_NAME, Array
from salver.wire.text import ENCODING


def open_onnx(folder: Path, settings: EngineSettings) -> Opened:
    model = OnnxModel(Network(folder / MODEL_FILE, settings.threads))
    name, signature = DEFAULT_SIGNATURE, model.signature
    if (folder / NAMES_FILE).exists():
        name, signature = _renamed(signature, folder / NAMES_FILE)
    return Opened(model, {name: signature.to_proto()}, {name: model.network.traits}, model.network.on_gpu)


def _specs(ports: Iterable[Port]) -> dict[str, TensorSpec]:
    return {spec.name: spec for port in ports for spec in port.specs()}


def _renamed(signature: Signature, path: Path) -> tuple[str, Signature]:
    try:
        names = json.loads(path.read_text(ENCODING))
        inputs, outputs = (
            {str(alias): specs[name] for alias, name in names[key].items()}
            for key, specs in (("inputs", signature.inputs), ("outputs", signature.outputs))
        )
        return str(names["signature"]), Signature(inputs, outputs)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise InvalidArgument(
            f"{path} does not fit {MODEL_FILE}. Export the model again, or delete that file."
        ) from None


class OnnxModel:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.inputs, self.outputs = [*map(Port.of, network.inputs)], [*map(Port.of, network.outputs)]
        self.signature = Signature(_specs(self.inputs), _specs(self.outputs))

    def bind(self, feeds: Sequence[str], fetches: Sequence[str], *, forgets: bool = False) -> "_Call":
        return _Call(self, feeds, fetches)

    def close(self) -> None:
        self.network.close()


class _Call:
    def __init__(self, model: OnnxModel, feeds: Sequence[str], fetches: Sequence[str]) -> None:
        self._model, self._feeds, self._fetches = model, feeds, fetches
        self._outputs = [port for port in model.outputs if any(spec.name in fetches for spec in port.specs())]
        self.dtypes = [BY_NAME[model.signature.inputs[name].dtype] for name in feeds]

    def run(self, arrays: Sequence[Array], threads: Threads, timeout: float | None = None) -> list[Array]:
        require_dtypes(arrays, self.dtypes)
        tensors = dict(zip(self._feeds, arrays, strict=True))
        feeds = {port.name: port.to_onnx(tensors) for port in self._model.inputs}
        results = self._model.network.run(feeds, [port.name for port in self._outputs], timeout)
        tensors = {}
        for port, result in zip(self._outputs, results, strict=True):
            tensors |= port.from_onnx(result)
        return [tensors[name] for name in self._fetches]
