"""An inference request of the Open Inference Protocol, whichever form it came in, and what its parameters mean."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from salver.errors import InvalidArgument, SalverError, Unimplemented, clip
from salver.wire.dtypes import Array
from salver.wire.open_inference.tensors import datatype_for, top_classes

_Value = TypeVar("_Value", str, int, bool)
_KINDS = {str: "a string", int: "a whole number, 0 or more", bool: "true or false"}
# Unknown parameters are ignored, as proxies add their own. Ignoring one of these would run the wrong signature.
_MISNAMED = frozenset({"signature", "signature_def", "signature_key", "signatureName"})
NO_SHARED_MEMORY = "Shared memory is not supported. Send tensors in the request, and take them from the reply."


class Wanted(NamedTuple):
    """How an output is to be sent."""

    binary: bool  # matters only over REST
    classes: int = 0


class Output(NamedTuple):
    name: str
    datatype: str
    array: Array
    binary: bool


class InferRequest:
    __slots__ = ("_usual", "id", "inputs", "outputs", "signature", "timeout")

    def __init__(self, request_id: str, parameters: Mapping[str, Any]) -> None:
        if parameters.get("sequence_id") or parameters.get("sequence_start") or parameters.get("sequence_end"):
            raise Unimplemented("Sequences are not supported. Leave out sequence_id, and pass state as an input.")
        if misnamed := _MISNAMED.intersection(parameters):
            raise InvalidArgument(f"There is no parameter {min(misnamed)}. Use signature_name.")
        self.id = request_id
        self.signature = parameter(parameters, "signature_name", "")
        self.timeout = parameter(parameters, "timeout", 0) / 1e6 or None  # seconds
        self.inputs: dict[str, Array] = {}
        self.outputs: dict[str, Wanted] = {}  # none means all
        self._usual = Wanted(parameter(parameters, "binary_data_output", False))

    def add_input(self, name: str, parameters: Mapping[str, Any], read: Callable[[], Array]) -> None:
        if name in self.inputs:
            raise InvalidArgument(f"Input '{clip(name)}' is sent twice. Send each input once.")
        _refuse_shared_memory(parameters)
        try:
            self.inputs[name] = read()
        except SalverError as error:
            raise type(error)(f"Input '{clip(name)}': {error}") from None

    def add_output(self, name: str, parameters: Mapping[str, Any]) -> None:
        if name in self.outputs:
            raise InvalidArgument(f"Output '{clip(name)}' is asked for twice. Name each output once.")
        _refuse_shared_memory(parameters)
        binary = parameter(parameters, "binary_data", self._usual.binary)
        self.outputs[name] = Wanted(binary, parameter(parameters, "classification", 0))

    def as_asked(self, outputs: Mapping[str, Array]) -> Iterator[Output]:
        """The model's outputs, in the order and the form that this request wants."""
        for name in self.outputs or outputs:
            binary, classes = self.outputs.get(name, self._usual)
            array = top_classes(name, outputs[name], classes) if classes else outputs[name]
            yield Output(name, datatype_for(name, array), array, binary)


def parameter(parameters: Mapping[str, Any], name: str, default: _Value) -> _Value:
    """It must be of the default's type."""
    value: _Value = parameters.get(name, default)
    if type(value) is not type(default) or (isinstance(value, int) and not 0 <= value < 2**64):
        raise InvalidArgument(f"The parameter {name} must be {_KINDS[type(default)]}.")
    return value


def _refuse_shared_memory(parameters: Mapping[str, Any]) -> None:
    if "shared_memory_region" in parameters:
        raise Unimplemented(NO_SHARED_MEMORY)
