"""Examples that all have the same features, as one array for each feature.

This path never decides that a request is wrong. At any doubt the examples are serialized, and the graph judges them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from salver.wire.dtypes import FLOAT32, STRING, Array, DType, string_array
from salver.wire.json.tensors import narrowed

_DOUBTS = (LookupError, TypeError, ValueError, OverflowError)


@dataclass(frozen=True, slots=True)
class Columns:
    arrays: dict[str, Array]  # each is [examples, values]
    count: int

    def __len__(self) -> int:
        return self.count


def as_columns(examples: list[Any], context: dict[str, Any], dtypes: Mapping[str, DType]) -> Columns | None:
    if set(map(type, examples)) != {dict} or len(set(map(len, examples))) != 1:
        return None
    try:
        arrays = {name: _column([*map(itemgetter(name), examples)], dtypes[name]) for name in examples[0]}
        for name in context.keys() - arrays.keys():
            arrays[name] = _column([context[name]], dtypes[name]).repeat(len(examples), 0)
    except _DOUBTS:
        return None
    return Columns(arrays, len(examples)) if arrays else None


def _column(values: list[Any], dtype: DType) -> Array:
    flat, types = values, set(map(type, values))
    if types == {list} and len(set(map(len, values))) == 1:
        flat = [*chain.from_iterable(values)]
        types = set(map(type, flat))
    if dtype is STRING and types == {str}:
        return string_array([*map(str.encode, flat)], (len(values), -1))
    if not types or dtype is STRING or not types <= ({int, float} if dtype is FLOAT32 else {int, bool}):
        raise TypeError
    numbers = np.fromiter(flat, np.float64 if dtype is FLOAT32 else np.int64, len(flat))
    return (narrowed(numbers, dtype) if dtype is FLOAT32 else numbers).reshape(len(values), -1)
