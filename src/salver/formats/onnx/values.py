"""ONNX's values as plain tensors, which every protocol can carry.

A sequence of maps, as scikit-learn's classifiers give, is two tensors of [rows, keys]: the values, and their keys. A
lone map is two vectors. A sequence of tensors is stacked along a new axis 1, so that axis 0 stays the batch.
"""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from salver.errors import InvalidArgument, Unimplemented, clip
from salver.savedmodel.specs import TensorSpec
from salver.wire.dtypes import BY_NAME, STRING, Array, DType, string_array

KEYS = "_keys"  # ends the name of the tensor that holds a map's keys
_TYPE = re.compile(r"(?:optional\()?(seq\()?(?:map\((\w+),\s*)?(?:tensor\()?(\w+)\)*")
_DTYPES = {name: BY_NAME[name] for name in BY_NAME if re.fullmatch(r"u?int(8|16|32|64)|bool|string|float16", name)}
_DTYPES |= {"float": BY_NAME["float32"], "double": BY_NAME["float64"]}


@dataclass(frozen=True, slots=True)
class Port:
    """An input or an output of the graph."""

    name: str
    dtype: DType
    shape: tuple[int, ...] | None
    is_sequence: bool
    key_dtype: DType | None  # of a map

    @classmethod
    def of(cls, argument: Any) -> Self:
        found = _TYPE.fullmatch(argument.type)
        if found is None or found[3] not in _DTYPES:
            raise Unimplemented(
                f"'{clip(argument.name)}' is {argument.type}, which cannot be sent. Cast it in the graph."
            )
        sequence, key, element = found.groups()
        # ONNX Runtime gives a scalar and an unknown rank alike.
        shape = tuple(size if isinstance(size, int) else -1 for size in argument.shape) or None
        return cls(argument.name, _DTYPES[element], shape, bool(sequence), _DTYPES[key] if key else None)

    def specs(self) -> list[TensorSpec]:
        if self.key_dtype is None:
            return [TensorSpec(self.name, self.dtype.name, None if self.is_sequence else self.shape)]
        shape = (-1, -1) if self.is_sequence else (-1,)
        return [TensorSpec(self.name, self.dtype.name, shape), TensorSpec(self.name + KEYS, self.key_dtype.name, shape)]

    def to_onnx(self, tensors: dict[str, Array]) -> Any:
        values = _decoded(tensors[self.name])
        if self.key_dtype is None:
            if self.is_sequence and values.ndim < 2:
                raise InvalidArgument(f"Input '{clip(self.name)}' is a sequence: send it as [rows, elements, ...].")
            return [*map(np.ascontiguousarray, np.moveaxis(values, 1, 0))] if self.is_sequence else values
        keys = _decoded(tensors[self.name + KEYS])
        if keys.shape != values.shape or keys.ndim != 1 + self.is_sequence:
            raise InvalidArgument(
                f"Input '{clip(self.name)}' is a map: send one key in '{clip(self.name)}{KEYS}' for each value."
            )
        maps = [
            dict(zip(*pair, strict=True))
            for pair in zip(*(np.atleast_2d(each).tolist() for each in (keys, values)), strict=True)
        ]
        return maps if self.is_sequence else maps[0]

    def from_onnx(self, value: Any) -> dict[str, Array]:
        try:
            if value is None:
                raise InvalidArgument(
                    f"The model gives no '{clip(self.name)}' for this request. Ask for its other outputs."
                )
            if self.key_dtype is None:
                return {self.name: _encoded(_stacked(value) if self.is_sequence else value, self.dtype)}
            maps = value if self.is_sequence else [value]
            parts = {
                self.name: ([[*each.values()] for each in maps], self.dtype),
                self.name + KEYS: ([*map(list, maps)], self.key_dtype),
            }
            arrays = {name: _encoded(rows or np.empty((0, 0)), dtype) for name, (rows, dtype) in parts.items()}
        except ValueError:
            raise Unimplemented(
                f"The elements of output '{clip(self.name)}' differ in shape, so no tensor can hold them."
            ) from None
        return arrays if self.is_sequence else {name: array[0] for name, array in arrays.items()}


def _stacked(elements: list[Array]) -> Array:
    return np.stack(elements, min(1, elements[0].ndim)) if elements else np.empty((0, 0))


def _decoded(array: Array) -> Array:
    if not array.dtype.hasobject:
        return array if array.flags.aligned else array.copy()
    try:
        return np.array([each.decode() for each in array.ravel().tolist()], object).reshape(array.shape)
    except UnicodeDecodeError:
        raise InvalidArgument("An ONNX model's strings are text. Send them as UTF-8.") from None


def _encoded(value: Any, dtype: DType) -> Array:
    array = np.asarray(value, dtype.numpy)
    if dtype is not STRING:
        return array
    if not all(isinstance(each, str) for each in array.flat):
        raise ValueError
    return string_array([each.encode() for each in array.flat], array.shape)
