"""Requests as bytes, and replies as arrays.

The message classes come from the official descriptors and not from Salver's, so that a mistake in Salver's codecs
cannot hide here.
"""

import base64
import functools
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message_factory

from benchmarks import store
from benchmarks.samples import Features, Tensor

Answer = dict[str, Tensor]

# DataType's number: NumPy's type, and TensorProto's field for it.
_DTYPES = {1: ("float32", "float_val"), 3: ("int32", "int_val"), 7: ("object", "string_val"), 9: ("int64", "int64_val")}
_DTYPE_NUMBERS = {name: number for number, (name, _) in _DTYPES.items()}
_FEATURE_LISTS = {bytes: "bytes_list", int: "int64_list", float: "float_list"}


@functools.cache
def _classes() -> dict[str, Any]:
    files = descriptor_pb2.FileDescriptorSet.FromString(store.fetch(store.DESCRIPTORS).read_bytes())
    return message_factory.GetMessages(files.file)


def _message(name: str) -> Any:
    return _classes()[f"tensorflow.serving.{name}"]


@dataclass(frozen=True)
class Predict:
    inputs: dict[str, Tensor]
    method = "Predict"

    def to_grpc(self, model: str) -> bytes:
        spec = {"name": model, "signature_name": "serving_default"}
        inputs = {name: _tensor(value) for name, value in self.inputs.items()}
        return bytes(_message("PredictRequest")(model_spec=spec, inputs=inputs).SerializeToString())

    def to_rest(self) -> bytes:
        columns = [value.tolist() for value in self.inputs.values()]
        named = (dict(zip(self.inputs, row, strict=True)) for row in zip(*columns, strict=True))
        return json.dumps({"instances": columns[0] if len(columns) == 1 else list(named)}, default=_string).encode()

    def from_grpc(self, reply: bytes) -> Answer:
        outputs = _message("PredictResponse").FromString(reply).outputs
        return _named({name: _array(tensor) for name, tensor in outputs.items()})

    def from_rest(self, reply: bytes) -> Answer:
        rows = json.loads(reply)["predictions"]
        if not isinstance(rows[0], dict):
            return _named({"": np.array(rows)})
        return _named({name: np.array([row[name] for row in rows]) for name in rows[0]})


@dataclass(frozen=True)
class Classify:
    examples: list[Features]
    context: Features
    method = "Classify"

    def to_grpc(self, model: str) -> bytes:
        examples = {"examples": [_example(each) for each in self.examples], "context": _example(self.context)}
        request = _message("ClassificationRequest")(
            model_spec={"name": model}, input={"example_list_with_context": examples}
        )
        return bytes(request.SerializeToString())

    def to_rest(self) -> bytes:
        return json.dumps({"context": self.context, "examples": self.examples}).encode()

    def from_grpc(self, reply: bytes) -> Answer:
        results = _message("ClassificationResponse").FromString(reply).result.classifications
        return _classifications([[(each.label, each.score) for each in result.classes] for result in results])

    def from_rest(self, reply: bytes) -> Answer:
        return _classifications(json.loads(reply)["results"])


Query = Predict | Classify


def _named(outputs: Answer) -> Answer:
    # REST does not name a lone output.
    return outputs if len(outputs) > 1 else {"output": next(iter(outputs.values()))}


def _tensor(value: Tensor) -> dict[str, Any]:
    """Numbers go in tensor_content, as tf.make_tensor_proto sends them."""
    return {
        "dtype": _DTYPE_NUMBERS[value.dtype.name],
        "tensor_shape": {"dim": [{"size": size} for size in value.shape]},
        **({"string_val": value.tolist()} if value.dtype == object else {"tensor_content": value.tobytes()}),
    }


def _string(data: bytes) -> str | dict[str, str]:
    return data.decode() if data.isascii() else {"b64": base64.b64encode(data).decode()}


def _array(tensor: Any) -> Tensor:
    dtype, field = _DTYPES[tensor.dtype]
    content = tensor.tensor_content
    flat = np.frombuffer(content, dtype) if content else np.array(getattr(tensor, field), dtype)
    return flat.reshape([dim.size for dim in tensor.tensor_shape.dim])


def _example(features: Features) -> dict[str, Any]:
    encoded = {}
    for name, value in features.items():
        items = value if isinstance(value, list) else [value.encode() if isinstance(value, str) else value]
        encoded[name] = {_FEATURE_LISTS[type(items[0])]: {"value": items}}
    return {"features": {"feature": encoded}}


def _classifications(results: list[list[tuple[str, float]]]) -> Answer:
    return {
        "labels": np.array([[label for label, _ in classes] for classes in results]),
        "scores": np.array([[score for _, score in classes] for classes in results]),
    }
