"""The Open Inference Protocol's ModelInfer messages."""

from collections.abc import Mapping
from functools import lru_cache, partial

import numpy as np

from salver.errors import InvalidArgument
from salver.wire.dtypes import STRING, Array, DType, string_array
from salver.wire.json.tensors import fits
from salver.wire.limits import MAX_FILLED_BYTES, Allowance
from salver.wire.open_inference.request import InferRequest
from salver.wire.open_inference.tensors import checked_shape, dtype_for, from_raw, shaped, to_raw
from salver.wire.proto.fields import field, field_head
from salver.wire.proto.messages import InferParameter, ModelInferRequest, ModelInferResponse

_ID, _RAW_OUTPUT = (ModelInferResponse.DESCRIPTOR.fields_by_name[name].number for name in ("id", "raw_output_contents"))
# Each datatype's field of InferTensorContents, and the type of that field. FP16 and BF16 have none.
_CONTENTS: dict[str, tuple[str, type]] = {
    "BOOL": ("bool_contents", np.bool_),
    **dict.fromkeys(("INT8", "INT16", "INT32"), ("int_contents", np.int32)),
    "INT64": ("int64_contents", np.int64),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), ("uint_contents", np.uint32)),
    "UINT64": ("uint64_contents", np.uint64),
    "FP32": ("fp32_contents", np.float32),
    "FP64": ("fp64_contents", np.float64),
    "BYTES": ("bytes_contents", object),
}


def read_request(message: ModelInferRequest, max_filled_bytes: int = MAX_FILLED_BYTES) -> InferRequest:
    allowance = Allowance(max_filled_bytes)
    request, raws = InferRequest(message.id, _parameters(message.parameters)), message.raw_input_contents
    tensors = [(tensor, _parameters(tensor.parameters)) for tensor in message.inputs]
    # An input in shared memory has no raw entry, and gets an error of its own below.
    if raws and len(raws) != len(tensors) and not any("shared_memory_region" in each for _, each in tensors):
        raise InvalidArgument(
            f"The request has {len(tensors)} inputs and {len(raws)} raw_input_contents. "
            "Send one for each input, in the same order, or use `contents` for all."
        )
    for position, (tensor, parameters) in enumerate(tensors):
        raw = raws[position] if position < len(raws) else None
        request.add_input(tensor.name, parameters, partial(_array, tensor, raw, allowance))
    for output in message.outputs:
        request.add_output(output.name, _parameters(output.parameters))
    return request


def _parameters(parameters: Mapping[str, InferParameter]) -> dict[str, object]:
    return {name: _value(parameters[name]) for name in parameters} if parameters else {}


def _value(parameter: InferParameter) -> object:
    choice = parameter.WhichOneof("parameter_choice")
    return choice and getattr(parameter, choice)


def _array(tensor: ModelInferRequest.InferInputTensor, raw: bytes | None, allowance: Allowance) -> Array:
    dtype, shape = dtype_for(tensor.datatype), checked_shape(tensor.shape)
    if raw is None:
        return shaped(_typed_values(tensor, dtype), shape, allowance)
    if tensor.HasField("contents") and tensor.contents.ListFields():
        raise InvalidArgument("It has both `contents` and an entry in raw_input_contents. Send one of them.")
    return from_raw(raw, dtype, shape, allowance)


def _typed_values(tensor: ModelInferRequest.InferInputTensor, dtype: DType) -> Array:
    datatype = tensor.datatype
    if datatype not in _CONTENTS:
        raise InvalidArgument(f"{datatype} has no field in `contents`. Send every input in raw_input_contents.")
    name, carrier = _CONTENTS[datatype]
    if any(descriptor.name != name for descriptor, _ in tensor.contents.ListFields()):
        raise InvalidArgument(f"Its values are in the wrong field of `contents`. Put {datatype} in {name}.")
    if dtype is STRING:
        return string_array(tensor.contents.bytes_contents[:])
    values: Array = np.array(getattr(tensor.contents, name), carrier)
    if values.dtype != dtype.numpy and values.size and not fits(int(values.min()), int(values.max()), dtype):
        limits = np.iinfo(dtype.numpy)
        raise InvalidArgument(f"A value is out of range. {datatype} must be from {limits.min} to {limits.max}.")
    return values.astype(dtype.numpy, copy=False)


def write_reply(request: InferRequest, model: str, version: int, outputs: Mapping[str, Array]) -> bytes:
    """Always as raw contents: Triton's clients read nothing else."""
    sent = list(request.as_asked(outputs))
    pieces = [_head(model, version, tuple([(each.name, each.datatype, each.array.shape) for each in sent]))]
    if request.id:
        pieces.append(field(_ID, request.id.encode()))
    for output in sent:
        raw = to_raw(output.array)
        pieces += (field_head(_RAW_OUTPUT, len(raw)), raw)
    return b"".join(pieces)


@lru_cache(maxsize=1024)
def _head(model: str, version: int, outputs: tuple[tuple[str, str, tuple[int, ...]], ...]) -> bytes:
    described = [{"name": name, "datatype": datatype, "shape": shape} for name, datatype, shape in outputs]
    return ModelInferResponse(model_name=model, model_version=str(version), outputs=described).SerializeToString()
