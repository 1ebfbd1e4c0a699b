"""The forms that a model config can be handed to `reload` in."""

import re
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from salver.errors import InvalidArgument
from salver.model.casting import is_message
from salver.model.files import read_bytes
from salver.wire.proto.messages import ModelServerConfig
from salver.wire.text import as_text


def server_config(config: Any) -> ModelServerConfig:
    if is_message(config, "tensorflow.serving.ModelServerConfig"):
        return ModelServerConfig.FromString(config.SerializeToString())  # it may be of the official class
    if isinstance(config, PathLike):
        return _parsed(as_text(read_bytes(Path(config))), fspath(config))
    if isinstance(config, str):
        if config.strip() and not re.search("[{<]", config):
            raise InvalidArgument("The text is not a model config. To send a file, pass a pathlib.Path.")
        return _parsed(config, "The text")
    if isinstance(config, Mapping) and all(isinstance(path, str | PathLike) for path in config.values()):
        models = [
            {"name": str(name), "base_path": fspath(path), "model_platform": "tensorflow"}
            for name, path in config.items()
        ]
        return ModelServerConfig(model_config_list={"config": models})
    raise InvalidArgument(
        "A config is a dict of model names to base paths, a config file's Path or text, or a ModelServerConfig."
    )


def _parsed(text: str, source: str) -> ModelServerConfig:
    from salver.wire.proto.config_text import parse_config  # slow to import, and few clients reload

    return parse_config(text, ModelServerConfig, f"{source} is not a model config")
