"""What a runtime must offer to hold a model: tensors by their names in the graph, arrays in and arrays out."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Protocol

from salver.errors import InvalidArgument
from salver.wire.dtypes import Array, DType


class Threads(StrEnum):
    ONE = "one thread"  # the caller's
    ALL = "all cores"  # ops run in turn from the caller's thread, each on every core
    POOL = "parallel ops"  # ops also run side by side, on TensorFlow's own threads; only this obeys a timeout


class Call(Protocol):
    dtypes: list[DType]  # of the feeds, as the graph has them

    def run(self, arrays: Sequence[Array], threads: Threads, timeout: float | None = None) -> list[Array]:
        """Safe to call from several threads. `timeout` is in seconds."""


class Backend(Protocol):
    def bind(self, feeds: Sequence[str], fetches: Sequence[str], *, forgets: bool = False) -> Call:
        """`forgets` promises that the graph keeps nothing of a run's inputs once that run has ended."""

    def close(self) -> None:
        """Calls that are running finish first. Later ones raise Unavailable."""


def require_dtypes(arrays: Sequence[Array], dtypes: Sequence[DType]) -> None:
    for position, (array, dtype) in enumerate(zip(arrays, dtypes, strict=True)):
        if array.dtype != dtype.numpy:
            raise InvalidArgument(f"Expects arg[{position}] to be {dtype.label}")
