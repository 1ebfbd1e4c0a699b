"""A backend that takes examples as a column for each feature, and feeds those past the graph's `ParseExample`."""

from collections.abc import Mapping, Sequence

import numpy as np

from salver.engines.backend import Backend, Call, Threads
from salver.graph.parser_outputs import ParsedFeature
from salver.wire.dtypes import Array


class PastTheParser:
    """Its feeds are the names of features. Each is given as [examples, values], in a width that the feature takes."""

    def __init__(self, backend: Backend, features: Mapping[str, ParsedFeature]) -> None:
        self._backend, self._features = backend, features

    def bind(self, feeds: Sequence[str], fetches: Sequence[str], *, forgets: bool = False) -> Call:
        features = [*map(self._features.__getitem__, [*feeds, *sorted(self._features.keys() - feeds)])]
        call = self._backend.bind([name for each in features for name in each.tensors], fetches, forgets=forgets)
        return _ColumnsCall(call, features, len(feeds))

    def close(self) -> None:
        """The backend is its model's to close."""


class _ColumnsCall:
    def __init__(self, call: Call, features: list[ParsedFeature], sent: int) -> None:
        self._call, self._sent, self._absent = call, features[:sent], features[sent:]
        self.dtypes = [feature.dtype for feature in self._sent]

    def run(self, arrays: Sequence[Array], threads: Threads, timeout: float | None = None) -> list[Array]:
        feeds, rows = list[Array](), len(arrays[0])
        for feature, column in zip(self._sent, arrays, strict=True):
            feeds += _sparse(column) if feature.shape is None else [column.reshape(rows, *feature.shape)]
        for feature in self._absent:
            default = feature.default
            feeds += _sparse(np.empty((rows, 0), feature.dtype.numpy)) if default is None else [default.repeat(rows, 0)]
        return self._call.run(feeds, threads, timeout)


def _sparse(column: Array) -> list[Array]:
    indices = np.empty((*column.shape, 2), np.int64)
    indices[:, :, 0], indices[:, :, 1] = np.arange(len(column))[:, None], np.arange(column.shape[1])
    return [indices.reshape(-1, 2), column.ravel(), np.array(column.shape, np.int64)]
