"""Open Inference requests: each is read or refused with a SalverError, and what is read can be written back.

The first byte picks the form: JSON, JSON with binary tensors after a NUL, gRPC, or one raw tensor.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import orjson

from fuzz.harness import fuzz
from salver.api.grpc.call import parse
from salver.errors import SalverError
from salver.wire.dtypes import STRING, Array, string_array
from salver.wire.json.limits import check_json
from salver.wire.limits import MAX_RANK, Allowance
from salver.wire.open_inference import grpc as open_inference_grpc
from salver.wire.open_inference import rest as open_inference_rest
from salver.wire.open_inference.document import fast_document, plain_document
from salver.wire.open_inference.request import InferRequest
from salver.wire.open_inference.tensors import DTYPE_OF, from_raw, to_raw
from salver.wire.proto.messages import ModelInferRequest

_JSON, _BINARY, _GRPC, _RAW = range(4)
_DTYPES = list(DTYPE_OF.values())
_CONTENTS = {"INT8": "int_contents", "UINT16": "uint_contents", "FP32": "fp32_contents", "BYTES": "bytes_contents"}


def seeds() -> Iterator[bytes]:
    parameters = {"signature_name": "s", "timeout": 5, "binary_data_output": True, "sequence_id": 0}
    for position, (datatype, dtype) in enumerate(DTYPE_OF.items()):
        array = string_array([b"a", b"bc"], (1, 2)) if dtype is STRING else np.ones((1, 2), dtype.numpy)
        tensor, raw = {"name": "x", "datatype": datatype, "shape": [1, 2]}, to_raw(array)
        rows = [["a", {"b64": "YmM="}]] if dtype is STRING else array.tolist()
        outputs = [{"name": "x", "parameters": {"classification": 1, "binary_data": False}}]
        for data in (rows, rows[0]):
            yield bytes([_JSON]) + orjson.dumps({"id": "1", "inputs": [tensor | {"data": data}], "outputs": outputs})
        yield bytes([_JSON]) + orjson.dumps({"inputs": [tensor | {"shape": [0, 99999], "data": []}]})
        sized = tensor | {"parameters": {"binary_data_size": len(raw)}}
        yield bytes([_BINARY]) + orjson.dumps({"inputs": [sized], "parameters": parameters}) + b"\0" + raw
        yield bytes([_RAW, position, 2]) + raw
        messages = [{"inputs": [tensor], "raw_input_contents": [raw], "parameters": {"timeout": {"int64_param": 5}}}]
        if datatype in _CONTENTS:
            typed = tensor | {"contents": {_CONTENTS[datatype]: array.ravel().tolist()}}
            classes = {"name": "x", "parameters": {"classification": {"int64_param": 1}}}
            messages.append({"id": "1", "inputs": [typed], "outputs": [classes]})
        for fields in messages:
            yield bytes([_GRPC]) + ModelInferRequest(**fields).SerializeToString()


def check(data: bytes) -> None:
    form, body = data[0] % 4 if data else _JSON, data[1:]
    if form == _JSON:
        _compare_readers(body)
    with suppress(SalverError):
        if form == _RAW:
            _check_raw(body)
        elif form == _GRPC:
            _echo(open_inference_grpc.read_request(parse(ModelInferRequest, body)))
        else:
            text, _, tensors = body.partition(b"\0") if form == _BINARY else (body, b"", b"")
            _echo(open_inference_rest.read_request(text + tensors, b"%d" % len(text) if form == _BINARY else None))


def _compare_readers(text: bytes) -> None:
    try:
        check_json(text)
        fast = fast_document(text)
    except (SalverError, ValueError, TypeError, LookupError, AttributeError, RuntimeError, OverflowError):
        return
    assert _outcome(fast) == _outcome(plain_document(text))


def _outcome(document: object) -> object:
    try:
        request = open_inference_rest.request_from(document, memoryview(b""), Allowance())
    except SalverError as error:
        return str(error)
    arrays = {name: _exactly(array) for name, array in request.inputs.items()}
    return request.id, request.signature, request.timeout, request.outputs, arrays


def _check_raw(body: bytes) -> None:
    if len(body) >= 2:
        dtype, raw = _DTYPES[body[0] % len(_DTYPES)], body[2:]
        assert to_raw(from_raw(raw, dtype, (body[1],), Allowance())) == raw or dtype.name == "bool"


def _echo(request: InferRequest) -> None:
    """As if the model gave its inputs back."""
    for array in request.inputs.values():
        assert array.ndim <= MAX_RANK and array.flags.aligned
        assert np.prod([size for size in array.shape if size], dtype=object) < 2**40
    if request.outputs.keys() <= request.inputs.keys() and all(map(_is_plain_name, request.inputs)):
        open_inference_grpc.write_reply(request, "model", 1, request.inputs)
        content, length = open_inference_rest.write_reply(request, "model", 1, request.inputs)
        assert len(plain_document(content[:length])["outputs"]) == len(request.outputs or request.inputs)


def _is_plain_name(name: str) -> bool:
    """A real output's name comes from a proto, so it is valid Unicode."""
    return name.encode(errors="replace").decode() == name


def _exactly(array: Array) -> object:
    return array.dtype, array.shape, to_raw(array)


if __name__ == "__main__":
    fuzz(check, seeds)
