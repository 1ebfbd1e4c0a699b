"""The forms that a model config can be handed to `reload` in."""

from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from salver.errors import InvalidArgument, clip
from salver.model.casting import is_message
from salver.model.files import read_bytes
from salver.wire.messages import Message, ModelServerConfig


def server_config(config: Any) -> Message:
    if is_message(config, "tensorflow.serving.ModelServerConfig"):
        return config
    if isinstance(config, PathLike):
        return _parsed(read_bytes(Path(config)).decode("utf-8-sig", errors="replace"), fspath(config))
    if isinstance(config, str):
        return _parsed(config, "The config", " To send a file, pass a pathlib.Path." if "{" not in config else "")
    if isinstance(config, Mapping) and all(isinstance(path, str | PathLike) for path in config.values()):
        models = [
            {"name": str(name), "base_path": fspath(path), "model_platform": "tensorflow"}
            for name, path in config.items()
        ]
        return ModelServerConfig(model_config_list={"config": models})
    raise InvalidArgument(
        "A config is a dict of model names to base paths, a config file's Path or text, or a ModelServerConfig."
    )


def _parsed(text: str, source: str, hint: str = "") -> Message:
    from google.protobuf import text_format  # slow to import, and few clients reload

    try:
        return text_format.Parse(text, ModelServerConfig())
    except text_format.ParseError as error:
        raise InvalidArgument(f"{source} is not a model config: {clip(str(error), 300)}{hint}") from None
