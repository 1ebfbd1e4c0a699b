"""One row's columns, as a batch of one for a signature."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from salver.engines.plan import missing_inputs
from salver.errors import InvalidArgument, clip, listing
from salver.graph.traits import GraphTraits
from salver.model.composites import part_aliases
from salver.model.examples import serialized
from salver.model.feeds import feeds_for
from salver.savedmodel.signatures import Signature
from salver.savedmodel.specs import TensorSpec
from salver.scoring.cells import cell_value, has_batch, row_size
from salver.scoring.columns import Columns
from salver.scoring.job import Cell, Job
from salver.wire.dtypes import Array
from salver.wire.proto.messages import Example

_MAX_LAYOUTS = 256


class Feeder:
    """Its targets are the signature's inputs, or the features of the tf.Examples that it parses."""

    def __init__(self, signature: Signature, traits: GraphTraits, outputs: Sequence[str], job: Job) -> None:
        self._signature = signature.whole or signature
        self.takes_examples = bool(traits.features) and len(signature.inputs) == 1
        self._feature_types = {name: feature.dtype for name, feature in traits.features.items()}
        if self.takes_examples:
            self._targets = {
                name: TensorSpec(name, feature.dtype, (-1, *((-1,) if feature.shape is None else feature.shape)))
                for name, feature in traits.features.items()
            }
            self._required = {name for name, feature in traits.features.items() if feature.required}
        else:
            self._targets, flat = dict(self._signature.inputs), signature.flattened()
            needed = missing_inputs(flat, traits, (), outputs or flat.outputs)
            self._required = {name for name in self._targets if needed & {*part_aliases(self._targets, [name])}}
        self.columns = Columns(self._targets, self._required, job.columns, job.keys)
        self.layout = lru_cache(_MAX_LAYOUTS)(self.columns.layout)
        self.key_columns = lru_cache(_MAX_LAYOUTS)(self.columns.key_columns)

    def unfed(self, rows: Iterable[Mapping[str, Any] | bytes]) -> frozenset[str]:
        """The optional targets that none of these rows has a column for."""
        unfed, read = self._targets.keys() - self._required - self.columns.patterns.keys(), False
        for values in rows:
            if not unfed:
                break
            with suppress(InvalidArgument):
                header = _feature_names(values) if isinstance(values, bytes) else tuple(values)
                unfed -= {*header} if isinstance(values, bytes) else self.layout(header).keys()
                read = True
        return frozenset(unfed if read else ())

    def feeds(self, values: Mapping[str, Any] | bytes) -> dict[str, Array]:
        if isinstance(values, bytes):
            return self._fed(dict.fromkeys(self._signature.inputs, values))
        gathered = {name: self._value(name, columns, values) for name, columns in self.layout(tuple(values)).items()}
        present = {name: value for name, value in gathered.items() if value is not None}
        if empty := self._required - present.keys():
            raise InvalidArgument(f"The row has no value for {listing(empty)}.")
        return self.feeds(serialized(present, self._feature_types)) if self.takes_examples else self._fed(present)

    def _value(self, name: str, columns: list[str], values: Mapping[str, Any]) -> Any:
        parts = [self._parsed(values[column], column, self._targets[name]) for column in columns]
        empty = [column for column, part in zip(columns, parts, strict=True) if part is None]
        if 0 < len(empty) < len(parts):
            raise InvalidArgument(f"The row has no value for {listing(empty, limit=8)}.")
        return parts[0] if empty or len(parts) == 1 else parts

    def _parsed(self, value: Any, column: str, spec: TensorSpec) -> Any:
        if not isinstance(value, Cell):
            return value
        return None if not value and self.takes_examples else cell_value(value, column, spec)

    def _fed(self, values: Mapping[str, Any]) -> dict[str, Array]:
        if self.takes_examples:  # some early exporters misstate this input
            inputs = {alias: TensorSpec(spec.name, "string", (-1,)) for alias, spec in self._signature.inputs.items()}
            return feeds_for(Signature(inputs, {}), values, {})
        # In a list, a row is a batch of one. A file's contents are made one as they are read.
        batches = {
            alias: [value] if has_batch(self._targets[alias]) and not isinstance(value, Path) else value
            for alias, value in values.items()
        }
        arrays = feeds_for(self._signature, batches, {})
        for name, value in values.items():
            if not (spec := self._targets[name]).layout:
                [alias] = part_aliases(self._targets, [name])
                arrays[alias] = _shaped(arrays[alias], name, spec, value)
        return arrays


def _feature_names(record: bytes) -> tuple[str, ...]:
    with suppress(DecodeError):
        return tuple(Example.FromString(record).features.feature)
    raise InvalidArgument("The record is not a tf.Example.")


def features_of(record: bytes) -> dict[str, Any]:
    """A serialized tf.Example's features. One value on its own is not put in a list."""
    try:
        features = Example.FromString(record).features.feature
    except DecodeError:
        raise InvalidArgument("The record is not a tf.Example.") from None
    kinds = {name: features[name].WhichOneof("kind") for name in _in_counting_order(frozenset(features))}
    lists = {name: list(getattr(features[name], kind).value) for name, kind in kinds.items() if kind}
    return {name: values[0] if len(values) == 1 else values for name, values in lists.items()}


@lru_cache(_MAX_LAYOUTS)
def _in_counting_order(names: frozenset[str]) -> list[str]:
    """An Example's features have no order of their own, and a pattern must find `pixel2` before `pixel10`."""
    return sorted(names, key=lambda name: (re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name), name))


def _shaped(array: Array, alias: str, spec: TensorSpec, value: Any) -> Array:
    """Tables and tf.Examples hold tensors flat, so a flat row with the right number of values is folded."""
    if spec.shape is None:
        return array[None] if isinstance(value, Path) else array
    batch = (1,) if has_batch(spec) else ()
    row, given = spec.shape[len(batch) :], array.shape[len(batch) :]
    if spec.fits(array.shape) and array.shape[: len(batch)] == batch:
        return array
    if len(given) <= 1 and (array.size == row_size(spec) or row == (-1,)):
        return array.reshape((*batch, *row))
    raise InvalidArgument(
        f"Input '{clip(alias)}' is {spec}, so a row has shape {list(row)}. This one has {list(given)}."
    )
