"""A PredictRequest that matches a template is read as protobuf reads it. The first two bytes pick what changes."""

from collections.abc import Iterator, Mapping

import numpy as np
from google.protobuf.message import DecodeError

from fuzz.harness import fuzz
from salver.errors import SalverError
from salver.wire.dtypes import Array
from salver.wire.proto.fields import field
from salver.wire.proto.messages import Message, PredictRequest
from salver.wire.proto.request_templates import RequestTemplates
from salver.wire.proto.tensors import from_proto, tensor_map


def seeds() -> Iterator[bytes]:
    for content in False, True:
        for inputs in {"a": np.ones((2, 3), np.float32)}, {"a": np.array(1.0), "b": np.int32([1, 2])}:
            yield b"\x20\x01" + field(1, field(1, b"m")) + b"".join(tensor_map(2, inputs, content=content)) + b"\x1a\1y"


def check(data: bytes) -> None:
    first, templates = data[2:], RequestTemplates[Message]()
    try:
        rest, inputs = _parsed(first)
    except (DecodeError, SalverError):
        return
    templates.learn(first, inputs, rest)
    if first and templates.match(first):
        second = bytearray(first)
        second[data[0] % len(first)] ^= data[1]
        if found := templates.match(bytes(second)):
            rest, inputs = _parsed(bytes(second))
            assert (found[0], _exactly(found[1])) == (rest, _exactly(inputs))


def _parsed(data: bytes) -> tuple[Message, dict[str, Array]]:
    request = PredictRequest.FromString(data)
    inputs = {alias: from_proto(tensor) for alias, tensor in request.inputs.items()}
    request.ClearField("inputs")
    return request, inputs


def _exactly(inputs: Mapping[str, Array]) -> object:
    return {alias: (array.dtype, array.shape, array.tobytes()) for alias, array in inputs.items()}


if __name__ == "__main__":
    fuzz(check, seeds)
