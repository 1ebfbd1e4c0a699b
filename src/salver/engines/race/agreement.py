"""Whether two engines gave the same answer, to within float rounding."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from salver.wire.dtypes import FLOATS, Array

_OF_EACH_VALUE, _OF_THE_LARGEST = 2e-4, 5e-5


def magnitude(array: Array) -> float:
    if array.dtype not in FLOATS:
        return 0.0
    values = array.astype(np.float64)
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def agree(actual: Array, expected: Array, usual_magnitude: float = 0.0, ranked: bool = False) -> bool:
    """A sum's rounding error follows the size of its terms, so a result near zero is allowed the usual one's error.

    In a `ranked` output, two items whose scores differ only by rounding may change places.
    """
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    if expected.dtype not in FLOATS:
        same = np.array_equal(actual, expected)
    else:
        slack = _OF_THE_LARGEST * max(magnitude(expected), usual_magnitude)
        same = np.allclose(actual.astype(np.float64), expected.astype(np.float64), _OF_EACH_VALUE, slack, True)
    return bool(same) or (ranked and agree(np.sort(actual, None), np.sort(expected, None), usual_magnitude))


def vary(answers: Sequence[Array]) -> bool:
    """Whether a comparison on these can fail. An untrained classifier gives one answer to everything."""
    widest = 20 * max(map(magnitude, answers))
    return any(one.shape == other.shape and not agree(one, other, widest) for one, other in combinations(answers, 2))
