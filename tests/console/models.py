"""Models whose right answers are known, for the console to show."""

import numpy as np

from salver.savedmodel.signatures import CLASSIFY_METHOD
from salver.wire.dtypes import BY_NAME, string_array
from tests.support.tiny_models import FLOAT, constant, dims, op, placeholder, write_model

# Markup, and all that is special to a shell, a URL, JSON or Python.
HOSTILE = "<img src=x onerror=alert(1)>'\"$(touch pwned)`touch pwned`\\/:#?%[1-2]{a,b}é"


def _info(name, dtype, shape):
    return {"name": f"{name}:0", "dtype": BY_NAME[dtype].number, "tensor_shape": dims(shape)}


def _input(dtype, shape):
    return op("x", "Placeholder", dtype={"type": BY_NAME[dtype].number}, shape={"shape": dims(shape)})


def write_echo(folder, alias, dtype, shape):
    nodes = [_input(dtype, shape), op("y", "Identity", "x", T={"type": BY_NAME[dtype].number})]
    signature = {"inputs": {alias: _info("x", dtype, shape)}, "outputs": {"y": _info("y", dtype, shape)}}
    return write_model(folder, nodes, {"serving_default": signature})


def write_fixed(folder, alias, dtype, shape, outputs, signature_name="serving_default"):
    """It gives these arrays whatever its input."""
    nodes, infos = [_input(dtype, shape)], {}
    for index, (name, array) in enumerate(outputs.items()):
        nodes.append(constant(f"out{index}", array))
        infos[name] = _info(f"out{index}", "string" if array.dtype == object else array.dtype.name, array.shape)
    return write_model(folder, nodes, {signature_name: {"inputs": {alias: _info("x", dtype, shape)}, "outputs": infos}})


def write_example_echo(folder):
    """It parses no feature. Each example's one class is named by its bytes, in URL-safe base64."""
    nodes = [
        _input("string", (-1,)),
        op("text", "EncodeBase64", "x", pad={"b": True}),
        constant("column", np.int32([-1, 1])),
        op("y", "Reshape", "text", "column", T={"type": BY_NAME["string"].number}),
    ]
    signature = {
        "inputs": {"inputs": _info("x", "string", (-1,))},
        "outputs": {"classes": _info("y", "string", (-1, 1))},
    }
    return write_model(folder, nodes, {"serving_default": signature | {"method_name": CLASSIFY_METHOD}})


def write_hostile(folder):
    labels = string_array([HOSTILE.encode(), b"plain"], (1, 2))
    outputs = {"scores": np.float32([[0.75, 0.25]]), "labels": labels, HOSTILE: string_array([HOSTILE.encode() * 2])}
    return write_fixed(folder, HOSTILE, "string", (-1,), outputs, HOSTILE)


def write_normalised_detector(folder):
    """As from TensorFlow's Object Detection API. The third row is past `num_detections`."""
    outputs = {
        "detection_boxes": np.float32([[[0.1, 0.2, 0.5, 0.9], [0.6, 0.0, 1.0, 0.5], [0, 0, 1, 1]]]),
        "detection_scores": np.float32([[0.9, 0.3, 0.99]]),
        "detection_classes": np.float32([[17, 3, 1]]),
        "num_detections": np.float32([2]),
    }
    return write_fixed(folder, "input_tensor", "uint8", (1, -1, -1, 3), outputs)


def write_pixel_detector(folder):
    """As from keras-retinanet. On a picture of 200 by 100, its box is the first of the detector above."""
    outputs = {
        "output1": np.float32([[[40, 10, 180, 50], [-1, -1, -1, -1]]]),
        "output2": np.float32([[0.9, -1]]),
        "output3": np.int32([[17, -1]]),
    }
    return write_fixed(folder, "images", "float32", (-1, -1, -1, 3), outputs)


def write_not_a_number(folder):
    return write_model(
        folder, [placeholder("x"), constant("nan", np.float32("nan")), op("y", "Mul", "x", "nan", T=FLOAT)]
    )
