"""Reading a config file in protobuf's text format."""

from pathlib import Path
from typing import TypeVar

from salver.errors import NotFound, PermissionDenied
from salver.wire.proto.config_text import parse_config
from salver.wire.proto.messages import Message
from salver.wire.text import as_text

_Config = TypeVar("_Config", bound=Message)


def read_config(path: Path, message_class: type[_Config]) -> _Config:
    try:
        text = as_text(path.read_bytes())
    except OSError as error:
        kind = PermissionDenied if isinstance(error, PermissionError) else NotFound
        raise kind(f"Invalid protobuf file: cannot read {path}: {error.strerror}.") from None
    return parse_config(text, message_class, f"Invalid protobuf file: {path}")
