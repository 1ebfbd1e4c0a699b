"""Whether an export's answers are the original's."""

import numpy as np

from salver.errors import FailedPrecondition, clip
from salver.exporting.samples import Arrays
from salver.wire.dtypes import FLOATS, Array, describe


def largest_difference(expected: Arrays, actual: Arrays, tolerance: float) -> float:
    """Raises unless floats agree within `tolerance`, scaled up for outputs beyond 1, and all else exactly."""
    return max(_difference(name, array, actual[name], tolerance) for name, array in expected.items())


def _difference(name: str, expected: Array, actual: Array, tolerance: float) -> float:
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        raise _disagreement(name, f"is {describe(actual)}, not {describe(expected)}")
    if expected.dtype not in FLOATS and expected.dtype.kind != "c":
        if tolerance != np.inf and (unequal := np.count_nonzero(expected != actual)):
            raise _disagreement(name, f"differs in {unequal} of {expected.size} values")
        return 0.0
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    expected, actual = expected.astype(wide), actual.astype(wide)
    unequal_at = (expected != actual) & ~(np.isnan(expected) & np.isnan(actual))
    gaps = np.abs(expected[unequal_at] - actual[unequal_at])
    difference = float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0))
    allowed = tolerance * float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
    if difference > allowed:
        raise _disagreement(name, f"differs by {difference:.3g}, where {allowed:.3g} is allowed")
    return difference


def _disagreement(name: str, how: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"The export disagrees with the original, so nothing was published: its output {clip(name)} {how}. "
        "For a model that computes in half precision, raise --tolerance; for one that draws random numbers, pass inf."
    )
