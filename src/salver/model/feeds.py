"""Users' values to the arrays that a signature takes."""

import re
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from salver.errors import InvalidArgument, Unimplemented, clip, listing
from salver.model.casting import cast
from salver.model.composites import as_parts, blaming, parts_of_lists
from salver.model.examples import Features, FeatureTypes, is_example, serialized
from salver.model.files import read_bytes, read_value
from salver.model.names import alias_of
from salver.savedmodel.signatures import Signature
from salver.savedmodel.specs import SPARSE, TensorSpec
from salver.wire.dtypes import BY_NAME, STRING, Array

# TF Serving does not say whether a signature parses examples, so there the input's name is all to go by.
_TEXT_NAME = re.compile("text|doc|json|body|sentence", re.IGNORECASE)


def feeds_for(signature: Signature, inputs: Any, feature_types: FeatureTypes) -> dict[str, Array]:
    """By alias. Inputs that are left out stay out: only the graph knows whether it needs them."""
    feeds, named = dict[str, Array](), _named(inputs, signature)
    specs, seen = _sendable(signature, named), set()
    for name, value in named.items():
        if (alias := alias_of(name, specs, "input")) in seen:
            raise InvalidArgument(f"Input '{clip(alias)}' is given twice, by its alias and by its tensor's name.")
        seen.add(alias)
        spec = specs[alias]
        if spec.dtype not in BY_NAME or not (spec.name or spec.parts):
            raise Unimplemented(
                f"Input '{clip(alias)}' is a variant or a type of the model's own, which no array can stand for. "
                "Export the model with dense, ragged or sparse inputs."
            )
        with blaming("Input", alias):
            if spec.layout:
                feeds |= _uneven(value, spec)
            else:
                feeds[spec.parts[0].alias if spec.parts else alias] = _feed(value, spec, feature_types)
    return as_parts(signature, feeds) if specs is not signature.inputs else feeds


def _sendable(signature: Signature, sent: Mapping[str, Any]) -> Mapping[str, TensorSpec]:
    """The inputs, with their parts in place of those that are sent in parts."""
    specs = signature.inputs
    for name, spec in signature.inputs.items():
        for parts in {f"{name}.{part.role}": part for part in spec.parts}, {part.alias: part for part in spec.parts}:
            if any(alias in sent for alias in parts if alias != name):
                specs = {**specs, **{alias: part.spec for alias, part in parts.items()}}
    return specs


def _uneven(value: Any, spec: TensorSpec) -> dict[str, Array]:
    if hasattr(value, "dense_shape") and spec.layout == SPARSE:  # TensorFlow's own, whose values have places
        return {part.alias: cast(getattr(value, part.role), BY_NAME[part.spec.dtype]) for part in spec.parts}
    value = read_value(Path(value), spec) if isinstance(value, PathLike) else value
    lists = value.to_list() if hasattr(value, "to_list") else value
    return parts_of_lists(lists, spec, lambda values: cast(values, BY_NAME[spec.dtype]))


def _named(inputs: Any, signature: Signature) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    if len(signature.inputs) != 1:
        raise InvalidArgument(f"Pass the inputs as a dict, by name: {listing(signature.inputs) or 'there are none'}.")
    return dict.fromkeys(signature.inputs, inputs)


def _feed(value: Any, spec: TensorSpec, feature_types: FeatureTypes) -> Array:
    if spec.dtype != "string" and feature_types and is_example(first_element(value)):
        spec = TensorSpec(spec.name, "string", (-1,))  # some early exporters state the parsed feature's type instead
    if isinstance(value, PathLike):
        value = _in_file(Path(value), spec, feature_types)
    if is_example(value) and spec.shape is None:
        value = [value]
    dtype = BY_NAME[spec.dtype]
    # Walking a long list of numbers would take longer than the model does.
    if dtype is STRING or isinstance(first_element(value), PathLike):
        value = _resolved(value, spec, feature_types)
    return _as_batch(cast(value, dtype), spec)


def _in_file(path: Path, spec: TensorSpec, feature_types: FeatureTypes) -> Any:
    """To an input of plain text, a JSON file is a document, unless it holds nothing but texts."""
    if spec.dtype != "string" or path.suffix.lower() != ".json" or feature_types:
        return read_value(path, spec)
    is_known = isinstance(feature_types, Features)
    with suppress(InvalidArgument):
        first = first_element(value := read_value(path, spec))
        if isinstance(first, str | bytes) or (is_example(first) and not is_known and not _TEXT_NAME.search(spec.name)):
            return value
    return read_bytes(path)


def _as_batch(array: Array, spec: TensorSpec) -> Array:
    """`[]` is no rows, and one row is a batch of one.

    Any other misfit goes through: servers do not compare shapes, and old files misstate them.
    """
    if spec.shape is None or spec.fits(array.shape):
        return array
    if array.shape == (0,):
        return array.reshape(0, *(max(size, 0) for size in spec.shape[1:]))
    return array[None] if spec.fits((1, *array.shape)) else array


def first_element(value: Any) -> Any:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return value


def _resolved(value: Any, spec: TensorSpec, feature_types: FeatureTypes, depth: int = 0) -> Any:
    """`value`, with its files read and its examples serialized."""
    if isinstance(value, PathLike):
        value = _in_file(Path(value), spec, feature_types)
    if isinstance(value, str | bytes):
        return value
    if isinstance(value, list | tuple) and depth < 32:  # deeper than any tensor; the cast refuses it
        return [_resolved(element, spec, feature_types, depth + 1) for element in value]
    if is_example(value):
        return serialized(value, feature_types)
    return bytes(value) if isinstance(value, bytearray | memoryview) else value
