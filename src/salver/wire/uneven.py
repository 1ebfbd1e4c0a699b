"""Uneven lists, and the plain arrays that make up a ragged or a sparse tensor."""

from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from salver.errors import InvalidArgument, TooLarge
from salver.wire.dtypes import Array
from salver.wire.limits import MAX_FILLED_BYTES, OBJECT_BYTES

_MOST_FILLED = MAX_FILLED_BYTES // OBJECT_BYTES


class Ragged(NamedTuple):
    values: Array
    splits: Sequence[Array]  # where each row of a level begins in the next, and where the last ends; outermost first

    def rows(self, leaf: Callable[[Array], Any] = np.ndarray.tolist) -> Any:
        """As nested lists, with `leaf` of each innermost row."""
        if not self.splits:
            return leaf(self.values)
        level = [leaf(self.values[start:end]) for start, end in pairwise(self.splits[-1].tolist())]
        for splits in reversed(self.splits[:-1]):
            level = [level[start:end] for start, end in pairwise(splits.tolist())]
        return level

    def check(self) -> None:
        """Raises unless its parts fit together."""
        for splits, inner in pairwise([*self.splits, self.values]):
            count = len(inner) - (inner is not self.values) if inner.ndim else -1
            if splits.ndim != 1 or not len(splits) or splits[0] or splits[-1] != count or (np.diff(splits) < 0).any():
                raise InvalidArgument(
                    f"its row_splits must rise from 0 to {max(count, 0)}, the length of what they split."
                )

    def sparse(self, stated: Sequence[int]) -> tuple[Array, Array]:
        """The indices and the dense shape, with each row's values from its start. `stated` has -1 for a free size."""
        position, columns = np.arange(len(self.values)), list[Array]()
        for splits in reversed(self.splits):
            row = np.searchsorted(splits, position, "right") - 1
            columns.insert(0, position - splits[row])
            position = row
        count = len(self.splits[0]) - 1 if self.splits else len(self.values)
        sizes = [count, *(int(np.diff(splits).max(initial=0)) for splits in self.splits)]
        for size, most in zip(sizes, stated, strict=True):
            if 0 <= most < size:
                raise InvalidArgument(f"it has a list of {size}, where the model takes at most {most}.")
        return np.stack([position, *columns], 1), np.maximum(sizes, stated)


def split_lists(lists: Any, depth: int) -> tuple[list[Any], list[Array]]:
    """The values that lie so many uneven levels down, and the splits of those levels."""
    level, splits = lists, []
    for remaining in range(depth, -1, -1):
        if not _is_list(level) or (remaining and not all(map(_is_list, level))):
            example = "[" * depth + "[1], [2, 3]" + "]" * depth if depth else "[1, 2]"
            raise InvalidArgument(f"it takes lists nested {depth + 1} deep, as in {example}.")
        if remaining:
            splits.append(np.cumsum([0, *map(len, level)]))
            level = [*chain.from_iterable(level)]
    return list(level), splits


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def from_dense(array: Array, depth: int) -> Ragged:
    if array.ndim <= depth:
        raise InvalidArgument(f"it takes at least {depth + 1} dimensions, or its parts.")
    counts = np.cumprod(array.shape, dtype=object)[: depth + 1]
    _limit(max(counts[:depth], default=0))
    splits = [np.arange(counts[axis] + 1) * array.shape[axis + 1] for axis in range(depth)]
    return Ragged(array.reshape(counts[depth], *array.shape[depth + 1 :]), splits)


def check_sparse(indices: Array, values: Array, dense_shape: Array) -> None:
    fitting = values.ndim == dense_shape.ndim == 1 and indices.shape == (len(values), len(dense_shape))
    if not fitting or (dense_shape < 0).any() or ((indices < 0) | (indices >= dense_shape)).any():
        raise InvalidArgument("its indices must have a row for each value, and lie within its dense_shape.")


def from_sparse(indices: Array, values: Array, dense_shape: Array) -> Ragged:
    """Each row ends at its last value. A gap before that is 0 or empty, so every value keeps its place."""
    check_sparse(indices, values, dense_shape)
    position, count, splits = indices[:, 0], _limit(int(dense_shape[0])), []
    for column in indices.T[1:]:
        lengths = np.zeros(count, np.int64)
        np.maximum.at(lengths, position, column + 1)
        count = _limit(int(lengths.sum(dtype=np.float64)), len(values))
        splits.append(np.concatenate([[0], np.cumsum(lengths)]))
        position = splits[-1][position] + column
    filled = np.full(count, b"" if values.dtype.hasobject else 0, values.dtype)
    filled[position] = values
    return Ragged(filled, splits)


def _limit(count: int, present: int = 0) -> int:
    if count - present > _MOST_FILLED:
        raise TooLarge(f"As lists it would have over {_MOST_FILLED:,} empty places. Use its parts, over gRPC.")
    return count
