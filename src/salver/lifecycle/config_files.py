"""Reading a config file in protobuf's text format."""

from pathlib import Path
from typing import Any

from salver.errors import NotFound, PermissionDenied
from salver.wire.proto.config_text import parse_config
from salver.wire.proto.messages import Message
from salver.wire.text import as_text


def read_config(path: Path, message_class: Any) -> Message:
    try:
        text = as_text(path.read_bytes())
    except OSError as error:
        kind = PermissionDenied if isinstance(error, PermissionError) else NotFound
        raise kind(f"Invalid protobuf file: cannot read {path}: {error.strerror}.") from None
    return parse_config(text, message_class, f"Invalid protobuf file: {path}")
