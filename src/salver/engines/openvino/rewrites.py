"""OpenVINO's ops that give other answers than TensorFlow's, written again from ops that do not."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from salver.engines.openvino.library import openvino

_F = np.float32
_SPATIAL_AXES = np.array([2, 3])
_EXACT = "salver exact division"
_BINARY = ("Add", "Divide", "Maximum", "Minimum", "Multiply", "Power", "Subtract")
# Those of swish, hard swish, the normalizations and both forms of GELU.
_FUSED_CONSTANTS = np.array([1, 2, 3, 6, 1 / 2, 1 / 6, 2**0.5, 2**-0.5, 0.044715, 0.7978845608, 0.0356774081])


def rewrite(model: Any) -> None:
    ops = openvino().opset13
    for node in model.get_ordered_ops():
        if node.get_type_name() in _BINARY and node.get_element_type() == openvino().Type.f32:
            _shield_near_constants(ops, node)
            _spell_out_broadcast(ops, node)
        elif (rule := _RULES.get(node.get_type_name())) and (replacement := rule(ops, node)):
            node.output(0).replace(replacement.output(0))
    model.validate_nodes_and_infer_types()


def keep_divisions_exact(model: Any) -> None:
    """OpenVINO multiplies by a reciprocal, which rounds twice, unless it finds this mark. A saved model loses it."""
    for node in model.get_ops():
        if node.get_friendly_name().startswith(_EXACT):
            node.get_rt_info()["nonconvertable_divide_0"] = ""


def _spell_out_broadcast(ops: Any, node: Any) -> None:
    """A PReLU that OpenVINO has fused lays a vector of slopes along axis 1, where TensorFlow has the last."""
    rank = node.get_output_partial_shape(0).rank
    for port in node.inputs():
        if rank.is_static and rank.get_length() > 2 and port.get_partial_shape().rank == 1:
            port.replace_source_output(
                ops.unsqueeze(port.get_source_output(), np.arange(rank.get_length() - 1)).output(0)
            )


def _shield_near_constants(ops: Any, node: Any) -> None:
    """OpenVINO takes 0.1667 for a sixth when it looks for activations to fuse."""
    sources = [(port, port.get_source_output().get_node()) for port in node.inputs()]
    constants = [source.data for _, source in sources if source.get_type_name() == "Constant"]
    scalars = [constant.item() for constant in constants if constant.size == 1]
    distances = abs(np.divide.outer(np.abs(scalars), _FUSED_CONSTANTS) - 1)
    if ((distances > 1e-6) & (distances < 0.05)).any():
        for port in (port for port, source in sources if source.get_type_name() != "Constant"):
            _shield(ops, port)
        for reader in node.output(0).get_target_inputs():
            _shield(ops, reader)


def _shield(ops: Any, port: Any) -> None:
    """Put an op that changes no finite value ahead of this input, so that no pattern matches across it."""
    port.replace_source_output(ops.maximum(port.get_source_output(), np.finfo(_F).min).output(0))


def _shield_padding(ops: Any, node: Any) -> Any:
    """OpenVINO folds a Pad into the window after it, but gets the size wrong with SAME padding or a 1x1 filter."""
    with suppress(RuntimeError):  # its amounts depend on the request
        if not any(_constant_value(ops, amounts).any() for amounts in node.input_values()[1:3]):
            return node.output(0).replace(node.input_value(0))  # Hugging Face pads by nothing ahead of each 1x1 filter
    for port in node.output(0).get_target_inputs() if node.get_element_type() == openvino().Type.f32 else ():
        reader = port.get_node()
        windowed = reader.get_type_name() in ("Convolution", "GroupConvolution", "MaxPool")
        pointwise = windowed and reader.get_input_size() > 1 and list(reader.get_input_shape(1))[-2:] == [1, 1]
        if not windowed or pointwise or reader.get_attributes()["auto_pad"].startswith("same"):
            _shield(ops, port)
    return None


def _shield_maximum(ops: Any, node: Any) -> None:
    """OpenVINO moves an activation ahead of a MaxPool, though that holds only for one that never falls."""
    for port in node.output(0).get_target_inputs():
        if not _has_no_activation(port.get_node()):
            _shield(ops, port)


def _has_no_activation(reader: Any) -> bool:
    if reader.get_type_name() in ("Reshape", "Transpose"):
        return all(_has_no_activation(port.get_node()) for port in reader.output(0).get_target_inputs())
    return reader.get_type_name() in ("Convolution", "GroupConvolution", "MatMul", "Pad", "Result", "ShapeOf")


def _mean(ops: Any, node: Any) -> Any:
    """The same op. OpenVINO fails to fuse a normalization unless its axes are a vector."""
    if node.get_input_partial_shape(1).rank != 0:
        return None
    return ops.reduce_mean(
        node.input_value(0), ops.reshape(node.input_value(1), [1], False), node.get_attributes()["keep_dims"]
    )


def _softplus(ops: Any, node: Any) -> Any:
    """OpenVINO's is off by 1e-5, which leaves no right digit below -10.

    This is max(x, 0) + log1p(y) for y = exp(-|x|), and log1p(y) is 2 atanh(z) for z = y / (2 + y), as a series.
    """
    x = node.input_value(0)
    y = ops.exp(ops.negative(ops.abs(x)))
    z = ops.divide(y, ops.add(y, _F(2)))
    square, series = ops.multiply(z, z), ops.constant(_F(2 / 15))
    for odd in range(13, 0, -2):
        series = ops.add(ops.multiply(square, series), _F(2 / odd))
    return ops.add(ops.relu(x), ops.multiply(z, series))


def _resize(ops: Any, node: Any) -> Any:
    """OpenVINO rounds a source pixel's position otherwise, and so at some sizes picks or weighs its neighbour.

    These are the steps of TensorFlow's kernels, in float32, along the width and then the height.
    """
    attributes, image, zero, one = node.get_attributes(), node.input_value(0), np.int32(0), np.int32(1)
    nearest, alignment = attributes["mode"] == "nearest", attributes["coordinate_transformation_mode"]
    if (
        not nearest
        and alignment != "align_corners"
        and _doubles(image.get_partial_shape(), node.output(0).get_partial_shape())
    ):
        return None  # no position is rounded
    shape, half = ops.shape_of(image, "i32"), _F(0 if alignment in ("asymmetric", "align_corners") else 0.5)
    axes = _constant_value(ops, node.input_values()[-1]).astype(np.int32)
    for number, axis in (one, axes[1]), (zero, axes[0]):
        old, new = ops.gather(shape, axis, zero), ops.convert(ops.gather(node.input_value(1), number, zero), "i32")
        last = ops.subtract(old, one)
        spans = (last, ops.maximum(ops.subtract(new, one), one)) if alignment == "align_corners" else (old, new)
        scale = ops.divide(*(ops.convert(span, "f32") for span in spans), name=f"{_EXACT} {node.get_name()} {number}")
        places = ops.multiply(ops.add(ops.range(zero, new, one, "f32"), half), scale)
        if not nearest:
            places = ops.subtract(ops.maximum(places, np.finfo(_F).min), half)  # or the two would round only once
        low, high = (
            ops.gather(image, ops.maximum(ops.minimum(ops.convert(end, "i32"), last), zero), axis)
            for end in (ops.floor(places), ops.ceiling(places))
        )
        weights = ops.unsqueeze(ops.subtract(places, ops.floor(places)), np.delete(np.arange(4), axis))
        image = low if nearest else ops.add(low, ops.multiply(ops.subtract(high, low), weights))
    return image


def _constant_value(ops: Any, tensor: Any) -> Any:
    model = openvino().Model([ops.result(tensor)], [])
    results = [openvino().Tensor(tensor.get_element_type(), tensor.get_shape())]
    model.evaluate(results, [])
    return results[0].data.copy()


def _doubles(old: Any, new: Any) -> bool:
    """Whether each side is known to grow by a power of two."""
    sides = list(zip(old, new, strict=True))[1:]
    return all(
        a.is_static and b.is_static and math.log2(b.get_length() / a.get_length()).is_integer() for a, b in sides
    )


def _transposed_convolution(ops: Any, node: Any) -> Any:
    """OpenVINO caches its kernel by the input's size, though a stride maps two sizes of output to one of input.

    Here it computes the whole result, whose size does follow from the input's, and that is then cut to size.
    """
    attributes, (image, kernel, size) = node.get_attributes(), node.input_values()
    strides, same, size = attributes["strides"], attributes["auto_pad"].startswith("same"), ops.convert(size, "i64")
    # Negated twice, or it would share the packed weights of a convolution with the same square filter.
    whole = ops.negative(ops.convolution_backprop_data(image, ops.negative(kernel), strides))
    _shield(ops, whole.input(0))
    start = ops.constant(np.array(attributes["pads_begin"] if attributes["auto_pad"] == "explicit" else [0, 0]))
    if same:
        spare = ops.subtract(ops.gather(ops.shape_of(whole), _SPATIAL_AXES, np.int64(0)), size)
        start = ops.divide(ops.maximum(spare, np.int64(0)), np.int64(2))
    if not same or np.less(list(kernel.get_shape())[2:], strides).any():
        # The last pixels of an image can lie under no window.
        whole = ops.pad(whole, np.array([0] * 4), np.array([0, 0, *np.subtract(strides, 1)]), "constant")
    return ops.slice(whole, start, ops.add(start, size), np.array([1, 1]), _SPATIAL_AXES)


_RULES: dict[str, Callable[[Any, Any], Any]] = {
    "MaxPool": _shield_maximum,
    "Pad": _shield_padding,
    "ReduceMean": _mean,
    "SoftPlus": _softplus,
    "Interpolate": _resize,
    "ConvolutionBackpropData": _transposed_convolution,
}
