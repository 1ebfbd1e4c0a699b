"""Arrays and examples as the JSON that TF Serving's REST API reads, and its JSON as arrays."""

import base64
import json
from typing import Any

import numpy as np
import orjson

from salver.errors import InvalidArgument, Unimplemented
from salver.model.casting import cast
from salver.model.composites import as_rows
from salver.model.feeds import first_element
from salver.savedmodel.specs import TensorSpec
from salver.wire.dtypes import BY_NAME, BY_NUMPY, STRING, Array
from salver.wire.json.document import is_b64
from salver.wire.json.replies import b64_object, predict_reply
from salver.wire.proto.messages import Example
from salver.wire.uneven import Ragged, split_lists


def parse_reply(reply: bytes) -> Any:
    try:
        return orjson.loads(reply)
    except orjson.JSONDecodeError:
        # TF Serving writes bare NaN and Infinity, and strings' bytes as they are, UTF-8 or not.
        return json.loads(reply.decode(errors="surrogateescape"))


def numbers_json(array: Array) -> bytes:
    """Real numbers or booleans, each in the fewest digits that read back the same."""
    if array.dtype.kind not in "biu" and array.dtype != np.float64:
        array = array.astype(np.float32 if "float" in BY_NUMPY[array.dtype].name else np.int32, copy=False)
    # The server's writer, which knows about NaN. A lone output's reply is its tensor, wrapped.
    return predict_reply({"": np.require(array, requirements="A")}, in_rows=False)[len(b'{"outputs":') : -1]


def tensor_json(array: Array) -> orjson.Fragment:
    if array.dtype == STRING.numpy:
        return orjson.Fragment(orjson.dumps(array.tolist(), default=b64_object))
    if array.dtype.kind == "c":
        raise Unimplemented("JSON has no complex numbers, so REST cannot carry them. Call the server's gRPC port.")
    return orjson.Fragment(numbers_json(array))


def example_json(serialized: bytes) -> dict[str, list[Any]]:
    """For `json.dumps`, which writes a float with a point: over REST it is the literal that sets a feature's kind."""
    features = {}
    for name, feature in Example.FromString(serialized).features.feature.items():
        kind = feature.WhichOneof("kind")
        values = getattr(feature, kind).value[:] if kind else []
        features[name] = [b64_object(value) for value in values] if kind == "bytes_list" else values
    return features


def tensor_from_json(value: Any, spec: TensorSpec) -> Array:
    """Raises InvalidArgument if the values are not of the spec's dtype."""
    if spec.dtype not in BY_NAME:
        raise InvalidArgument(f"its dtype is {spec.dtype}.")
    if spec.layout:
        values, splits = split_lists(value, spec.uneven_levels)
        return as_rows(Ragged(tensor_from_json(values, TensorSpec("", spec.dtype, None)), splits))
    if isinstance(first_element(value), float) and "float" not in spec.dtype:  # however whole it is
        raise InvalidArgument(f"it holds floats, not {spec.dtype} values.")
    array = cast(_decoded(value) if spec.dtype == "string" else value, BY_NAME[spec.dtype])
    if array.size == 0 and spec.shape is not None:  # `[]` hides every dim after the empty one
        return array.reshape(*array.shape, *(max(size, 0) for size in spec.shape[array.ndim :]))
    return array


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(element) for element in value]
    return base64.b64decode(value["b64"]) if is_b64(value) else value
