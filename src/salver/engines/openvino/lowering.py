"""A converted core at a lower precision, with any of its layers kept in float32."""

import io
import logging
import math
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import orjson

from salver.engines.openvino.library import openvino, runtime
from salver.engines.openvino.runtime import INPUT_RANGES, MARGINS, PRECISION, supports_bfloat16
from salver.errors import FailedPrecondition
from salver.wire.dtypes import Array

_LAYERS = ("Convolution", "ConvolutionBackpropData", "Einsum", "GroupConvolution", "MatMul")
_MANY_VALUES = 4096  # in a request
_BEYOND = 0.25  # of an input's span in calibration, at each end. A request that goes further runs in float32
# How an op is marked in a model's file to stay in float32, by releases of OpenVINO up to 2026.1 and by later ones.
_KEPT = ({"name": "precise"}, {"name": "DisablePrecisionConversion", "value": "dynamic:f16,bf16"})


def require_precision(precision: str) -> None:
    if precision == "int8":
        _nncf()
    elif not supports_bfloat16():
        raise FailedPrecondition(
            "This CPU has no bfloat16 arithmetic, so its error cannot be measured here. "
            "Run this on the kind of CPU that will serve the model, or choose --precision int8."
        )


def _nncf() -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # without it, NNCF sends nothing
    openvino()
    import nncf

    logging.getLogger("nncf").setLevel(logging.ERROR)
    return nncf


class Lowering:
    def __init__(
        self, model_file: Path, precision: str, calibration: Sequence[list[Array]], on_step: Callable[[], None]
    ) -> None:
        """`calibration` holds values of the core's inputs. `on_step` is called as each is read, in each pass."""
        source = runtime().read_model(model_file)
        # Its inputs are held to the range of the calibration, which does what the checks inside it did.
        results = [result for result in source.get_results() if MARGINS not in result.output(0).get_names()]
        model = openvino().Model(results, source.get_parameters())
        self._model = _calibrated(model, calibration, on_step) if precision == "int8" else model
        self._precision, self._ranges = precision, [_range(values) for values in zip(*calibration, strict=True)]
        self.layers = sum(node.get_type_name() in _LAYERS for node in self._model.get_ops())

    def write(self, kept: Collection[int], target: Path) -> None:
        """Writes `target`, and a `.bin` beside it. `kept` are numbers of layers, in the order in which they run."""
        model = self._model.clone()
        in_float32 = [node for node, layer in _next_layers(model) if layer in kept]
        if self._precision == "int8":
            for node in (node for node in in_float32 if node.get_type_name() == "FakeQuantize"):
                for reader in node.output(0).get_target_inputs():
                    reader.replace_source_output(node.input_value(0))
            openvino()._offline_transformations.compress_quantize_weights_transformation(model)
        model.set_rt_info(orjson.dumps(self._ranges).decode(), INPUT_RANGES)
        model.set_rt_info(self._precision, PRECISION)
        openvino().save_model(model, target, compress_to_fp16=False)
        if self._precision == "bf16":
            _mark(target, {node.get_friendly_name() for node in in_float32})


def _calibrated(model: Any, calibration: Sequence[list[Array]], on_step: Callable[[], None]) -> Any:
    def named(arrays: list[Array]) -> dict[str, Array]:
        on_step()
        return {f"input_{number}:0": array for number, array in enumerate(arrays)}

    nncf = _nncf()
    # NNCF takes the mean of each request's extremes. That sheds an image's outliers, but would clip a short row.
    estimators = nncf.quantization.range_estimator.RangeEstimatorParametersSet
    few = sum(array.size for arrays in calibration for array in arrays) < _MANY_VALUES * len(calibration)
    advanced = nncf.AdvancedQuantizationParameters(
        overflow_fix=nncf.OverflowFix.ENABLE,  # weights of 7 bits, or a CPU without VNNI would give other answers
        activations_range_estimator_params=estimators.MINMAX if few else estimators.MEAN_MINMAX,
        batchwise_statistics=False,
        backend_params={"compress_weights": False},  # so that a layer can still be given its own back
    )
    with redirect_stdout(io.StringIO()):  # its own progress bars
        return nncf.quantize(
            model, nncf.Dataset(calibration, named), subset_size=len(calibration), preset=nncf.QuantizationPreset.MIXED,
            model_type=nncf.ModelType.TRANSFORMER if _attends(model) else None, advanced_parameters=advanced,
        )  # fmt: skip


def _attends(model: Any) -> bool:
    """Whether a softmax leads to another layer."""
    softmaxes = (layer for node, layer in _next_layers(model) if node.get_type_name().lower() == "softmax")
    return any(layer < math.inf for layer in softmaxes)


def _next_layers(model: Any) -> list[tuple[Any, float]]:
    """Each op, with the number of the first layer that it is or leads to."""
    nodes = model.get_ordered_ops()
    layers: dict[str, float] = {}
    for node in nodes:
        if node.get_type_name() in _LAYERS:
            layers[node.get_name()] = len(layers)
    for node in reversed(nodes):
        readers = (port.get_node() for output in node.outputs() for port in output.get_target_inputs())
        ahead = (layers.get(each.get_name(), math.inf) for each in readers if each.get_type_name() != "ShapeOf")
        layers.setdefault(node.get_name(), min(ahead, default=math.inf))
    return [(node, layers[node.get_name()]) for node in nodes]


def _range(values: Sequence[Array]) -> tuple[float, float] | None:
    if values[0].dtype.kind != "f":
        return None
    low, high = min(float(each.min()) for each in values), max(float(each.max()) for each in values)
    return low - _BEYOND * (high - low), high + _BEYOND * (high - low)


def _mark(model_file: Path, names: Collection[str]) -> None:
    """OpenVINO's Python cannot make this attribute, so it is written into the file."""
    tree = ElementTree.parse(model_file)
    for layer in tree.iterfind("layers/layer"):
        if layer.get("name") in names:
            if (attributes := layer.find("rt_info")) is None:
                attributes = ElementTree.SubElement(layer, "rt_info")
            for mark in _KEPT:
                ElementTree.SubElement(attributes, "attribute", {**mark, "version": "0"})
    tree.write(model_file, xml_declaration=True)
