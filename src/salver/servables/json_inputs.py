"""REST requests that are not plain tensors: uneven lists, and the features of examples."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from salver.errors import InvalidArgument, clip, listing
from salver.graph.features import FeatureSpec
from salver.graph.traits import GraphTraits
from salver.model.composites import blaming, parts_of_lists, sends_parts
from salver.savedmodel.signatures import Signature
from salver.wire.dtypes import BY_NAME, Array
from salver.wire.json.examples import examples_tensor
from salver.wire.json.predict import is_named
from salver.wire.json.tensors import to_array


def reader_for(signature: Signature, traits: GraphTraits) -> Callable[[Any, bool], dict[str, Array] | None] | None:
    """A function of `instances` or `inputs`, and whether it is the former. It gives None for plain tensors."""
    if signature.whole is not None and any(spec.parts for spec in signature.whole.inputs.values()):
        return partial(_uneven_lists, signature.whole)
    if traits.features and len(signature.inputs) == 1:
        return partial(_features, next(iter(signature.inputs)), traits.features)
    return None


def _uneven_lists(signature: Signature, value: Any, in_rows: bool) -> dict[str, Array] | None:
    specs = signature.inputs
    first = value[0] if in_rows and type(value) is list and value else value
    if not is_named(first):
        if len(specs) > 1:
            raise InvalidArgument(f"There are several inputs: use objects that name them. They are: {listing(specs)}.")
        columns = dict.fromkeys(specs, value)
    elif all(sends_parts(name, spec, first) for name, spec in specs.items() if spec.layout):
        return None
    else:
        columns = _columns(value) if in_rows else value
    roles = {f"{name}.{part.role}": part.spec for name, spec in specs.items() if spec.layout for part in spec.parts}
    known = {**signature.flattened().inputs, **roles, **specs}
    if unknown := columns.keys() - known.keys():
        raise InvalidArgument(f"The signature has no input {listing(unknown, limit=5)}. It has: {listing(specs)}.")
    arrays: dict[str, Array] = {}
    for name, column in columns.items():
        read = partial(to_array, dtype=BY_NAME[known[name].dtype])
        with blaming("Input", name):
            whole = known[name].parts and not sends_parts(name, known[name], columns)
            arrays |= parts_of_lists(column, known[name], read) if whole else {name: read(column)}
    return arrays


def _columns(rows: Any) -> dict[str, list[Any]]:
    if type(rows) is not list:
        raise InvalidArgument("Expecting 'instances' to be an list/array of rows.")
    for index, row in enumerate(rows):
        if type(row) is not dict or row.keys() != rows[0].keys():
            raise InvalidArgument(f"Row {index} of 'instances' must have the first one's keys: {listing(rows[0])}.")
    return {name: [row[name] for row in rows] for name in rows[0]}


def _features(alias: str, features: Mapping[str, FeatureSpec], value: Any, in_rows: bool) -> dict[str, Array] | None:
    rows = value if type(value) is list else None if in_rows else _rows(alias, value)
    if not rows or not is_named(rows[0]) or rows[0].keys() == {alias}:
        return None
    names = {name for row in rows if type(row) is dict for name in row}
    if unknown := names - features.keys():
        raise InvalidArgument(f"The model has no feature {listing(unknown, limit=5)}. It has: {listing(features)}.")
    return {alias: examples_tensor(rows, b"", {name for name, spec in features.items() if spec.dtype == "float32"})}


def _rows(alias: str, columns: Any) -> list[Any] | None:
    if not is_named(columns):
        return None
    if alias in columns:
        return columns[alias] if type(columns[alias]) is list and len(columns) == 1 else None
    for name, column in columns.items():
        if type(column) is not list or len(column) != len(next(iter(columns.values()))):
            raise InvalidArgument(f"Feature {clip(name)} must be a list with one entry for each example.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
