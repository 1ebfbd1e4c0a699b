"""Canaries as an operator states them, checked against the model config."""

from collections.abc import Mapping
from pathlib import Path

from salver.errors import InvalidArgument, NotFound, SalverError, clip, listing
from salver.lifecycle.config_files import read_config
from salver.servables.catalog import Canary
from salver.wire.proto import messages


def checked_canary(canary: messages.Canary, labels_by_model: Mapping[str, Mapping[str, int]]) -> Canary:
    name = clip(canary.model_name)
    if canary.model_name not in labels_by_model:
        raise NotFound(f"There is no model '{name}'. The config has: {listing(labels_by_model) or 'none'}.")
    if not canary.HasField("percent") or not 0 <= canary.percent <= 100:
        raise InvalidArgument(f"The canary of {name} needs a `percent`, from 0 to 100.")
    labels = labels_by_model[canary.model_name]
    for label in (canary.label, *filter(None, [canary.baseline_label])):
        if label not in labels:
            known = listing(labels) or "none"
            raise InvalidArgument(f"Model {name} has no label '{clip(label)}'. Set it first. Its labels are: {known}.")
    if canary.label == canary.baseline_label:
        raise InvalidArgument(f"The canary of {name} has '{clip(canary.label)}' as both its labels. Name two.")
    return Canary(canary.label, canary.percent, canary.baseline_label)


def read_canaries(path: Path, config: messages.ModelServerConfig) -> dict[str, Canary]:
    labels = {model.name: model.version_labels for model in config.model_config_list.config}
    canaries: dict[str, Canary] = {}
    for canary in read_config(path, messages.CanaryConfig).canary:
        try:
            if canary.model_name in canaries:
                raise InvalidArgument(f"Model {clip(canary.model_name)} has two canaries. Keep one.")
            canaries[canary.model_name] = checked_canary(canary, labels)
        except SalverError as error:
            raise InvalidArgument(f"{path}: {error}") from None
    return canaries
