"""The other models that a version may call. A server offers its own; without one, they are the folders beside it."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import NamedTuple, Protocol

from salver.engines.plan import Tensors
from salver.errors import FailedPrecondition, clip

_callers: ContextVar[tuple[str, ...]] = ContextVar("callers", default=())


class Callee(NamedTuple):
    name: str
    version: int | None = None
    label: str | None = None


class Description(NamedTuple):
    signature_map: bytes  # a serialized SignatureDefMap
    groups: bytes  # and another
    feature_types: Mapping[str, Mapping[str, str]]  # by signature


class ServedModels(Protocol):
    """As one version sees them. These block, and keep the context of the run that calls them."""

    def describe(self, callee: Callee, deadline: float | None) -> Description: ...

    def predict(
        self, callee: Callee, signature: str, inputs: Tensors, outputs: Sequence[str], deadline: float | None
    ) -> Tensors: ...


# Set while a version loads, on that thread.
served_models: ContextVar[ServedModels | None] = ContextVar("served_models", default=None)


def enter_call(caller: str, callee: str) -> None:
    """In a context of the call's own. Raises if it would close a cycle."""
    chain = (*_callers.get(), caller)
    if callee in chain:
        cycle = " -> ".join(map(clip, (*chain[chain.index(callee) :], callee)))
        raise FailedPrecondition(f"These models call each other in a cycle: {cycle}. Change one's model.py.")
    _callers.set(chain)
