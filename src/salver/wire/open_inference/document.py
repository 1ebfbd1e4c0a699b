"""The JSON of an Open Inference request as Python values. Flat lists of numbers may come back as arrays."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from salver.errors import InvalidArgument
from salver.wire.dtypes import FLOATS, Array
from salver.wire.json.fast import DOUBTS, HAS_SIMDJSON, parse_lazily
from salver.wire.json.limits import check_json
from salver.wire.json.tensors import fits, narrowed
from salver.wire.limits import MAX_FILLED_BYTES
from salver.wire.open_inference.tensors import DTYPE_OF
from salver.wire.text import as_text

if HAS_SIMDJSON:
    import simdjson

_WORTH_SIMDJSON = 512  # bytes
_BINARY_ADVICE = " If tensors follow the JSON, give its length in Inference-Header-Content-Length."


def read_document(text: bytes, max_filled_bytes: int = MAX_FILLED_BYTES) -> Any:
    check_json(text, max_filled_bytes)
    if HAS_SIMDJSON and len(text) > _WORTH_SIMDJSON:
        with suppress(*DOUBTS):
            return fast_document(text)
    return plain_document(text)


def plain_document(text: bytes) -> Any:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    try:
        return json.loads(as_text(text, "strict"))  # slower, but it takes the bare NaN and Infinity that clients write
    except json.JSONDecodeError as error:
        advice = _BINARY_ADVICE if error.msg == "Extra data" else ""
        reason = f"{error.msg.removesuffix(' at')} at offset {error.pos}.{advice}"
    except UnicodeDecodeError as error:
        reason = f"byte {error.start} is not UTF-8.{_BINARY_ADVICE}"
    except ValueError:
        reason = "an integer has thousands of digits."
    raise InvalidArgument(f"The request is not valid JSON: {reason}")


def fast_document(text: bytes) -> dict[str, Any]:
    """With no Python object for each number. It never decides that a request is wrong: it raises one of `DOUBTS`."""
    root = parse_lazily(text)
    document = _members(root, but="inputs")
    inputs = document["inputs"] = [_tensor(entry) for entry in root["inputs"]]
    # simdjson flattens nested lists without a word, so the text must open no list that is not accounted for.
    lists = [root["inputs"], *(tensor["shape"] for tensor in inputs), *(tensor["data"] for tensor in inputs)]
    lists += [document["outputs"]] if "outputs" in document else []
    if text.count(b"[") != len(lists) or not all(type(each) in (list, np.ndarray, simdjson.Array) for each in lists):
        raise ValueError
    return document


def _members(members: Any, but: str) -> dict[str, Any]:
    keys = list(members.keys())
    if len(set(keys)) != len(keys) or any("\0" in key for key in keys):  # simdjson would look up the wrong one
        raise ValueError
    return {key: _plain(members[key]) for key in keys if key != but}


def _plain(value: Any) -> Any:
    if type(value) is simdjson.Array:
        return value.as_list()
    return value.as_dict() if type(value) is simdjson.Object else value


def _tensor(entry: Any) -> dict[str, Any]:
    tensor = _members(entry, but="data")
    return tensor | {"data": _flat_values(entry["data"], tensor["datatype"])}


def _flat_values(data: Any, datatype: str) -> Array | list[Any]:
    dtype = DTYPE_OF[datatype]
    if dtype.numpy in FLOATS:
        return narrowed(np.frombuffer(data.as_buffer(of_type="d")), dtype)
    if dtype.numpy.kind not in "iu":
        values: list[Any] = data.as_list()
        return values
    integers = np.frombuffer(data.as_buffer(of_type="i"), np.int64)
    if not fits(int(integers.min()), int(integers.max()), dtype):
        raise ValueError
    return integers.astype(dtype.numpy, copy=False)
