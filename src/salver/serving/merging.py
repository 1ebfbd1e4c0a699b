"""Several requests as one run: joined along dim 0, and cut apart again."""

from collections.abc import Mapping, Sequence

import numpy as np

from salver.engines.plan import Plan, Tensors
from salver.savedmodel.signatures import shape_fits
from salver.wire.dtypes import Array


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
