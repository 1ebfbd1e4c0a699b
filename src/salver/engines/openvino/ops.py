"""The ops that OpenVINO may run. The differential test is driven by this table, and fails for an op without proof.

Some ops are left out on purpose. OpenVINO turns log(exp(x) + 1) into its inexact Softplus, and beside a transpose
or a convolution it runs Tile and LogSoftmax along the wrong axis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

import numpy as np

from salver.engines.openvino import ranges
from salver.engines.openvino.ranges import Operand, Rule, copied, fixed, monotonic, of_positive
from salver.graph.dense_core import Accuracy, Admission
from salver.graph.flat import Node


class Check(Enum):
    """What every element of a tensor must be, for a run to count."""

    MODERATE = auto()
    POSITIVE = auto()
    NONZERO = auto()


@dataclass(frozen=True, slots=True)
class Op(Admission):
    range: Rule
    # Where it is defined: from its operands, the check that each must pass, by position.
    domain: Callable[..., dict[int, Check]] = lambda *_: {}


def _positive(*_: Operand) -> dict[int, Check]:
    return {0: Check.POSITIVE}


def _last_nonzero(*operands: Operand) -> dict[int, Check]:
    return {len(operands) - 1: Check.NONZERO}


def _power_domain(_: Operand, exponent: Operand) -> dict[int, Check]:
    return {} if ranges.is_natural(exponent) else {0: Check.POSITIVE}


def _adds_and_drops_axes(node: Node) -> bool:
    """On a slice such as x[0, None, 1:], OpenVINO reads and writes out of bounds."""
    return bool(node.attr("new_axis_mask").i and node.attr("shrink_axis_mask").i)


_curve = partial(Op, accuracy=Accuracy.RELATIVE)
_on_sizes_too = partial(Op, integers=True)
# TensorFlow's own CPU kernels take no others, so there is nothing to compare with.
_NHWC: dict[str, object] = {"data_format": b"NHWC"}
_NDHWC: dict[str, object] = {"data_format": b"NDHWC"}
_UNDILATED = _NHWC | {"dilations": (1,) * 4}
_EVERY = slice(None)

_BY_NAMES = {
    # Sums of products
    "MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3": Op(ranges.matrix_product),
    "Einsum": Op(ranges.einsum),
    "Conv2D": Op(ranges.convolution(0, (0, 1, 2)), constant=(1,), only=_NHWC),
    "Conv3D": Op(ranges.convolution(0, (0, 1, 2, 3)), constant=(1,), only=_NDHWC | {"dilations": (1,) * 5}),
    "DepthwiseConv2dNative": Op(
        ranges.convolution(0, (0, 1)), constant=(1,), only=_UNDILATED | {"explicit_paddings": ()}
    ),
    "Conv2DBackpropInput": Op(ranges.convolution(2, (0, 1, 3)), constant=(1,), only=_UNDILATED),
    # Linear, or piecewise so
    "Add AddV2": _on_sizes_too(monotonic(np.add)),
    "Sub": _on_sizes_too(monotonic(np.subtract)),
    "Mul": _on_sizes_too(ranges.product),
    "Neg": _on_sizes_too(monotonic(np.negative)),
    "Maximum": _on_sizes_too(monotonic(np.maximum)),
    "Minimum": _on_sizes_too(monotonic(np.minimum)),
    "Abs": Op(monotonic(np.abs)),
    "AddN": Op(ranges.added),
    "BiasAdd": Op(monotonic(np.add), only=_NHWC),
    "ClipByValue": Op(monotonic(lambda x, low, high: np.maximum(np.minimum(x, high), low)), constant=(1, 2)),
    "LeakyRelu": Op(ranges.leaky_relu),
    "Relu": Op(monotonic(lambda x: np.maximum(x, 0))),
    "Relu6": Op(fixed(0, 6)),
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": Op(
        ranges.batch_norm, constant=(1, 2, 3, 4), only=_NHWC | {"is_training": False}
    ),
    "AvgPool": Op(ranges.mean, only=_NHWC),
    "AvgPool3D": Op(ranges.mean, only=_NDHWC),
    "MaxPool": Op(copied(), only=_NHWC),
    "MaxPool3D": Op(copied(), only=_NDHWC),
    "Mean": Op(ranges.mean),
    "Sum": _on_sizes_too(ranges.total),
    "Max Min": _on_sizes_too(copied()),
    "Prod": _on_sizes_too(fixed(*ranges.ANY), floats=False),
    "ResizeBilinear": Op(ranges.mean),
    "ResizeNearestNeighbor": Op(copied(), only={"align_corners": False}),
    # Curves
    "Elu": _curve(monotonic(lambda x: np.where(x > 0, x, np.expm1(x)))),
    "Selu": _curve(monotonic(lambda x: np.where(x > 0, 1.06 * x, 1.76 * np.expm1(x)))),
    "Softplus": _curve(monotonic(lambda x: np.logaddexp(x, 0))),
    "Sigmoid Softmax": _curve(fixed(0, 1)),
    "Softsign Tanh": _curve(fixed(-1, 1)),
    "Exp": _curve(monotonic(lambda x: np.where(x < 88, np.exp(x), np.inf))),  # where OpenVINO's overflows
    "Square": _curve(monotonic(np.square)),
    "SquaredDifference": _curve(ranges.squared_difference),
    "Sqrt": _curve(of_positive(np.sqrt), _positive),
    "Rsqrt": _curve(of_positive(lambda x: x**-0.5), _positive),
    "Pow": _curve(ranges.power, _power_domain, constant=(1,)),
    "RealDiv": _curve(ranges.quotient, _last_nonzero),
    "Reciprocal": _curve(ranges.reciprocal, _last_nonzero),
    "Erf": Op(fixed(-1, 1), accuracy=Accuracy.ABSOLUTE),
    "Erfc": Op(fixed(0, 2), accuracy=Accuracy.ABSOLUTE),
    # Moving elements about
    "Cast ExpandDims GatherV2 Identity Reshape Slice Squeeze Unpack": _on_sizes_too(copied()),
    "StridedSlice": _on_sizes_too(copied(), unless=_adds_and_drops_axes),
    "BatchToSpaceND BroadcastTo MirrorPad PreventGradient Snapshot SplitV StopGradient Transpose": Op(copied()),
    "DepthToSpace SpaceToDepth": Op(copied(), only=_NHWC),
    "Pad SpaceToBatchND": Op(copied(also=(0,))),
    "PadV2": Op(copied(slice(0, 3, 2))),
    "Split": Op(copied(slice(1, 2))),
    "Fill": _on_sizes_too(copied(slice(1, 2))),
    "SelectV2": Op(copied(slice(1, 3))),
    "ConcatV2": _on_sizes_too(copied(slice(-1))),
    "Pack": _on_sizes_too(copied(_EVERY)),
    "Range Shape": _on_sizes_too(fixed(*ranges.ANY), floats=False),
}
ADMITTED = {name: op for names, op in _BY_NAMES.items() for name in names.split()}
