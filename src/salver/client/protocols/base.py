"""What gRPC and REST each have to do: write requests for a model's version, and read replies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self
from urllib.parse import quote

from salver.client.calls import Request
from salver.errors import Code, InvalidArgument, clip
from salver.model.examples import Features
from salver.model.interface import Classifications
from salver.savedmodel.signatures import FEATURES_FIELD, GROUPS_FIELD, Signature, callable_signatures
from salver.wire.dtypes import Array
from salver.wire.proto.messages import (
    GetModelStatusResponse,
    ModelServerConfig,
    ModelSpec,
    ModelVersionStatus,
    SignatureDefMap,
)


@dataclass(frozen=True, slots=True)
class Target:
    """With neither a version nor a label, it is the latest version."""

    name: str
    version: int | None = None
    label: str | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(text, str) and text.isprintable() for text in (self.name, self.label or "")):
            raise InvalidArgument(f"A model's name and label are printable text, unlike {clip(repr(self))}.")
        if self.version is not None and self.label is not None:
            raise InvalidArgument("Pass a version or a label, not both.")
        if self.version is not None and not (hasattr(self.version, "__index__") and 0 <= self.version < 2**63):
            raise InvalidArgument(f"A version is a whole number from 0, not {self.version!r}. Names go in `label`.")

    @property
    def rest_path(self) -> str:
        if not self.name:
            raise InvalidArgument("Name the model: over REST its name is part of the URL.")
        path = f"/v1/models/{_segment(self.name)}"
        if self.version is not None:
            return f"{path}/versions/{self.version}"
        return path if self.label is None else f"{path}/labels/{_segment(self.label)}"


def _segment(name: str) -> str:
    # HTTP clients resolve a bare "." or "..".
    return quote(name, safe="") if name.strip(".") else name.replace(".", "%2E")


class Metadata(NamedTuple):
    name: str
    version: int
    signatures: Mapping[str, Signature]
    features: Mapping[str, Features]  # for the signatures of which the server says

    @classmethod
    def from_protos(cls, model_spec: ModelSpec, field: Callable[[str], SignatureDefMap]) -> Self:
        """`field` gives one that is absent as empty."""
        saved, groups, parsed = (field(name).signature_def for name in ("signature_def", GROUPS_FIELD, FEATURES_FIELD))
        features = {
            name: Features({key: spec.dtype for key, spec in Signature.from_proto(each).flattened().inputs.items()})
            for name, each in parsed.items()
        }
        return cls(model_spec.name, model_spec.version.value, callable_signatures(saved, groups), features)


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
