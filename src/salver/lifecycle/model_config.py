"""A ModelServerConfig as plain values, with each model's version policy. None of it is applied until all passes."""

from collections import Counter
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass
from typing import Self

from salver.errors import FailedPrecondition, InvalidArgument, clip
from salver.lifecycle.sources.choice import resolved_base_path
from salver.lifecycle.sources.interface import bucket_of
from salver.savedmodel.versions import is_uri
from salver.wire.proto.messages import FileSystemStoragePathSourceConfig, ModelConfig, ModelServerConfig

_TYPE_UNSPECIFIED, _TYPE_TENSORFLOW = 0, 1


@dataclass(frozen=True, slots=True)
class Policy:
    latest: int | None = 1  # how many of the highest; None for no limit
    specific: frozenset[int] | None = None  # None for any

    @classmethod
    def from_proto(cls, policy: FileSystemStoragePathSourceConfig.ServableVersionPolicy) -> Self:
        match policy.WhichOneof("policy_choice"):
            case "all":
                return cls(None)
            case "specific":
                return cls(None, frozenset(policy.specific.versions))
        return cls(policy.latest.num_versions or 1)

    def wanted(self, present: Collection[int], uncounted: Collection[int] = ()) -> set[int]:
        """A version in `uncounted` is wanted as any other is, but takes no place from a lower one."""
        allowed = sorted((v for v in present if self.specific is None or v in self.specific), reverse=True)
        counted = [version for version in allowed if version not in uncounted]
        if self.latest is None or len(counted) < self.latest:
            return set(allowed)
        return {version for version in allowed if version >= counted[self.latest - 1]}

    def absent(self, present: Collection[int]) -> list[int]:
        """The versions that it names and cannot have."""
        return sorted(version for version in self.specific or () if version not in present)


def to_unload(wanted: Set[int], serving: Set[int]) -> list[int]:
    """The unwanted versions, lowest first. The last one stays until a wanted one serves in its place.

    If none is wanted, all stay: that is a mistake on disk or in the policy. To unload a model, remove it.
    """
    unwanted = sorted(serving - wanted) if wanted else []
    return unwanted if serving & wanted else unwanted[:-1]


@dataclass(frozen=True, slots=True)
class ModelEntry:
    name: str
    base_path: str  # absolute, or a URI
    policy: Policy
    labels: Mapping[str, int]


def model_entries(config: ModelServerConfig) -> dict[str, ModelEntry]:
    if config.WhichOneof("config") != "model_config_list":
        raise FailedPrecondition(
            "Cannot transition to requested config: it has no model_config_list. "
            "To serve no models, write `model_config_list {}`."
        )
    models = config.model_config_list.config
    for name, count in Counter(model.name for model in models).items():
        if count > 1:
            raise InvalidArgument(f"Illegal to list model {clip(name)} multiple times in config list. Keep one entry.")
    return {model.name: _entry(model) for model in models}


def buckets_in(config: ModelServerConfig) -> set[str]:
    """Each as `s3://bucket` or `gs://bucket`."""
    return {bucket_of(entry.base_path) for entry in model_entries(config).values() if is_uri(entry.base_path)}


def _entry(model: ModelConfig) -> ModelEntry:
    if not model.name:
        raise InvalidArgument(f"The model at {clip(model.base_path, 300)} has no name. Give its entry a `name`.")
    if not model.base_path or "\0" in model.base_path:
        raise InvalidArgument(
            f"Expected model {clip(model.name)} to have an absolute path or URI, or a relative path, as its base_path."
        )
    _check_platform(model)
    policy = Policy.from_proto(model.model_version_policy)
    return ModelEntry(model.name, resolved_base_path(model.base_path), policy, dict(model.version_labels))


def _check_platform(model: ModelConfig) -> None:
    if model.model_platform and model.model_type != _TYPE_UNSPECIFIED:
        raise InvalidArgument(
            f"Illegal setting both model_type (deprecated) and model_platform for model {clip(model.name)}. "
            "Remove model_type."
        )
    if model.model_platform not in ("", "tensorflow") or model.model_type not in (_TYPE_UNSPECIFIED, _TYPE_TENSORFLOW):
        raise InvalidArgument(
            f"Model {clip(model.name)} requests unsupported platform {clip(model.model_platform or 'OTHER')}. "
            'The only one is "tensorflow".'
        )


def check_labels(entry: ModelEntry, before: Mapping[str, int], serving: Collection[int], lenient: bool) -> None:
    """A label that moves must land on a version that serves. So must a new one, unless `lenient`."""
    for label, version in entry.labels.items():
        if version in serving or before.get(label) == version or (lenient and label not in before):
            continue
        flag = "" if label in before else ", or pass --allow_version_labels_for_unavailable_models"
        raise FailedPrecondition(
            f"Request to assign label {clip(label)} to version {version} of model {clip(entry.name)}, which is not "
            f"currently available for inference. Serve that version first, through model_version_policy{flag}."
        )
