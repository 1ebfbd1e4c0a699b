"""A signature run in up to three steps: TensorFlow, the dense core on OpenVINO, and TensorFlow again."""

from collections.abc import Collection, Sequence

from salver.engines.backend import Threads
from salver.engines.plan import Tensors
from salver.engines.race.verdict import Layout
from salver.engines.session import Session
from salver.wire.dtypes import Array

Known = dict[str, Array]  # by tensor name
_LARGEST_SAFE_VALUE = 1e15  # far from overflow


class Step:
    """Completes a set of tensors from those already known, on TensorFlow."""

    def __init__(
        self, session: Session, known: Collection[str], wanted: Sequence[str], effects: Sequence[str] = ()
    ) -> None:
        self._feeds = list(dict.fromkeys(known))
        self._fetches = [name for name in dict.fromkeys(wanted) if name not in known]
        self._call = session.bind(self._feeds, self._fetches, effects) if self._fetches or effects else None

    def complete(self, known: Known, threads: Threads, timeout: float | None = None) -> None:
        if self._call is not None:
            arrays = self._call.run([known[name] for name in self._feeds], threads, timeout)
            known.update(zip(self._fetches, arrays, strict=True))


class SplitRun:
    """The TensorFlow steps around a core, for one choice of inputs and outputs."""

    def __init__(self, session: Session, layout: Layout, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._layout = layout
        self._feeds = {alias: layout.feeds[alias] for alias in inputs}
        self._fetches = {alias: layout.fetches[alias] for alias in outputs}
        fed = list(self._feeds.values())
        self._before = Step(session, fed, layout.core_inputs)
        known = [*fed, *layout.core_inputs, *layout.core_outputs]
        self._after = Step(session, known, list(self._fetches.values()), layout.effects)

    def before(self, inputs: Tensors, threads: Threads, timeout: float | None = None) -> tuple[Known, list[Array]]:
        """What is known so far, and the core's inputs."""
        known = {name: inputs[alias] for alias, name in self._feeds.items()}
        self._before.complete(known, threads, timeout)
        return known, [known[name] for name in self._layout.core_inputs]

    def after(
        self, known: Known, core_outputs: Sequence[Array], threads: Threads, timeout: float | None = None
    ) -> dict[str, Array]:
        known.update(zip(self._layout.core_outputs, core_outputs, strict=True))
        self._after.complete(known, threads, timeout)
        return {alias: known[name] for alias, name in self._fetches.items()}


def are_ordinary(arrays: Sequence[Array]) -> bool:
    """Engines differ over NaN, infinity and empty tensors, so those are left to TensorFlow."""
    return all(array.size and (array.dtype.kind != "f" or abs(array).max() < _LARGEST_SAFE_VALUE) for array in arrays)


def shape_key(arrays: Sequence[Array], any_rows: bool) -> tuple[object, ...]:
    """With `any_rows`, it is equal for requests that differ only in their number of rows."""
    rows = arrays[0].shape[:1] if any_rows else None
    return tuple(
        [(array.dtype, array.shape[1:] if array.shape[:1] == rows else array.shape, array.ndim) for array in arrays]
    )
