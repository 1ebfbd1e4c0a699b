"""One row's columns, as a batch of one for a signature."""

import math
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from salver.engines.plan import missing_inputs
from salver.errors import InvalidArgument, clip, listing
from salver.graph.traits import GraphTraits
from salver.model.examples import serialized
from salver.model.feeds import feeds_for
from salver.model.files import parse_json
from salver.savedmodel.signatures import Signature
from salver.savedmodel.specs import TensorSpec
from salver.scoring.job import IMAGE_COLUMN, Cell, Job
from salver.wire.dtypes import Array
from salver.wire.proto.messages import Example

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE | re.ASCII)
_INTEGER = re.compile(r"[-+]?\d{1,20}", re.ASCII)
_BOOLEANS = {"true": True, "false": False}
_MAX_LAYOUTS = 256


class Feeder:
    """Its targets are the signature's inputs, or the features of the tf.Examples that it parses."""

    def __init__(self, signature: Signature, traits: GraphTraits, outputs: Sequence[str], job: Job) -> None:
        self._signature, self._job = signature, job
        self.takes_examples = bool(traits.features) and len(signature.inputs) == 1
        self._feature_types = {name: feature.dtype for name, feature in traits.features.items()}
        if self.takes_examples:
            self._targets = {
                name: TensorSpec(name, feature.dtype, None if feature.shape is None else (-1, *feature.shape))
                for name, feature in traits.features.items()
            }
            self._required = {name for name, feature in traits.features.items() if feature.required}
        else:
            self._targets = dict(signature.inputs)
            self._required = missing_inputs(signature, traits, (), outputs or signature.outputs)
        if unknown := job.columns.keys() - self._targets.keys():
            raise InvalidArgument(f"--input names {listing(unknown)}, but the model takes {listing(self._targets)}.")
        self.layout = lru_cache(_MAX_LAYOUTS)(self._find_layout)
        self._first_matches: dict[tuple[str, int], list[str]] = {}  # by pattern, and by how many columns it matched

    def feeds(self, values: Mapping[str, Any] | bytes) -> dict[str, Array]:
        if isinstance(values, bytes):
            return self._fed(dict.fromkeys(self._signature.inputs, values))
        gathered = {name: self._value(name, columns, values) for name, columns in self.layout(tuple(values)).items()}
        present = {name: value for name, value in gathered.items() if value is not None}
        if empty := self._required - present.keys():
            raise InvalidArgument(f"The row has no value for {listing(empty)}.")
        return self.feeds(serialized(present, self._feature_types)) if self.takes_examples else self._fed(present)

    def _find_layout(self, header: Sequence[str]) -> dict[str, list[str]]:
        """The columns that feed each target. Raises if there are too few to run the model."""
        # Were `Age` not to feed an optional `age`, every row would get the default without a word.
        folded = {column.casefold(): column for column in header if column not in self._targets}
        found = {name: name if name in header else folded.get(name.casefold()) for name in self._targets}
        layout = {name: [column] for name, column in found.items() if column is not None}
        for name, patterns in self._job.columns.items():
            layout[name] = [column for pattern in patterns for column in self._matching(pattern, header)]
        if not layout and list(header) == [IMAGE_COLUMN] and len(self._targets) == 1:
            layout = {name: [IMAGE_COLUMN] for name in self._targets}
        if missing := (self._required - layout.keys() if layout else self._targets.keys()):
            advice = f"Name the columns to use, as in --input {clip(min(missing))}=COLUMN,COLUMN."
            raise InvalidArgument(f"No column feeds {listing(missing, limit=8)}. {columns_note(header)} {advice}")
        return layout

    def _matching(self, pattern: str, header: Sequence[str]) -> list[str]:
        found = [pattern] if pattern in header else [column for column in header if fnmatchcase(column, pattern)]
        if not found:
            raise InvalidArgument(f"No column matches '{clip(pattern)}' in --input. {columns_note(header)}")
        earlier = self._first_matches.setdefault((pattern, len(found)), found)
        if found != earlier and set(found) == set(earlier):
            raise InvalidArgument(
                f"The columns that '{clip(pattern)}' matches come in another order than in earlier rows. "
                "Name each one in --input, in the model's order."
            )
        return found

    def _value(self, name: str, columns: list[str], values: Mapping[str, Any]) -> Any:
        parts = [values[column] for column in columns]
        if isinstance(parts[0], Cell):
            parts = [self._parsed(cell, column, name) for cell, column in zip(parts, columns, strict=True)]
        empty = [column for column, part in zip(columns, parts, strict=True) if part is None]
        if 0 < len(empty) < len(parts):
            raise InvalidArgument(f"The row has no value for {listing(empty, limit=8)}.")
        return parts[0] if empty or len(parts) == 1 else parts

    def _parsed(self, cell: Cell, column: str, name: str) -> Any:
        spec, text = self._targets[name], cell.strip()
        if spec.dtype == "string":
            if text.startswith('["') and (spec.shape is None or _row_size(spec) != 1):
                return parse_json(text, f"Column '{clip(column)}'")
            return str(cell) if cell or not self.takes_examples else None
        if _NUMBER.fullmatch(text):
            return int(text) if _INTEGER.fullmatch(text) else float(text)
        if text.startswith("["):
            return parse_json(text, f"Column '{clip(column)}'")
        if not text or text.lower() in _BOOLEANS:
            return _BOOLEANS.get(text.lower())
        raise InvalidArgument(
            f"Column '{clip(column)}' has '{clip(text, 40)}', which is not a number such as 1234.5, nor a JSON list."
        )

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
        return {alias: _shaped(array, alias, self._targets[alias], values[alias]) for alias, array in arrays.items()}


def has_batch(spec: TensorSpec) -> bool:
    return spec.shape is None or spec.shape[:1] in ((-1,), (1,))


def columns_note(header: Sequence[str]) -> str:
    note = f"The columns are: {listing(header, limit=8) or 'none'}."
    if len(header) == 1 and (separator := re.search(r"[;|\t,]", header[0])):
        return f"{note} If they are separated by {separator[0]!r}, pass --delimiter={separator[0]!r}."
    return f"{note} A CSV file's first line must name them." if "" in header or len(header) == 1 else note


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


def _row_size(spec: TensorSpec) -> int | None:
    row = (spec.shape or ())[1:] if has_batch(spec) else spec.shape or ()
    return None if -1 in row else math.prod(row)


def _shaped(array: Array, alias: str, spec: TensorSpec, value: Any) -> Array:
    """Tables and tf.Examples hold tensors flat, so a flat row with the right number of values is folded."""
    if spec.shape is None:
        return array[None] if isinstance(value, Path) else array
    batch = (1,) if has_batch(spec) else ()
    row, given = spec.shape[len(batch) :], array.shape[len(batch) :]
    if spec.fits(array.shape) and array.shape[: len(batch)] == batch:
        return array
    if len(given) <= 1 and (array.size == _row_size(spec) or row == (-1,)):
        return array.reshape((*batch, *row))
    raise InvalidArgument(
        f"Input '{clip(alias)}' is {spec}, so a row has shape {list(row)}. This one has {list(given)}."
    )
