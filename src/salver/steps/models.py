"""The `models` that a step is given: the server's other models, behind the interface that `salver.load` has."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from salver.errors import FailedPrecondition, InvalidArgument, error_for
from salver.formats.python.channel import Channel, Message
from salver.formats.served_models import Callee, Description
from salver.model.over_arrays import ModelOverArrays
from salver.savedmodel.signatures import Signature, callable_signatures
from salver.wire.dtypes import Array
from salver.wire.proto.messages import SignatureDefMap

conversation: ContextVar[Channel] = ContextVar("conversation")
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Models:
    def __init__(self) -> None:
        self._known: dict[Callee, ServedModel] = {}

    def __getitem__(self, name: str) -> "ServedModel":
        return self.model(name)

    def model(self, name: str, *, version: int | None = None, label: str | None = None) -> "ServedModel":
        """Nothing is asked until it is called, so the models may load in any order."""
        callee = Callee(str(name), None if version is None else int(version), None if label is None else str(label))
        return self._known.get(callee) or self._known.setdefault(callee, ServedModel(callee))


def _adapting(
    method: Callable[Concatenate["ServedModel", _Arguments], _Result],
) -> Callable[Concatenate["ServedModel", _Arguments], _Result]:
    """A new version may take other types than those that are remembered."""

    @wraps(method)
    def call(model: "ServedModel", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        known = model.description
        try:
            return method(model, *args, **kwargs)
        except (InvalidArgument, FailedPrecondition):
            if known is None or model.describe() == known:
                raise
        return method(model, *args, **kwargs)

    return call


class ServedModel(ModelOverArrays):
    def __init__(self, callee: Callee) -> None:
        self._callee, self._signatures = callee, dict[str, Signature]()
        self.description: Description | None = None

    def describe(self) -> Description:
        description: Description = self._ask("describe").details[0]
        self.description = description
        maps = map(SignatureDefMap.FromString, (description.signature_map, description.groups))
        self._signatures = callable_signatures(*(each.signature_def for each in maps))
        return description

    @property
    def signatures(self) -> Mapping[str, Signature]:
        if self.description is None:
            self.describe()
        return self._signatures

    predict = _adapting(ModelOverArrays.predict)
    classify = _adapting(ModelOverArrays.classify)
    regress = _adapting(ModelOverArrays.regress)

    def _feature_types(self, name: str) -> Mapping[str, str]:
        return (self.description or self.describe()).feature_types[name]

    def _run(self, name: str, feeds: dict[str, Array], outputs: Sequence[str]) -> dict[str, Array]:
        return self._ask("call", name, list(outputs), tensors=feeds).tensors

    def _ask(self, kind: str, *details: Any, tensors: Mapping[str, Array] | None = None) -> Message:
        if (channel := conversation.get(None)) is None:
            raise FailedPrecondition("A served model can be called only from the thread that runs predict or __init__.")
        channel.send(kind, tuple(self._callee), *details, tensors=tensors)
        if (reply := channel.receive()).kind == "failed":
            code, text = reply.details
            raise error_for(code, f"In a call to {self._callee.name}: {text}")
        return reply
