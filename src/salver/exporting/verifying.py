"""Running the original and the export on the same inputs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf

from salver.errors import FailedPrecondition, clip
from salver.exporting.endpoints import Endpoint
from salver.exporting.failures import blaming
from salver.exporting.samples import Arrays
from salver.savedmodel.links import linked
from salver.savedmodel.reader import SERVE_TAGS
from salver.wire.dtypes import FLOATS, Array, describe


def run_original(endpoint: Endpoint, inputs: Arrays) -> Arrays:
    tensors = {name: tf.constant(inputs[name], spec.dtype) for name, spec in endpoint.inputs.items()}
    results = endpoint.call(tensors)
    return {name: np.asarray(results[name], spec.dtype.as_numpy_dtype) for name, spec in endpoint.outputs.items()}


@contextmanager
def opened(folder: Path) -> Iterator[Callable[[str, Arrays], Arrays]]:
    """A way to call the export as a server does: from its files, in a fresh session, by signature and alias."""
    session = tf.compat.v1.Session(graph=tf.Graph())

    def run(name: str, inputs: Arrays) -> Arrays:
        signature = signatures[name]
        with blaming("The export fails on an input that the original takes", "Nothing was published."):
            results = session.run(
                {alias: info.name for alias, info in signature.outputs.items()},
                {signature.inputs[alias].name: array for alias, array in inputs.items()},
            )
        return {
            alias: np.asarray(value, object if isinstance(value, bytes) else None) for alias, value in results.items()
        }

    try:
        with linked(folder) as path:
            with session.graph.as_default(), blaming("The export does not load", "Nothing was published."):
                signatures = tf.compat.v1.saved_model.load(session, SERVE_TAGS, str(path)).signature_def
            yield run
    finally:
        session.close()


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
