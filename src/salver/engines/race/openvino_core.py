"""A dense core on OpenVINO."""

import sys
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from salver.engines.backend import Threads
from salver.wire.dtypes import Array


@cache
def _openvino() -> Any:
    # Its converter sends telemetry when it is imported, and nothing here needs it.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    return openvino


@cache
def _runtime() -> Any:
    runtime = _openvino().Core()
    runtime.set_property({"ENABLE_MMAP": False})  # a mapped file that is cut short would kill the process
    return runtime


def convert(graph_file: Path, target: Path) -> None:
    """A frozen GraphDef to OpenVINO's own format: `target`, and a `.bin` beside it."""
    _openvino().save_model(_runtime().read_model(graph_file), target, compress_to_fp16=False)


class OpenVinoCore:
    """Compiled once for each setting: for all cores on one request, and for one core on each of many."""

    def __init__(self, model_file: Path, settings: Collection[Threads], cpus: int) -> None:
        model = _runtime().read_model(model_file)
        self._compiled = {threads: _compile(model, cpus if threads is Threads.ONE else 1, cpus) for threads in settings}
        self._idle: dict[Threads, list[_Request]] = {threads: [] for threads in settings}

    def run(self, arrays: Sequence[Array], threads: Threads, on_stream: bool = False) -> list[Array]:
        """A run on the caller's thread may queue behind another's. One `on_stream` takes whichever core is free."""
        idle = self._idle[threads]
        try:
            request = idle.pop()
        except IndexError:
            request = _Request(self._compiled[threads])
        outputs = request.run(arrays, on_stream)
        idle.append(request)  # one that failed is not used again
        return outputs


def _compile(model: Any, streams: int, cpus: int) -> Any:
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # or it lowers the precision on some CPUs
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": cpus,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    return _runtime().compile_model(model, "CPU", settings)


class _Request:
    def __init__(self, compiled: Any) -> None:
        self._request = compiled.create_infer_request()
        # The compiled class's own methods. The Python wrappers around them take longer than a small network.
        self._native = _openvino()._pyopenvino.InferRequest
        self._inputs = [compiled.input(f"input_{number}:0") for number in range(len(compiled.inputs))]
        self._outputs = [compiled.output(f"output_{number}:0") for number in range(len(compiled.outputs))]
        self._shapes: list[tuple[int, ...]] = []
        self._buffers: list[Array] = []

    def run(self, arrays: Sequence[Array], on_stream: bool) -> list[Array]:
        request, shapes = self._request, [array.shape for array in arrays]
        if shapes != self._shapes:
            tensors = [request.get_tensor(port) for port in self._inputs]
            for tensor, shape in zip(tensors, shapes, strict=True):
                tensor.shape = _openvino().Shape(shape)
            self._shapes, self._buffers = shapes, [tensor.data for tensor in tensors]
        for buffer, array in zip(self._buffers, arrays, strict=True):
            buffer[...] = array
        if on_stream:
            self._native.start_async(request, {}, None)
            request.wait()
            return [request.get_tensor(port).data.copy() for port in self._outputs]
        results = self._native.infer(request, {}, False, False)
        return [results[port] for port in self._outputs]
