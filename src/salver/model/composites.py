"""Ragged and sparse tensors: from what a caller names to the parts that a graph takes, and back."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from salver.errors import InvalidArgument, SalverError, clip
from salver.savedmodel.signatures import Signature
from salver.savedmodel.specs import SPARSE, TensorSpec
from salver.wire.dtypes import BY_NAME, Array
from salver.wire.uneven import Ragged, check_sparse, from_dense, from_sparse, split_lists


def sends_parts(name: str, spec: TensorSpec, sent: Collection[str]) -> bool:
    """Whether it comes under the names that its parts were saved with. The first of those may be its own."""
    return any(part.alias in sent for part in spec.parts if part.alias != name)


def parts_of_lists(lists: Any, spec: TensorSpec, to_array: Callable[[Any], Array]) -> dict[str, Array]:
    values, splits = split_lists(lists, spec.uneven_levels) if spec.layout else (lists, [])
    return _parts(Ragged(to_array(values), splits), spec)


def _parts(ragged: Ragged, spec: TensorSpec) -> dict[str, Array]:
    arrays = [ragged.values, *ragged.splits]
    if spec.layout == SPARSE:
        if ragged.values.ndim != 1:
            raise InvalidArgument(f"its lists are nested deeper than {len(ragged.splits) + 1}.")
        indices, dense_shape = ragged.sparse(spec.shape or (-1,) * len(arrays))
        arrays = [indices, ragged.values, dense_shape]
    return {
        part.alias: _shaped(
            array if array is ragged.values else array.astype(BY_NAME[part.spec.dtype].numpy), part.spec
        )
        for part, array in zip(spec.parts, arrays, strict=True)
    }


def _shaped(array: Array, spec: TensorSpec) -> Array:
    """`[]` hides every dim after the first."""
    return array.reshape(0, *(max(size, 0) for size in spec.shape[1:])) if array.shape == (0,) and spec.shape else array


def as_parts(signature: Signature, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Each may come as `NAME.values` and so on, as one even array, or as its parts were saved."""
    parts = dict(inputs)
    for name, spec in signature.inputs.items():
        with blaming("Input", name):
            if spec.layout and all(f"{name}.{part.role}" in parts for part in spec.parts):
                arrays = [_shaped(parts.pop(f"{name}.{part.role}"), part.spec) for part in spec.parts]
                if all(
                    array.dtype == BY_NAME[part.spec.dtype].numpy
                    for array, part in zip(arrays, spec.parts, strict=True)
                ):
                    check_sparse(*arrays) if spec.layout == SPARSE else Ragged(arrays[0], arrays[1:]).check()
                parts |= {part.alias: array for part, array in zip(spec.parts, arrays, strict=True)}
            elif sends_parts(name, spec, inputs):
                parts |= {
                    each.alias: _shaped(parts[each.alias], each.spec) for each in spec.parts if each.alias in parts
                }
            elif spec.parts and name in parts:
                array = parts.pop(name)
                parts |= _parts(from_dense(array, spec.uneven_levels) if spec.layout else Ragged(array, ()), spec)
    return parts


def part_aliases(specs: Mapping[str, TensorSpec], names: Iterable[str]) -> list[str]:
    return [
        alias
        for name in names
        for alias in ([part.alias for part in specs[name].parts] or [name] if name in specs else [name])
    ]


def joined(signature: Signature, outputs: Mapping[str, Array]) -> dict[str, Array | Ragged]:
    whole: dict[str, Array | Ragged] = {}
    for name, spec in signature.outputs.items():
        if name in outputs:
            whole[name] = outputs[name]
        elif spec.parts and all(part.alias in outputs for part in spec.parts):
            arrays = [outputs[part.alias] for part in spec.parts]
            with blaming("Output", name):
                whole[name] = from_sparse(*arrays) if spec.layout == SPARSE else Ragged(arrays[0], arrays[1:])
    return whole


def as_rows(value: Array | Ragged) -> Array:
    """An uneven one is a vector of objects, each a list."""
    if not isinstance(value, Ragged):
        return value
    return np.fromiter(value.rows(), object) if value.splits else value.values


def chosen(signature: Signature, outputs: dict[str, Array], aliases: Mapping[str, str]) -> dict[str, Array]:
    """What a Python caller gets: the outputs that it asked for, by the names that it used, or else all."""
    if signature.has_parts:
        outputs = {name: as_rows(value) for name, value in joined(signature, outputs).items()}
    return {key: outputs[alias] for key, alias in aliases.items()} or outputs


@contextmanager
def blaming(kind: str, name: str) -> Iterator[None]:
    try:
        yield
    except SalverError as error:
        raise type(error)(f"{kind} '{clip(name)}': {error}") from None
