"""What the try-it form needs to know about a version's signatures."""

import math
import re
from collections.abc import Collection
from typing import Any

from salver.formats.loaded import LoadedModel
from salver.graph.traits import GraphTraits
from salver.model.heads import EXAMPLES_INPUT
from salver.savedmodel.signatures import CLASSIFY_METHOD, REGRESS_METHOD, Signature
from salver.savedmodel.specs import TensorSpec

_VERBS = {CLASSIFY_METHOD: "classify", REGRESS_METHOD: "regress"}
_IMAGE_NAME = re.compile(r"image|img|pixel|photo|jpe?g|png|encoded", re.IGNORECASE)
_EXAMPLES_NAME = re.compile(r"example|serialized|^inputs$", re.IGNORECASE)
_CARRIED_BY_JSON = re.compile(r"string|bool|b?float(16|32|64)|u?int(8|16|32|64)")
_MNIST_PIXELS, _SMALLEST_SIDE = 784, 8


def describe_signatures(model: LoadedModel) -> list[dict[str, Any]]:
    return [_describe(name, each.whole or each, model.traits[name]) for name, each in model.signatures.items()]


def _describe(name: str, signature: Signature, traits: GraphTraits) -> dict[str, Any]:
    takes_examples = list(signature.inputs) == [EXAMPLES_INPUT] and (
        traits.features or signature.inputs[EXAMPLES_INPUT].dtype == "string"
    )
    verb = _VERBS.get(signature.method_name, "predict") if takes_examples else "predict"
    strings = [alias for alias, spec in signature.inputs.items() if spec.dtype == "string"]
    examples = [EXAMPLES_INPUT] if verb != "predict" else _likeliest(strings, _EXAMPLES_NAME) if traits.features else []
    texts = [key for key, feature in traits.features.items() if feature.dtype == "string"] if examples else strings
    files = _likeliest(texts, _IMAGE_NAME) if traits.decodes_images else []
    return {
        "name": name,
        "verb": verb,
        "decodes_base64": traits.decodes_base64,
        "writes_state": traits.writes_state,
        "grpc_only": [
            alias
            for alias, spec in (*signature.inputs.items(), *signature.outputs.items())
            if not ((spec.name or spec.parts) and _CARRIED_BY_JSON.fullmatch(spec.dtype))
        ],
        "inputs": [
            _tensor(alias, spec)
            | {
                "required": alias not in signature.defaults,
                "examples": alias in examples,
                "file": not examples and alias in files,
                "pixels": pixel_layout(alias, spec),
            }
            for alias, spec in signature.inputs.items()
        ],
        "outputs": [_tensor(alias, spec) for alias, spec in signature.outputs.items()],
        "features": [
            {"name": key, "dtype": spec.dtype, "shape": spec.shape, "required": spec.required, "file": key in files}
            for key, spec in traits.features.items()
        ],
    }


def _tensor(alias: str, spec: TensorSpec) -> dict[str, Any]:
    return {"name": alias, "dtype": spec.dtype, "shape": spec.shape, "layout": spec.layout}


def _likeliest(names: Collection[str], pattern: re.Pattern[str]) -> list[str]:
    """The graph says that a signature parses or decodes something, but not which input."""
    matching = [name for name in names if pattern.search(name)]
    return [name for name in matching if name.endswith("encoded")] or matching or list(names)


def pixel_layout(alias: str, spec: TensorSpec) -> dict[str, Any] | None:
    """For an input that looks like an image. `axes` spells its dims: N, H, W, C, and P for all the pixels in a row."""
    if spec.shape is None or spec.layout or not re.fullmatch(r"b?float\d+|uint8|int(32|64)", spec.dtype):
        return None
    named = bool(_IMAGE_NAME.search(alias))
    match spec.shape:
        case (_, height, width, 1 | 3 as channels):
            axes = "NHWC"
        case (_, 1 | 3 as channels, height, width):
            axes = "NCHW"
        case (_, height, width, -1):
            axes, channels = "NHWC", 3
        case (height, width, 1 | 3 as channels) if named:
            axes = "HWC"
        case (_, height, width) if named or height * width == _MNIST_PIXELS:
            axes, channels = "NHW", 1
        case (_, size) if size > 0 and math.isqrt(size) ** 2 == size and (named or size == _MNIST_PIXELS):
            axes, height, width, channels = "NP", math.isqrt(size), math.isqrt(size), 1
        case _:
            return None
    if any(0 <= side < _SMALLEST_SIDE for side in (height, width)):
        return None
    return {"axes": axes, "height": height, "width": width, "channels": channels}
