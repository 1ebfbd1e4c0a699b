"""Running a converted core."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self
from weakref import WeakSet

import orjson

from salver.engines.backend import Threads
from salver.engines.openvino.library import CACHED_KERNELS, openvino, runtime
from salver.engines.openvino.rewrites import keep_divisions_exact
from salver.engines.openvino.weights import Weights
from salver.wire.dtypes import Array

# In a converted model: the entry of its runtime information, and the output, that hold its checks.
INPUT_RANGES, MARGINS = "salver_input_ranges", "margins"
PRECISION = "salver_precision"  # another such entry, in a lowered core
_MAX_STATIC_CORES, _STATIC_WEIGHT_BYTES, _STATIC_INPUT_BYTES = 6, 64 << 20, 1 << 20


class OpenVinoCore:
    """Compiled on first use for each setting: for all cores on one request, and for one core on each of many."""

    def __init__(self, model: Any, weights: Weights, cpus: int) -> None:
        keep_divisions_exact(model)
        self._model, self._weights, self._cpus = model, weights, cpus
        self._ranges: list[list[float] | None] = orjson.loads(model.get_rt_info(INPUT_RANGES).astype(str))
        self._compiling, self._compiled = threading.Lock(), dict[Threads, Any]()
        self._idle: dict[Threads, list[_Request]] = {threads: [] for threads in Threads}
        self._static_cores = WeakSet[OpenVinoCore]()

    @classmethod
    def read(cls, model_file: Path, cpus: int) -> Self:
        weights = Weights(model_file.with_suffix(".bin"))
        return cls(runtime().read_model(model_file.read_bytes(), weights.tensor), weights, cpus)

    def static(self, arrays: Sequence[Array]) -> "OpenVinoCore | None":
        """Each packs the weights again. What it saves is a little for each op, which a large network hardly feels."""
        room = min(_MAX_STATIC_CORES, _STATIC_WEIGHT_BYTES // (self._weights.size or 1)) - len(self._static_cores)
        if room <= 0 or not self._model.is_dynamic() or sum(array.nbytes for array in arrays) > _STATIC_INPUT_BYTES:
            return None
        model = self._model.clone()
        model.reshape({f"input_{number}:0": list(array.shape) for number, array in enumerate(arrays)})
        self._static_cores.add(core := OpenVinoCore(model, self._weights, self._cpus))
        return core

    def trim(self) -> None:
        self._weights.page_out()

    def accepts(self, arrays: Sequence[Array]) -> bool:
        """Not an empty input, a NaN, or a value beyond the range for which the core's checks were planned."""
        return all(
            array.size and (ends is None or (ends[0] <= array.min() and array.max() <= ends[1]))
            for array, ends in zip(arrays, self._ranges, strict=True)
        )

    def run(self, arrays: Sequence[Array], threads: Threads, on_stream: bool = False) -> list[Array] | None:
        """For arrays that it accepts. None if a check failed, so that a NaN or an infinity may have arisen.

        A run on the caller's thread may queue behind another's. One `on_stream` takes whichever core is free.
        """
        idle = self._idle[threads]
        try:
            request = idle.pop()
        except IndexError:
            request = _Request(self._compiled_for(threads))
        outputs = request.run(arrays, on_stream)
        idle.append(request)  # one that failed is not used again
        return outputs if not request.checked or outputs.pop().min() >= 0 else None

    def _compiled_for(self, threads: Threads) -> Any:
        with self._compiling:
            if threads not in self._compiled:
                self._compiled[threads] = _compile(self._model, self._cpus if threads is Threads.ONE else 1, self._cpus)
            return self._compiled[threads]


def supports_bfloat16() -> bool:
    return "BF16" in runtime().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _compile(model: Any, streams: int, cpus: int) -> Any:
    in_bfloat16 = model.has_rt_info(PRECISION) and model.get_rt_info(PRECISION).astype(str) == "bf16"
    if in_bfloat16 and not supports_bfloat16():
        raise RuntimeError("this CPU has no bfloat16 arithmetic")
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if in_bfloat16 else "f32",  # left alone, it may lower the precision
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": cpus,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
        "CPU_RUNTIME_CACHE_CAPACITY": CACHED_KERNELS,
    }
    return runtime().compile_model(model, "CPU", settings)


class _Request:
    def __init__(self, compiled: Any) -> None:
        self._request = compiled.create_infer_request()
        # The compiled class's own methods. The Python wrappers around them take longer than a small network.
        self._native = openvino()._pyopenvino.InferRequest
        self._inputs = [compiled.input(f"input_{number}:0") for number in range(len(compiled.inputs))]
        self._outputs = compiled.outputs
        self.checked = MARGINS in self._outputs[-1].get_names()
        self._shapes: list[tuple[int, ...]] = []
        self._buffers: list[Array] = []

    def run(self, arrays: Sequence[Array], on_stream: bool) -> list[Array]:
        request, shapes = self._request, [array.shape for array in arrays]
        if shapes != self._shapes:
            tensors = [request.get_tensor(port) for port in self._inputs]
            for tensor, shape in zip(tensors, shapes, strict=True):
                tensor.shape = openvino().Shape(shape)
            self._shapes, self._buffers = shapes, [tensor.data for tensor in tensors]
        for buffer, array in zip(self._buffers, arrays, strict=True):
            buffer[...] = array
        if on_stream:
            self._native.start_async(request, {}, None)
            request.wait()
            return [request.get_tensor(port).data.copy() for port in self._outputs]
        results = self._native.infer(request, {}, False, False)
        return [results[port] for port in self._outputs]
