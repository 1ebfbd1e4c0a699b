"""An ONNX file in ONNX Runtime."""

import os
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from salver.errors import DataLoss, DeadlineExceeded, InvalidArgument, TooLarge, Unavailable, clip
from salver.formats.onnx.outline import whole_outline
from salver.graph.op_kinds import ops
from salver.graph.traits import GraphTraits

# Not every provider that it has: one of them calls Azure.
_GPU, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_LOOPS = ops("BeamSearch GreedySearch Loop Sampling Scan WhisperBeamSearch")
_SIZED_BY_VALUES = ops("""
    AffineGrid BlackmanWindow CenterCropPad Col2Im ConstantOfShape DFT Expand HammingWindow HannWindow ImageDecoder
    MaxUnpool MelWeightMatrix OneHot Pad Range RegexFullMatch Resize STFT Tile Upsample
""")
_RANDOM = ops("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike Sampling")
_FATAL_ONLY = 4  # its errors reach us as exceptions


@cache
def onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    return onnxruntime


def providers(available: Sequence[str]) -> list[str]:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    return [_GPU, _CPU] if _GPU in available and not hidden else [_CPU]


class Network:
    """Any number of threads may run it at a time."""

    def __init__(self, path: Path, threads: int) -> None:
        used, library = whole_outline(path).ops, onnxruntime()
        options = library.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, _FATAL_ONLY
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or the event loop waits for a core
        chosen = providers(library.get_available_providers())
        try:
            self._session: Any = library.InferenceSession(
                path, options, chosen, [{"use_tf32": 0} if each == _GPU else {} for each in chosen], enable_fallback=0
            )
        except Exception as error:  # its own classes have no other base
            raise DataLoss(f"ONNX Runtime cannot load {path}: {_reason(error)}") from None
        self.inputs, self.outputs = self._session.get_inputs(), self._session.get_outputs()
        self.on_gpu, self._loops = _GPU in self._session.get_providers(), not used.isdisjoint(_LOOPS)
        self.traits = GraphTraits(
            pure=used.isdisjoint(_RANDOM), writes_state=False, self_contained=True, parses_examples=False,
            bounded=used.isdisjoint(_LOOPS | _SIZED_BY_VALUES),
            runs_at_once=0 if self._loops else max(1, threads // 2),  # runs share one pool, and more only contend
        )  # fmt: skip

    def run(self, feeds: Mapping[str, Any], fetches: Sequence[str], timeout: float | None) -> list[Any]:
        if (session := self._session) is None:
            raise Unavailable("The model has been unloaded.")
        options = timer = None
        if self._loops and timeout is not None:
            options = onnxruntime().RunOptions()
            (timer := threading.Timer(timeout, setattr, (options, "terminate", True))).start()
        try:
            results: list[Any] = session.run(fetches, feeds, options)
        except MemoryError:
            raise
        except Exception as error:
            if options is not None and options.terminate:
                raise DeadlineExceeded("The model did not answer in time.") from None
            if "allocat" in str(error).lower() or "bad_alloc" in str(error):
                raise TooLarge("The graph asked for more memory than there is. Ask for less at once.") from None
            raise InvalidArgument(f"The ONNX model refused the request: {_reason(error)}") from None
        finally:
            if timer is not None:
                timer.cancel()
        return results

    def close(self) -> None:
        self._session = None


def _reason(error: Exception) -> str:
    return clip(" ".join(str(error).split()).removeprefix("[ONNXRuntimeError] : "), 500)
