"""Making requests fit a batch, with the same filler as TF Serving."""

import math
from collections.abc import Sequence

import numpy as np

from salver.engines.plan import Tensors
from salver.errors import TooLarge
from salver.wire.dtypes import Array

_MAX_ADDED_BYTES = 1 << 30  # or one very long request would multiply the memory of a batch of short ones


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
