"""A `model.tflite` in LiteRT's interpreter, with the signatures that TF Serving would give it."""

import queue
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers
from google.protobuf.message import DecodeError

from salver.engines.backend import Threads, require_dtypes
from salver.errors import DataLoss, InvalidArgument, Unavailable, Unimplemented, clip, one_line
from salver.graph.traits import GraphTraits
from salver.savedmodel.reader import refuse_lfs_pointer, unreadable
from salver.savedmodel.signatures import DEFAULT_SIGNATURE, PREDICT_METHOD
from salver.wire.dtypes import BY_NUMPY, STRING, Array, DType
from salver.wire.proto.messages import SignatureDef

_SIGNATURES_ENTRY = b"signature_defs_metadata"
_OPS = schema.BuiltinOperator
_WRITERS = {_OPS.ASSIGN_VARIABLE, _OPS.HASHTABLE_IMPORT, _OPS.CUSTOM}
# An interpreter cannot be stopped, so a loop counts too: nothing may run on made-up input that might never end.
_IMPURE = _WRITERS | {_OPS.RANDOM_UNIFORM, _OPS.RANDOM_STANDARD_NORMAL, _OPS.MULTINOMIAL, _OPS.WHILE}
_MAX_RANK = 6  # XNNPACK's. LiteRT checks it only as it loads, and a tensor that is resized past it overruns a buffer.
# The readers of FlatBuffers and FlexBuffers check nothing, so damage shows as any of these.
_DAMAGE = (ValueError, RuntimeError, TypeError, LookupError, AttributeError, struct.error, DecodeError)


class TfliteModel:
    """An interpreter takes one call at a time, so there is a pool of them. It grows to `interpreters` on demand."""

    def __init__(self, path: Path, interpreters: int) -> None:
        try:
            refuse_lfs_pointer(path)
            self._content = path.read_bytes()  # not mapped: overwriting a mapped file kills the process
            first = self._new_interpreter()
            model = schema.Model.GetRootAs(self._content)
            self.signature_defs = _stored_signatures(model) or {DEFAULT_SIGNATURE: _whole_graph_signature(first)}
            self.traits = _traits(model)
            # An input's extra dimensions can carry through to every tensor of the graph.
            self.spare_rank = max(0, _MAX_RANK - max((each.ShapeLength() for each in _all_tensors(model)), default=0))
        except OSError as error:
            raise unreadable(error) from None
        except _DAMAGE as error:
            reason = one_line(error)
            raise DataLoss(f"LiteRT cannot load {path}; it may be damaged, or need other ops: {reason}") from None
        self._tensors = {tensor["name"]: tensor for tensor in first.get_input_details() + first.get_output_details()}
        self._room = threading.Semaphore(interpreters)
        self._idle: queue.LifoQueue[Any] | None = queue.LifoQueue()
        self._idle.put(first)

    def bind(self, feeds: Sequence[str], fetches: Sequence[str], *, forgets: bool = False) -> "TfliteCall":
        return TfliteCall(self, [self._tensor(name) for name in feeds], [self._tensor(name) for name in fetches])

    def close(self) -> None:
        self._idle, self._content = None, b""

    @contextmanager
    def interpreter(self) -> Iterator[Any]:
        """One whose call fails is not used again, as it may be left half resized."""
        with self._room:
            idle = self._idle
            if idle is None:
                raise Unavailable("The model has been unloaded.")
            try:
                interpreter = idle.get_nowait()
            except queue.Empty:
                interpreter = self._new_interpreter()
            yield interpreter
            idle.put(interpreter)

    def _new_interpreter(self) -> Any:
        interpreter = Interpreter(model_content=self._content)
        interpreter.allocate_tensors()
        return interpreter

    def _tensor(self, name: str) -> dict[str, Any]:
        tensor: dict[str, Any] | None = self._tensors.get(name) or self._tensors.get(name.removesuffix(":0"))
        if tensor is None:
            raise InvalidArgument(f"The TFLite model has no input or output {clip(name)!r}, which the signature names.")
        return tensor


