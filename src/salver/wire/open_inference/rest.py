"""The bodies of an Open Inference call over REST: JSON, and after it any tensors of the binary extension."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import orjson

from salver.errors import InvalidArgument, Unimplemented, clip
from salver.wire.dtypes import FLOATS, Array, shape_text
from salver.wire.json.replies import dumps_with_room
from salver.wire.json.tensors import to_array
from salver.wire.limits import MAX_FILLED_BYTES, Allowance
from salver.wire.open_inference.document import read_document
from salver.wire.open_inference.request import InferRequest, Output, parameter
from salver.wire.open_inference.tensors import checked_shape, dtype_for, from_raw, shaped, to_raw

_FORM = '{"inputs": [{"name": "x", "datatype": "FP32", "shape": [2], "data": [1.0, 2.0]}]}'
_HEADER = "Inference-Header-Content-Length"


class Body(NamedTuple):
    content: bytes
    json_length: int | None  # None if all of it is JSON


class _BinaryData:
    """The bytes after the JSON, which the inputs take in turn."""

    def __init__(self, data: memoryview) -> None:
        self.rest = data

    def take(self, size: int) -> memoryview:
        if size > len(self.rest):
            raise InvalidArgument(
                f"Its binary_data_size is {size:,}, but only {len(self.rest):,} bytes are left in the body. "
                f"Check the sizes, and {_HEADER}."
            )
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken


def read_request(body: bytes, length_header: bytes | None, max_filled_bytes: int = MAX_FILLED_BYTES) -> InferRequest:
    length = len(body) if length_header is None else _json_length(length_header.strip(), len(body))
    document = read_document(body[:length], max_filled_bytes)
    return request_from(document, memoryview(body)[length:], Allowance(max_filled_bytes))


def _json_length(header: bytes, most: int) -> int:
    if not (header.isdigit() and len(header) < 20 and int(header) <= most):
        raise InvalidArgument(
            f"{_HEADER} is '{clip(header.decode(errors='replace'))}', and the body has {most:,} bytes. "
            "Give the length of the JSON at its start, before any compression."
        )
    if int(header) == 0:
        raise Unimplemented("A body of raw bytes alone is not supported. Put the request's JSON before them.")
    return int(header)


def request_from(document: Any, binary_data: memoryview, allowance: Allowance) -> InferRequest:
    if type(document) is not dict or "inputs" not in document:
        raise InvalidArgument(f"The request must be a JSON object with a list of inputs, such as {_FORM}.")
    request, binary = InferRequest(_id(document.get("id")), _parameters(document)), _BinaryData(binary_data)
    for tensor in _named_objects(document, "inputs"):
        parameters = _parameters(tensor)
        request.add_input(tensor["name"], parameters, partial(_array, tensor, parameters, binary, allowance))
    if binary.rest:
        raise InvalidArgument(
            f"The body has {len(binary.rest):,} bytes that no input claims. Check each input's binary_data_size."
        )
    for output in _named_objects(document, "outputs"):
        request.add_output(output["name"], _parameters(output))
    return request


def _id(value: Any) -> str:
    if value is None:
        return ""
    # Half of a surrogate pair could not be written in the reply.
    if type(value) is not str or value.encode(errors="replace").decode() != value:
        raise InvalidArgument("The request's id must be a string of valid Unicode.")
    return value


def _parameters(holder: dict[str, Any]) -> dict[str, Any]:
    """Generated clients write null for what is not set, here and elsewhere."""
    parameters = holder.get("parameters")
    if parameters is None:
        return {}
    if type(parameters) is not dict:
        raise InvalidArgument('`parameters` must be a JSON object, such as {"signature_name": "serving_default"}.')
    return {name: value for name, value in parameters.items() if value is not None}


def _named_objects(document: dict[str, Any], key: str) -> list[dict[str, Any]]:
    entries = [] if document.get(key) is None else document[key]
    if type(entries) is not list or not all(type(each) is dict and type(each.get("name")) is str for each in entries):
        raise InvalidArgument(f"`{key}` must be a list of objects that each have a name. A request looks like {_FORM}.")
    return entries


def _array(tensor: dict[str, Any], parameters: Mapping[str, Any], binary: _BinaryData, allowance: Allowance) -> Array:
    dtype, dims, data = dtype_for(tensor.get("datatype")), tensor.get("shape"), tensor.get("data")
    if type(dims) is not list:
        raise InvalidArgument("It needs a shape, as a list: [1, 784], or [] for a scalar.")
    shape = checked_shape(dims)
    if ("binary_data_size" in parameters) == (data is not None):
        raise InvalidArgument("Give its values either in `data` or by the parameter binary_data_size.")
    if data is None:
        return from_raw(binary.take(parameter(parameters, "binary_data_size", 0)), dtype, shape, allowance)
    values = data if type(data) is np.ndarray else to_array(data, dtype)
    if values.ndim > 1 and values.shape != shape[: None if values.size else values.ndim]:
        raise InvalidArgument(
            f"Its data is nested as {shape_text(values.shape)}, but its shape is {shape_text(shape)}. "
            "Nest it as the shape says, or send one flat list."
        )
    return shaped(values, shape, allowance)


def write_reply(request: InferRequest, model: str, version: int, outputs: Mapping[str, Array]) -> Body:
    described, raws, written = [], [], []
    for output in request.as_asked(outputs):
        entry: dict[str, Any] = {"name": output.name, "datatype": output.datatype, "shape": output.array.shape}
        if output.binary:
            raws.append(to_raw(output.array))
            entry["parameters"] = {"binary_data_size": len(raws[-1])}
        else:
            entry["data"] = _json_values(output)
            written.append(output.array.ravel())
        described.append(entry)
    identity = {"id": request.id} if request.id else {}
    reply = {"model_name": model, "model_version": str(version), **identity, "outputs": described}
    text = dumps_with_room(reply, written)
    return Body(b"".join([text, *raws]), len(text) if raws else None)


def _json_values(output: Output) -> Any:
    flat = output.array.ravel()
    if flat.dtype.hasobject:
        try:
            return [element.decode() for element in flat.tolist()]
        except UnicodeDecodeError:
            raise InvalidArgument(
                f"Output '{clip(output.name)}' holds bytes that are not UTF-8, so JSON cannot carry it. "
                "Ask for it with the parameter binary_data."
            ) from None
    if flat.dtype in FLOATS:
        flat = flat.astype(np.float32) if flat.itemsize == 2 else flat
        if not np.isfinite(flat).all():  # orjson would write null
            return orjson.Fragment(json.dumps(flat.tolist(), separators=(",", ":")))
    return flat
