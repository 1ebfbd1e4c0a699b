"""Made-up values that a signature accepts."""

import base64
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from salver.cli.showing.report import SignatureReport
from salver.graph.features import FeatureSpec
from salver.savedmodel.specs import TensorSpec

# One grey pixel. TensorFlow's JPEG decoder reads a PNG too.
TINY_PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGNoaGgAAAMEAYFL09IQAAAAAElFTkSuQmCC"
)
_IMAGE_NAME = re.compile(r"image|img|jpe?g|png|encoded", re.IGNORECASE)
_MOST_OPTIONAL_FEATURES = 12
_IMAGE_SIDE, _SEQUENCE_LENGTH = 224, 8  # networks that pool need room to


class Filled(NamedTuple):
    """One element, repeated to a shape."""

    element: Any
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def sample_inputs(report: SignatureReport, graph_is_known: bool) -> dict[str, Filled]:
    samples = {}
    for alias, spec in report.signature.inputs.items():
        is_image = alias in report.image_inputs if graph_is_known else bool(_IMAGE_NAME.search(alias))
        if alias in report.example_inputs and (spec.dtype == "string" or len(report.signature.inputs) == 1):
            samples[alias] = Filled(sample_example(report), _shape(spec) if spec.dtype == "string" else (1,))
        else:
            samples[alias] = Filled(_element(spec.dtype, is_image, alias in report.base64_inputs), _shape(spec))
    return samples


def sample_example(report: SignatureReport) -> dict[str, Filled]:
    features: Mapping[str, FeatureSpec] = report.features
    strings = [name for name, feature in features.items() if feature.dtype == "string"] if report.image_inputs else []
    images = [name for name in strings if _IMAGE_NAME.search(name)] or strings
    return {
        name: Filled(
            _element(feature.dtype, name in images, name in images and bool(report.base64_inputs)),
            _feature_shape(feature),
        )
        for name, feature in features.items()
        if feature.required or name in images or len(features) <= _MOST_OPTIONAL_FEATURES
    }


def _feature_shape(feature: FeatureSpec) -> tuple[int, ...]:
    count = math.prod(feature.shape or ())
    return () if count == 1 else (count,)


def _element(dtype: str, is_image: bool, as_base64: bool) -> Any:
    if dtype == "string" and as_base64:  # TensorFlow reads the URL-safe kind
        return base64.urlsafe_b64encode(TINY_PNG if is_image else b"text").decode()
    if dtype == "string":
        return TINY_PNG if is_image else "text"
    return False if dtype == "bool" else 0 if "int" in dtype else 0.0


def _shape(spec: TensorSpec) -> tuple[int, ...]:
    if spec.layout:
        return spec.small_shape(1)
    if spec.shape is None:
        return (1,)
    free = _IMAGE_SIDE if len(spec.shape) == 4 else _SEQUENCE_LENGTH
    sizes = [size if size >= 0 else free if axis else 1 for axis, size in enumerate(spec.shape)]
    if len(sizes) == 4 and spec.shape[3] < 0 and spec.shape[1] != 3:
        sizes[3] = 3  # an image's channels
    return tuple(sizes)
