"""What gRPC and REST each have to do: write requests and read replies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from salver.client.calls import Request
from salver.client.target import Target
from salver.errors import Code
from salver.model.interface import Classifications
from salver.savedmodel.signatures import Signature, callable_signatures
from salver.wire.dtypes import Array
from salver.wire.proto.messages import (
    GetModelStatusResponse,
    ModelServerConfig,
    ModelSpec,
    ModelVersionStatus,
    SignatureDefMap,
)


class Metadata(NamedTuple):
    name: str
    version: int
    signatures: Mapping[str, Signature]

    @classmethod
    def from_protos(cls, model_spec: ModelSpec, signature_map: SignatureDefMap) -> Self:
        return cls(model_spec.name, model_spec.version.value, callable_signatures(signature_map.signature_def))


@dataclass(frozen=True, slots=True)
class VersionStatus:
    version: int
    state: str  # "START", "LOADING", "AVAILABLE", "UNLOADING", "END" or "UNKNOWN"
    error: str | None = None  # why it did not load


def version_statuses(response: GetModelStatusResponse) -> list[VersionStatus]:
    return [_version_status(status) for status in response.model_version_status]


def _version_status(status: ModelVersionStatus) -> VersionStatus:
    state = status.DESCRIPTOR.enum_types_by_name["State"].values_by_number.get(status.state)
    error = None if status.status.error_code == Code.OK else status.status.error_message
    return VersionStatus(status.version, state.name if state else "UNKNOWN", error)


class Answer(NamedTuple):
    """A reply to Predict. Over REST it has no version, and only a signature can give it dtypes and names."""

    version: int | None
    arrays: Callable[[Signature], dict[str, Array]]  # raises InvalidArgument if they do not fit the signature


class Examples(NamedTuple):
    """Serialized."""

    examples: Sequence[bytes]
    context: bytes | None


class Protocol(ABC):
    # For how many seconds a signature is trusted, where replies do not show that the version has changed.
    signature_lifetime: ClassVar[float]

    @abstractmethod
    def metadata(self, target: Target) -> Request[Metadata]: ...

    @abstractmethod
    def status(self, target: Target) -> Request[list[VersionStatus]]: ...

    @abstractmethod
    def predict(
        self, target: Target, signature: str, feeds: Mapping[str, Array], outputs: Sequence[str]
    ) -> Request[Answer]:
        """The answer may hold more than `outputs`."""

    def advice_on_omitting(self, inputs: Collection[str]) -> str:
        """What to add to the error of a request that left these inputs out, and asked for only some outputs."""
        return ""

    @abstractmethod
    def classify(self, target: Target, signature: str, examples: Examples) -> Request[Classifications]: ...

    @abstractmethod
    def regress(self, target: Target, signature: str, examples: Examples) -> Request[Array]: ...

    @abstractmethod
    def multi_inference(
        self, target: Target, methods: Mapping[str, str], examples: Examples
    ) -> list[Request[list[Classifications | Array]]]:
        """Requests whose results, joined, are in the order of `methods`, which is by signature."""

    @abstractmethod
    def reload(self, config: ModelServerConfig) -> Request[None]: ...
