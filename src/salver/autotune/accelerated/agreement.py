"""Whether two engines gave the same answer, to within float rounding. Each value is judged in its own place."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from salver.wire.dtypes import FLOATS, Array

_LAST_DIGITS = 2e-5  # of a value itself
_UNDERFLOW = 1e-30  # only TensorFlow flushes denormals
_NEVER_ROUNDING = 1e-3  # of a tensor's largest value, however much the graph magnifies errors
_CLEAR_CHANGE = 1e-3


def magnitude(array: Array) -> float:
    if array.dtype not in FLOATS:
        return 0.0
    values = array.astype(np.float64)
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def disagreement(
    actual: Mapping[str, Array], expected: Mapping[str, Array], nudged: Iterable[Mapping[str, Array]] = (),
    magnitudes: Mapping[str, float] | None = None,
) -> str | None:  # fmt: skip
    """The name of an `expected` tensor that differs by more than rounding.

    A sum that nearly cancels is known to fewer digits than its terms. So a value may differ by more than its last
    digits if the reference's own moves as far in one of the `nudged` runs, whose operands were changed in theirs.
    Those are taken only while a value is in doubt. `magnitudes` are the largest values that earlier runs gave.
    """
    doubts: dict[str, tuple[NDArray[np.intp], Array]] = {}  # places, and the differences there
    for name, reference in expected.items():
        array = actual[name]
        if array.shape != reference.shape or array.dtype != reference.dtype:
            return name
        if reference.dtype not in FLOATS:
            if not np.array_equal(array, reference):
                return name
        elif (places := np.flatnonzero(~np.isclose(array, reference, _LAST_DIGITS, _UNDERFLOW, True))).size:
            differences = _differences(array, reference, places)
            if not differences.max() <= _NEVER_ROUNDING * max(magnitude(reference), (magnitudes or {}).get(name, 0)):
                return name
            doubts[name] = places, differences
    for run in nudged if doubts else ():
        for name, (places, differences) in list(doubts.items()):
            if name in run and run[name].shape == expected[name].shape:
                unexplained = ~(differences <= _differences(run[name], expected[name], places))
                doubts[name] = places[unexplained], differences[unexplained]
        if not (doubts := {name: doubt for name, doubt in doubts.items() if doubt[0].size}):
            break
    return next(iter(doubts), None)


def _differences(one: Array, other: Array, places: NDArray[np.intp]) -> Array:
    with np.errstate(invalid="ignore"):
        differences: Array = abs(one.ravel()[places].astype(np.float64) - other.ravel()[places].astype(np.float64))
    return differences


def vary(answers: Sequence[Array]) -> bool:
    """Whether a comparison on these can fail. An untrained classifier gives one answer to everything."""
    pairs = (pair for pair in combinations(answers, 2) if pair[0].shape == pair[1].shape)
    return any(not np.allclose(*pair, 0, _CLEAR_CHANGE * max(map(magnitude, pair))) for pair in pairs)
