"""Running the original and the export on the same inputs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf

from salver.exporting.endpoints import Endpoint
from salver.exporting.failures import blaming
from salver.exporting.samples import Arrays
from salver.savedmodel.links import linked
from salver.savedmodel.reader import SERVE_TAGS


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
