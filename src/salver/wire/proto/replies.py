"""A PredictResponse's arrays, taken from its bytes where they lie.

Protobuf would copy a packed `float_val` into a message, and NumPy would copy it out again, although on the wire it is
the array's own memory. Whatever is not encoded in the usual way is left to protobuf.
"""

from contextlib import suppress
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from salver.errors import SalverError
from salver.wire.dtypes import Array
from salver.wire.proto.fields import read_fields
from salver.wire.proto.messages import PredictResponse
from salver.wire.proto.tensors import Block, find_block, from_proto

_IN_PLACE_FROM = 128 << 10  # below this, protobuf's copies cost less than walking the fields in Python
_OUTPUT_TAG = 0x0A


class Prediction(NamedTuple):
    outputs: dict[str, Array]  # writable
    version: int | None


def read_prediction(reply: bytes) -> Prediction:
    """Takes over `reply`, whose memory the arrays may go on using. Raises protobuf's DecodeError."""
    return read_in_place(reply) if len(reply) >= _IN_PLACE_FROM else read_by_protobuf(reply)


def read_by_protobuf(reply: bytes) -> Prediction:
    response = PredictResponse.FromString(reply)
    arrays = {alias: from_proto(tensor) for alias, tensor in response.outputs.items()}
    outputs = {alias: array if array.flags.writeable else array.copy() for alias, array in arrays.items()}
    return Prediction(outputs, response.model_spec.version.value if response.model_spec.HasField("version") else None)


def read_in_place(reply: bytes) -> Prediction:
    views, rest, position = {}, [], 0
    with suppress(LookupError, SalverError):
        for tag, start, end in read_fields(reply, 0, len(reply)):
            if tag == _OUTPUT_TAG and (block := find_block(reply, start, end)):
                views[block.alias] = _view(reply, block)
            else:
                rest.append(memoryview(reply)[position:end])
            position = end
        if views:
            outputs, version = read_by_protobuf(b"".join(rest))
            if views.keys().isdisjoint(outputs):  # or their order decides which one counts
                return Prediction(views | outputs, version)
    return read_by_protobuf(reply)


def _view(reply: bytes, block: Block) -> Array:
    """Callers scale boxes and scores in place. Nobody else holds `reply`, so its memory is theirs to change.

    Reading 1,000,000 floats takes about 0.02 ms of CPU time this way, 0.15 ms with a copy of a read-only view, and
    0.3 ms through protobuf 7.37 (`time.process_time` around repeated reads of one reply, the least of nine rounds).
    """
    if block.end - block.start < _IN_PLACE_FROM:  # a small array must not keep a large reply alive
        return np.ndarray(block.shape, block.dtype, reply, block.start).copy()
    interface = np.frombuffer(reply, np.uint8).__array_interface__
    interface["data"] = (interface["data"][0], False)
    writable = np.asarray(SimpleNamespace(owner=reply, __array_interface__=interface))
    return np.ndarray(block.shape, block.dtype, writable, block.start)
