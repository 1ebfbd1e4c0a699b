"""What the admin API has changed, stored so that a restart undoes no rollback. These calls block.

The file is JSON. `models` and `canaries` hold each changed one by its model's name, or null for one that was removed.
`basis` is the config that they were changed from.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, TypeAlias

from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from salver.errors import listing
from salver.lifecycle.model_config import model_entries
from salver.log import log
from salver.rollout import state
from salver.servables.catalog import Canary
from salver.wire.proto.messages import ModelServerConfig

Fields: TypeAlias = dict[str, Any]
_KINDS = ("models", "canaries")


class StoredEdits:
    def __init__(self, origin: str, config: ModelServerConfig, canaries: Mapping[str, Canary], flags: Fields) -> None:
        """`config` and `canaries` are as the operator gave them. `flags` say how the config is read."""
        self._file = f"edits/{hashlib.sha256(origin.encode()).hexdigest()}.json"
        self._configured = _snapshot(config, canaries)
        # Without a file, the command line is the config: a folder that appears under its PATH does not change it.
        self._basis: Fields = self._configured | flags | ({} if flags["in_file"] else {"models": {}})

    def restore(
        self, config: ModelServerConfig, canaries: Mapping[str, Canary]
    ) -> tuple[ModelServerConfig, Mapping[str, Canary]]:
        """At start-up. Gives both with the edits made again, and forgets edits that were made to another config."""
        try:
            stored = self._read()
            names = listing(stored["models"].keys() | stored["canaries"].keys())
            edited = _with_models(config, stored["models"])
            changed = {name: fields and Canary(**fields) for name, fields in stored["canaries"].items()}
        except (ValueError, TypeError, KeyError, AttributeError, ParseError):
            log.warning("The admin API's stored changes are damaged, and are dropped. Make any rollback again.")
        else:
            if stored["basis"] == self._basis:
                if names:
                    log.warning(
                        "Keeping the admin API's changes to %s, until the config changes. To drop them, delete %s.",
                        names, " and ".join(str(path) for path in state.paths(self._file)),
                    )  # fmt: skip
                return edited, {name: canary for name, canary in {**canaries, **changed}.items() if canary}
            log.warning("The config has changed, so the admin API's changes to %s are dropped.", names)
        state.remove(self._file)
        return config, canaries

    def keep(self, name: str, config: ModelServerConfig, canaries: Mapping[str, Canary]) -> None:
        """One model's entry and canary, as they now are."""
        stored, now = self._own(), _snapshot(config, canaries)
        for kind in ("canaries",) if self._basis["polled"] else _KINDS:  # a polled file has the last word on models
            stored[kind][name] = now[kind].get(name)
            if stored[kind][name] == self._configured[kind].get(name):
                del stored[kind][name]
        self._write(stored)

    def drop_replaced(self, config: ModelServerConfig) -> None:
        """After a reload call, which gave this config."""
        stored, now = self._own(), _snapshot(config, {})["models"]
        if replaced := [name for name, entry in stored["models"].items() if entry != now.get(name)]:
            log.warning("A reload has replaced the admin API's changes to %s.", listing(replaced))
            self._write(stored | {"models": {n: e for n, e in stored["models"].items() if n not in replaced}})

    def _own(self) -> Fields:
        try:
            stored = self._read()
            return stored if stored["basis"] == self._basis else self._empty()
        except (ValueError, TypeError, KeyError):
            return self._empty()

    def _empty(self) -> Fields:
        return {"basis": self._basis, "models": {}, "canaries": {}}

    def _read(self) -> Fields:
        data = state.read(self._file)
        return self._empty() if data is None else self._empty() | json.loads(data)

    def _write(self, stored: Fields) -> None:
        if any(stored[kind] for kind in _KINDS):
            state.write(self._file, json.dumps(stored, indent=1).encode(), "the admin API's changes")
        else:
            state.remove(self._file)


def _snapshot(config: ModelServerConfig, canaries: Mapping[str, Canary]) -> Fields:
    entries, models = model_entries(config), {}
    for model in ModelServerConfig.FromString(config.SerializeToString()).model_config_list.config:
        model.ClearField("logging_config")  # only the config file can set it
        model.base_path = entries[model.name].base_path  # a restart may have another working folder
        models[model.name] = MessageToDict(model, preserving_proto_field_name=True)
    return {"models": models, "canaries": {name: canary._asdict() for name, canary in canaries.items()}}


def _with_models(config: ModelServerConfig, changed: Fields) -> ModelServerConfig:
    configured = {model.name: model for model in config.model_config_list.config}
    edited = ModelServerConfig(model_config_list={"config": [m for m in configured.values() if m.name not in changed]})
    for fields in filter(None, changed.values()):
        model = ParseDict(fields, edited.model_config_list.config.add())
        if model.name in configured and configured[model.name].HasField("logging_config"):
            model.logging_config.CopyFrom(configured[model.name].logging_config)
    return edited
