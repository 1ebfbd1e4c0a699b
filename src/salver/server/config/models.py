"""The first ModelServerConfig: from a config file, a PATH, two flags, or the environment."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from salver.errors import InvalidArgument, clip, encodable, listing
from salver.formats.search import is_base_path, models_in, visible_folders
from salver.formats.table import holds_model, no_model_error
from salver.lifecycle.config_files import read_config
from salver.log import log
from salver.savedmodel.reader import unreadable
from salver.savedmodel.versions import version_names, versions_in
from salver.server.config.arguments import Arguments
from salver.server.config.flags import Program
from salver.wire.proto.messages import ModelServerConfig

Entry = dict[str, Any]  # the fields of a ModelConfig


def first_config(arguments: Arguments, path: str | None, environment: Mapping[str, str]) -> ModelServerConfig:
    if path is not None and (arguments["model_config_file"] or arguments["model_base_path"]):
        raise InvalidArgument("Give a PATH, --model_base_path or --model_config_file, but only one of them.")
    if arguments["model_config_file"]:
        return read_config(Path(arguments["model_config_file"]), ModelServerConfig)
    name = arguments.given.get("model_name")
    entries = [_entry_from_flags(arguments, environment)] if path is None else _entries_at(path, bool(name))
    if name:
        if len(entries) > 1:
            names = listing(entry["name"] for entry in entries)
            raise InvalidArgument(f"--model_name names one model, but {path} holds several: {names}. Point at one.")
        entries[0]["name"] = name
    try:
        return ModelServerConfig(model_config_list={"config": [{"model_platform": "tensorflow"} | e for e in entries]})
    except UnicodeError:
        raise InvalidArgument("A model's name or path is not valid UTF-8. Rename the folder.") from None


def _entry_from_flags(arguments: Arguments, environment: Mapping[str, str]) -> Entry:
    if arguments["model_base_path"]:
        return {"name": "default", "base_path": _located(arguments["model_base_path"])}
    name, base = environment.get("MODEL_NAME"), environment.get("MODEL_BASE_PATH")
    if name or base:
        name = name or "model"
        return {"name": name, "base_path": _located(f"{(base or '/models').rstrip('/')}/{name}")}
    if arguments.program is Program.SALVER:
        raise InvalidArgument("No model was named. Give its folder, as in: salver serve models/digits")
    raise InvalidArgument("Both server_options.model_base_path and server_options.model_config_file are empty!")


def config_origin(arguments: Arguments, path: str | None, config: ModelServerConfig) -> str:
    """Where the first config came from. It tells this server from the user's others, whatever its ports are."""
    if where := path or arguments["model_config_file"]:
        return ascii((_located(where), arguments.given.get("model_name")))
    (model,) = config.model_config_list.config
    return ascii((model.base_path, model.name))


def _located(path: str) -> str:
    """Links are not followed: a model keeps its link's name, and the link may be moved later."""
    return path if "://" in path else os.path.normpath(Path(path).absolute())


def _entries_at(text: str, named: bool) -> list[Entry]:
    if "://" in text:
        return [{"name": text.rstrip("/").rpartition("/")[2], "base_path": text}]
    path = Path(_located(text))
    try:
        if path.name in ("saved_model.pb", "saved_model.pbtxt") and path.is_file():
            path = path.parent
        if not path.is_dir():
            raise no_model_error(path)
        if holds_model(path):
            return [_single_version(path)]
        folders = [path] if is_base_path(path) else _model_folders(path, named)
    except OSError as error:
        raise unreadable(error) from None
    return [{"name": folder.name or "default", "base_path": str(folder)} for folder in folders]


def _model_folders(path: Path, named: bool) -> list[Path]:
    """One that cannot be served yet is a model all the same, so that it gets a status, and loads once it is mended."""
    models, folders = models_in(path), visible_folders(path)
    if not models:
        versions = versions_in(path)
        raise no_model_error(versions[max(versions)] if versions else next(filter(models_in, folders), path))
    for folder in sorted(set(folders) - set(models)):
        if named or encodable(folder.name) != folder.name:
            log.warning("Not serving %s", clip(str(no_model_error(folder)), 2000))
        else:
            models.append(folder)
    return models


def _single_version(folder: Path) -> Entry:
    """`models/digits/3` is version 3 of `digits`, and no other version is served."""
    for number in version_names([folder.name]):
        if versions_in(folder.parent).get(number) == folder and not holds_model(folder.parent):
            entry = {"name": folder.parent.name or "default", "base_path": str(folder.parent)}
            return entry | {"model_version_policy": {"specific": {"versions": [number]}}}
    return {"name": folder.name, "base_path": str(folder)}
