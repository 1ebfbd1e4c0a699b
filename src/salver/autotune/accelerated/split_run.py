"""A signature run in up to three steps: TensorFlow, the dense core on another engine, and TensorFlow again."""

from collections.abc import Collection, Iterable, Sequence

from salver.autotune.verdict import Layout
from salver.engines.backend import Threads
from salver.engines.plan import Plan, Tensors
from salver.engines.tensorflow.session import Session
from salver.wire.dtypes import Array

Known = dict[str, Array]  # by tensor name


class Step:
    """Completes a set of tensors from those already known, on TensorFlow."""

    def __init__(
        self, session: Session, known: Collection[str], wanted: Iterable[str], effects: Sequence[str] = ()
    ) -> None:
        self._feeds = list(dict.fromkeys(known))
        self._fetches = [name for name in dict.fromkeys(wanted) if name not in known]
        self._call = session.bind(self._feeds, self._fetches, effects) if self._fetches or effects else None

    def completed(self, known: Known, threads: Threads, timeout: float | None = None) -> Known:
        if self._call is None:
            return known
        arrays = self._call.run([known[name] for name in self._feeds], threads, timeout)
        return known | dict(zip(self._fetches, arrays, strict=True))


class SplitRun:
    """The TensorFlow steps around a core, for one plan."""

    def __init__(self, session: Session, layout: Layout, plan: Plan) -> None:
        self.session, self.layout = session, layout
        self._feeds = {alias: layout.feeds[alias] for alias in plan.inputs}
        self.fetches = {alias: layout.fetches[alias] for alias in plan.outputs}
        self.given = [*self._feeds.values(), *layout.core_inputs]  # what is known before the core runs
        self._before = Step(session, self._feeds.values(), layout.core_inputs)
        self._after = Step(session, [*self.given, *layout.core_outputs], self.fetches.values(), layout.effects)

    def before(self, inputs: Tensors, threads: Threads, timeout: float | None = None) -> Known:
        return self._before.completed({name: inputs[alias] for alias, name in self._feeds.items()}, threads, timeout)

    def core_inputs(self, known: Known) -> list[Array]:
        return [known[name] for name in self.layout.core_inputs]

    def after(
        self, known: Known, core_outputs: Sequence[Array], threads: Threads, timeout: float | None = None
    ) -> Known:
        return self._after.completed(
            known | dict(zip(self.layout.core_outputs, core_outputs, strict=True)), threads, timeout
        )

    def outputs(self, known: Known) -> dict[str, Array]:
        return {alias: known[name] for alias, name in self.fetches.items()}