class TfliteCall:
    def __init__(self, model: TfliteModel, feeds: list[dict[str, Any]], fetches: list[dict[str, Any]]) -> None:
        self._model, self.dtypes = model, [_dtype(tensor) for tensor in feeds]
        self._feeds = [tensor["index"] for tensor in feeds]
        self._max_ranks = [len(tensor["shape"]) + model.spare_rank for tensor in feeds]
        self._fetches = [(tensor["index"], _dtype(tensor)) for tensor in fetches]

    def run(self, arrays: Sequence[Array], threads: Threads, timeout: float | None = None) -> list[Array]:
        require_dtypes(arrays, self.dtypes)
        for position, (array, max_rank) in enumerate(zip(arrays, self._max_ranks, strict=True)):
            if array.ndim > max_rank:
                raise InvalidArgument(f"The TFLite model takes at most {max_rank} dimensions in arg[{position}].")
        try:
            with self._model.interpreter() as interpreter:
                self._feed(interpreter, arrays)
                interpreter.invoke()
                return [np.asarray(interpreter.get_tensor(index), dtype.numpy) for index, dtype in self._fetches]
        except (ValueError, RuntimeError, OverflowError) as error:
            raise InvalidArgument(f"The TFLite model refused the request: {clip(str(error), 500)}") from None

    def _feed(self, interpreter: Any, arrays: Sequence[Array]) -> None:
        """Resizing to the shape that a tensor already has, and allocating after that, do nothing."""
        for index, array in zip(self._feeds, arrays, strict=True):
            interpreter.resize_tensor_input(index, array.shape)
        interpreter.allocate_tensors()
        for index, array in zip(self._feeds, arrays, strict=True):
            interpreter.set_tensor(index, array)


def _dtype(tensor: dict[str, Any]) -> DType:
    dtype = STRING if tensor["dtype"] is np.bytes_ else BY_NUMPY.get(np.dtype(tensor["dtype"]))
    if dtype is None:
        raise Unimplemented(f"Tensor {clip(tensor['name'])} is of a type that cannot be sent.")
    return dtype


def _stored_signatures(model: Any) -> dict[str, SignatureDef]:
    """A FlexBuffer map of serialized SignatureDefs. Upstream does not read TFLite's newer, native signatures."""
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == _SIGNATURES_ENTRY:
            stored = flexbuffers.GetRoot(model.Buffers(entry.Buffer()).DataAsNumpy().tobytes()).AsMap
            return {key.AsKey: SignatureDef.FromString(stored[key.AsKey].AsStringBytes) for key in stored.Keys}
    return {}


def _whole_graph_signature(interpreter: Any) -> SignatureDef:
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    return SignatureDef(inputs=_infos(inputs), outputs=_infos(outputs), method_name=PREDICT_METHOD)


def _infos(tensors: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Keyed by name up to any colon. Ports of one op would then hide each other, so they keep theirs."""
    stems = [tensor["name"].partition(":")[0] for tensor in tensors]
    return {
        stem if stems.count(stem) == 1 else tensor["name"]: {
            "name": tensor["name"],
            "dtype": _dtype(tensor).number,
            "tensor_shape": {"dim": [{"size": size} for size in tensor["shape_signature"].tolist()]},
        }
        for stem, tensor in zip(stems, tensors, strict=True)
    }


def _all_tensors(model: Any) -> Iterator[Any]:
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        yield from map(graph.Tensors, range(graph.TensorsLength()))


def _traits(model: Any) -> GraphTraits:
    ops = {code.BuiltinCode() for code in map(model.OperatorCodes, range(model.OperatorCodesLength()))}
    remembers = any(tensor.IsVariable() for tensor in _all_tensors(model))
    writes = remembers or bool(ops & _WRITERS)
    pure = not remembers and not ops & _IMPURE
    return GraphTraits(pure=pure, writes_state=writes, self_contained=_OPS.WHILE not in ops, parses_examples=False)
