"""A Predict request whose body is a file."""

import re

from salver.api.rest.messages import RestRequest
from salver.errors import InvalidArgument, clip, listing
from salver.model.names import choose_signature
from salver.servables.servable import Servable
from salver.wire.dtypes import Array, string_array

# TF Serving ignores the type, so its clients send JSON under any.
_JSON_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_FILE_TYPE = re.compile(rb"(image|audio|video)/|text/(csv|html|markdown)|application/(octet-stream|pdf|zip)", re.I)


def is_file(request: RestRequest) -> bool:
    return bool(_FILE_TYPE.match(request.headers.get(b"content-type", b""))) and not _JSON_OBJECT.match(request.body)


def file_input(servable: Servable, body: bytes) -> tuple[str, dict[str, Array], bool]:
    """The signature, its one input, and whether that is a batch."""
    name = choose_signature(servable.model.signatures, None)
    specs = servable.model.signatures[name].inputs
    if [spec.dtype for spec in specs.values()] != ["string"]:
        raise InvalidArgument(
            f"A file can be the body only for a model with one input, of bytes. {clip(servable.name)} takes "
            f"{listing(f'{alias} {spec}' for alias, spec in specs.items())}. "
            "Send JSON, or export it with --image_bytes."
        )
    if not body:
        raise InvalidArgument("The body is empty. With curl, write --data-binary @FILE.")
    [(alias, spec)] = specs.items()
    rank = 1 if spec.shape is None else len(spec.shape)
    return name, {alias: string_array([body], (1,) * rank)}, rank > 0
