"""What the server says about itself and its models. Each answer is at once the JSON and the message's fields."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any, TypeAlias

from salver.api.open_inference.inference import Target, signature_of
from salver.engines.plan import missing_inputs
from salver.errors import NotFound, clip
from salver.savedmodel.signatures import Signature
from salver.savedmodel.specs import TensorSpec
from salver.servables.catalog import Catalog, Selector, State
from salver.servables.servable import Servable
from salver.wire.open_inference.tensors import DATATYPE_OF

Fields: TypeAlias = dict[str, Any]
_PLATFORMS = {"tensorflow": "tensorflow_savedmodel", "onnxruntime": "onnxruntime_onnx"}  # as Triton names them
_STATES = {State.START: "LOADING", State.LOADING: "LOADING", State.AVAILABLE: "READY", State.UNLOADING: "UNLOADING"}


@cache
def server_metadata() -> Fields:
    extensions = ["binary_tensor_data", "classification", "model_configuration", "model_repository", "parameters"]
    return {"name": "salver", "version": version("salver"), "extensions": extensions}


def model_ready(catalog: Catalog, target: Target) -> Fields:
    """Raises the reason why it is not."""
    if catalog.awaits_demand(target.selector.name):
        return {"name": target.selector.name, "ready": True}
    servable = catalog.find(target.selector)
    if target.signature:
        signature_of(servable, target.signature)
    return {"name": _name(servable, target), "ready": True}


def model_metadata(catalog: Catalog, target: Target) -> Fields:
    servable = catalog.find(target.selector)
    signature = servable.model.signatures[signature_of(servable, target.signature)]
    return {
        "name": _name(servable, target),
        "versions": [str(number) for number in sorted(catalog.ready(servable.name))],
        "platform": _platform(servable),
        "inputs": [_tensor_metadata(alias, spec) for alias, spec in _inputs(signature).items()],
        "outputs": [_tensor_metadata(alias, spec) for alias, spec in signature.outputs.items()],
    }


def model_config(catalog: Catalog, target: Target) -> Fields:
    """To Triton's clients, a max_batch_size of 0 means that `dims` is the whole shape, batch and all."""
    servable = catalog.find(target.selector)
    name = signature_of(servable, target.signature)
    signature = servable.model.signatures[name]
    required = missing_inputs(signature, servable.model.traits[name], (), signature.outputs)
    return {
        "name": _name(servable, target),
        "platform": _platform(servable),
        "backend": servable.model.format.runtime,
        "max_batch_size": 0,
        "input": [
            _tensor_config(alias, spec)
            | {"format": "FORMAT_NONE", "optional": alias in signature.inputs.keys() - required}
            for alias, spec in _inputs(signature).items()
        ],
        "output": [_tensor_config(alias, spec) for alias, spec in signature.outputs.items()],
    }


def repository_index(catalog: Catalog, only_ready: bool) -> list[Fields]:
    entries = (entry for name in sorted(catalog.labels) for entry in _versions(catalog, name))
    return [entry for entry in entries if entry["state"] == "READY" or not only_ready]


def _versions(catalog: Catalog, name: str) -> Iterator[Fields]:
    statuses = {}
    if name in catalog.unloaded:
        yield {"name": name, "state": "UNAVAILABLE", "reason": "unloaded"}
        return
    with suppress(NotFound):
        statuses = catalog.statuses(Selector(name))
    if not statuses:
        reason = clip(catalog.problems.get(name, "No version has been found."), 1000)
        yield {"name": name, "state": "UNAVAILABLE", "reason": reason}
    for number, status in sorted(statuses.items()):
        entry = {"name": name, "version": str(number), "state": _STATES.get(status.state, "UNAVAILABLE")}
        yield entry if status.error is None else entry | {"reason": clip(str(status.error), 1000)}


def _platform(servable: Servable) -> str:
    return _PLATFORMS.get(runtime := servable.model.format.runtime, runtime)


def _inputs(signature: Signature) -> dict[str, TensorSpec]:
    """The protocol has only dense tensors, so the others are listed as NAME.values and so on."""
    inputs: dict[str, TensorSpec] = {}
    for name, spec in (signature.whole or signature).inputs.items():
        inputs |= {f"{name}.{part.role}": part.spec for part in spec.parts} if spec.layout else {name: spec}
    return inputs


def _name(servable: Servable, target: Target) -> str:
    """Clients pass this name on to their next call, so it keeps the signature."""
    return f"{servable.name}:{target.signature}" if target.signature else servable.name


def _tensor_metadata(alias: str, spec: TensorSpec) -> Fields:
    return {"name": alias, "datatype": DATATYPE_OF.get(spec.dtype, "INVALID"), "shape": _dims(spec)}


def _tensor_config(alias: str, spec: TensorSpec) -> Fields:
    kind = "STRING" if spec.dtype == "string" else DATATYPE_OF.get(spec.dtype, "INVALID")
    return {"name": alias, "data_type": f"TYPE_{kind}", "dims": _dims(spec)}


def _dims(spec: TensorSpec) -> list[int]:
    """The protocol has no way to say that the rank is unknown."""
    return [-1] if spec.shape is None else list(spec.shape)
