"""Several requests as one run: padded as TF Serving pads them, joined along dim 0, and cut apart again."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from salver.engines.plan import Plan, Tensors
from salver.errors import TooLarge
from salver.savedmodel.specs import shape_fits
from salver.wire.dtypes import Array

_MAX_ADDED_BYTES = 1 << 30  # or one very long request would multiply the memory of a batch of short ones


def rows_in(inputs: Tensors) -> int:
    """The dim 0 that all the inputs share; 0 if there is none."""
    sizes = {array.shape[0] if array.ndim else 0 for array in inputs.values()}
    return sizes.pop() if len(sizes) == 1 else 0


def may_merge(plan: Plan, inputs: Tensors) -> bool:
    """Whether the proof that the graph keeps rows apart covers this request."""
    if plan.row_shapes is None or not rows_in(inputs):
        return False
    return all(shape_fits(array.shape, plan.row_shapes[alias]) for alias, array in inputs.items())


def join(requests: Sequence[Tensors]) -> dict[str, Array]:
    return {alias: np.concatenate([inputs[alias] for inputs in requests]) for alias in requests[0]}


def cut(outputs: Mapping[str, Array], sizes: Sequence[int]) -> list[dict[str, Array]] | None:
    """Each request's share. None if an output does not have the batch as its dim 0."""
    total = sum(sizes)
    if any(array.shape[:1] != (total,) for array in outputs.values()):
        return None
    shares, end = [], 0
    for size in sizes:
        start, end = end, end + size
        shares.append({alias: array[start:end] for alias, array in outputs.items()})
    return shares


def pad_lengths(requests: Sequence[Tensors]) -> list[Tensors]:
    """Lengthen each dim after the first to the batch's longest. The filler is the tensor's own first element."""
    padded: list[dict[str, Array]] = [{} for _ in requests]
    for alias in requests[0]:
        arrays = [inputs[alias] for inputs in requests]
        dims = tuple(map(max, zip(*(array.shape[1:] for array in arrays), strict=True)))
        if sum(len(array) * math.prod(dims) * array.itemsize - array.nbytes for array in arrays) > _MAX_ADDED_BYTES:
            raise TooLarge("These requests differ too much in length to be padded to one.")
        for inputs, array in zip(padded, arrays, strict=True):
            inputs[alias] = _lengthened(array, dims)
    return list(padded)


def _lengthened(array: Array, dims: tuple[int, ...]) -> Array:
    if array.shape[1:] == dims:
        return array
    longer = np.empty((len(array), *dims), array.dtype)
    longer[...] = array.ravel()[:1]
    longer[tuple(map(slice, array.shape))] = array
    return longer


def first_row_repeated(inputs: Tensors, rows: int) -> Tensors:
    return {alias: np.repeat(array[:1], rows, axis=0) for alias, array in inputs.items()}


def blank_rows(inputs: Tensors, rows: int) -> Tensors:
    """Zeros and empty strings, shaped as these inputs are."""
    shapes = {alias: (rows, *array.shape[1:]) for alias, array in inputs.items()}
    return {
        alias: np.full(shapes[alias], b"", object) if array.dtype.hasobject else np.zeros(shapes[alias], array.dtype)
        for alias, array in inputs.items()
    }
