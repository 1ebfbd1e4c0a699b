"""Inputs for a signature when no caller has sent any: its warm-up records, or made-up values."""

import io
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from salver.graph.features import FeatureSpec
from salver.graph.traits import GraphTraits
from salver.model.composites import as_parts
from salver.model.examples import serialized
from salver.savedmodel.signatures import DEFAULT_SIGNATURE, Signature
from salver.savedmodel.specs import TensorSpec
from salver.savedmodel.warmup import warmup_logs
from salver.wire.dtypes import BY_NAME, FLOATS, STRING, Array, string_array
from salver.wire.proto.examples import from_input_view
from salver.wire.proto.messages import ExamplesRequestView, PredictionLog
from salver.wire.proto.tensors import from_proto

_MAX_ELEMENTS = 1 << 24


def recorded_inputs(folder: Path) -> Iterator[tuple[str, dict[str, Array]]]:
    """The signature and the inputs of each predict, classify and regress request in a version's warm-up file."""
    return filter(None, map(inputs_in, warmup_logs(folder)))


def inputs_in(log: PredictionLog) -> tuple[str, dict[str, Array]] | None:
    if (kind := log.WhichOneof("log_type")) not in ("predict_log", "classify_log", "regress_log"):
        return None
    request = getattr(log, kind).request
    if kind == "predict_log":
        inputs = {alias: from_proto(proto) for alias, proto in request.inputs.items()}
    else:
        inputs = {"inputs": from_input_view(ExamplesRequestView.FromString(request.SerializeToString()).input)}
    return request.model_spec.signature_name or DEFAULT_SIGNATURE, inputs


def made_up_inputs(signature: Signature, traits: GraphTraits, seed: int = 0, rows: int = 1) -> dict[str, Array] | None:
    """Plausible values, of another range for each seed. None where the signature says too little to make any."""
    random = np.random.default_rng(seed)
    signature = signature.whole or signature
    shapes = {alias: _shape(spec, rows) for alias, spec in signature.inputs.items()}
    if any(
        spec.dtype not in BY_NAME or math.prod(shapes[alias]) > _MAX_ELEMENTS
        for alias, spec in signature.inputs.items()
    ):
        return None
    values = {alias: _values(spec, shapes[alias], traits, random, seed) for alias, spec in signature.inputs.items()}
    return as_parts(signature, values)


def _shape(spec: TensorSpec, rows: int) -> tuple[int, ...]:
    if spec.layout:
        return spec.small_shape(rows)
    if spec.shape is None:
        return (rows,)
    other = 224 if len(spec.shape) == 4 else 32  # the side of an image, or the length of a sequence
    return tuple(size if size >= 0 else other if axis else rows for axis, size in enumerate(spec.shape))


def _values(
    spec: TensorSpec, shape: tuple[int, ...], traits: GraphTraits, random: np.random.Generator, seed: int
) -> Array:
    dtype = BY_NAME[spec.dtype]
    if dtype is STRING:
        return string_array([_string(traits, random) for _ in range(math.prod(shape))], shape)
    if dtype.numpy in FLOATS:
        low, high = ((0, 1), (-1, 1), (0, 255 if len(shape) == 4 else 4))[seed % 3]
        return random.uniform(low, high, shape).astype(dtype.numpy)
    # Integers are often indices into a table of unknown length, so they stay small.
    return random.integers(0, 256 if spec.dtype == "uint8" else 2, shape).astype(dtype.numpy)


def _string(traits: GraphTraits, random: np.random.Generator) -> bytes:
    text = _jpeg(random) if traits.decodes_images else b"sample %d" % random.integers(1000)
    return _example(traits.features, text, random) if traits.features else text


def _example(features: Mapping[str, FeatureSpec], text: bytes, random: np.random.Generator) -> bytes:
    def values(spec: FeatureSpec) -> list[bytes] | Array:
        count = math.prod(spec.shape or ())
        if spec.dtype == "string":
            return [text] * count
        return random.random(count) if spec.dtype == "float32" else random.integers(0, 2, count)

    types = {name: spec.dtype for name, spec in features.items()}
    return serialized({name: values(spec) for name, spec in features.items()}, types)


def _jpeg(random: np.random.Generator) -> bytes:
    from PIL import Image

    patches = Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8))
    file = io.BytesIO()
    patches.resize((256, 256), Image.Resampling.BICUBIC).save(file, "JPEG")
    return file.getvalue()
