"""A signature whose core runs on another engine. TensorFlow checks it, and answers whatever it declines."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from time import monotonic
from typing import NamedTuple

import numpy as np

from salver.autotune.accelerated.budget import Budget
from salver.autotune.accelerated.comparison import Comparison, Mismatch
from salver.autotune.accelerated.shapes import Shape, Shapes
from salver.autotune.accelerated.split_run import Known, SplitRun
from salver.autotune.verdict import Layout, Verdict
from salver.engines.backend import Threads
from salver.engines.engine import CompiledCore
from salver.engines.plan import FLOAT32_PRECISION, Accelerated, Plan, Tensors
from salver.engines.tensorflow.session import Session
from salver.errors import DeadlineExceeded, SalverError
from salver.wire.dtypes import Array

_Comparing = Callable[[SplitRun, Threads], Comparison]
_LONG_RUN = 0.002  # seconds; next to this, a hand-over to another thread costs nothing
_COST_OF_A_COMPARISON = 5  # in runs on TensorFlow: an engine may compile kernels for each new shape
_MAX_PLANS = 256


class Examined(NamedTuple):
    inputs: Tensors
    reference: Known  # TensorFlow's tensors
    faithful: bool  # the flat copy gave the model's own outputs


class AcceleratedSignature:
    precision = FLOAT32_PRECISION

    def __init__(
        self, engine: str, session: Session, core: CompiledCore, verdict: Verdict, settings: Mapping[bool, Threads],
        comparing: _Comparing | None = None,
    ) -> None:  # fmt: skip
        """`settings` is for a lone caller (False) and for a crowd (True); it lacks one where TensorFlow is faster."""
        assert verdict.layout is not None
        comparing = comparing or partial(Comparison, magnitudes=verdict.magnitudes)
        self.engine, self._core, self.settings, self._layout = engine, core, settings, verdict.layout
        self._long = min((timing.cpu_seconds for timing in verdict.timings), default=0) > _LONG_RUN
        self._steps = lru_cache(_MAX_PLANS)(partial(_steps, session, verdict.layout, comparing))
        self._shapes = Shapes()
        self._new_shapes = Budget(share=0.05, saved_seconds=5)
        self._audits = Budget(share=0.01, least_pause=1)
        # Once this is set, a sample of the requests is run again on TensorFlow.
        self.on_mismatch: Callable[[str], None] | None = None

    def output_change(self) -> float | None:
        return None

    def run(self, plan: Plan, inputs: Tensors, crowded: bool, timeout: float | None) -> dict[str, Array] | None:
        if (threads := self.settings.get(crowded)) is None:
            return None
        around = Threads.ONE if plan.traits.bounded else Threads.POOL
        try:
            split, comparison = self._steps(plan)
            given = split.before(inputs, around, timeout)
            if not self._core.accepts(arrays := split.core_inputs(given)):
                return None
            shape = self._shape_of(given, threads)
            if shape.agrees is None:
                return self._answer_new_shape(plan, given, shape, threads, crowded, timeout)
            if not shape.agrees or (results := self._run_core(shape.static or self._core, arrays, threads)) is None:
                return None
            known = split.after(given, results, around, timeout)
        except DeadlineExceeded:
            raise
        except (SalverError, RuntimeError):  # TensorFlow will give the answer, or the true error
            return None
        if self._shapes.wants_static(shape) and self._new_shapes.claim():
            self._new_shapes.spend_later(lambda: partial(self._compile_static, plan, shape, threads, _copy(given)))
        if self.on_mismatch is not None and self._audits.claim():
            # Copies, because a caller in this process may reuse its arrays.
            self._audits.spend_later(
                lambda: partial(
                    self._reported, "a live request", comparison.audit, [*map(np.copy, results)], _copy(given)
                )
            )
        outputs = Accelerated(split.outputs(known))
        outputs.engine = self.engine
        return outputs

    def examine(self, plan: Plan, inputs: Tensors, outputs: Known) -> Examined | None:
        """Compare the engines now, at each setting, on a request to which the model gave these outputs.

        None for a request that the engine does not take. Raises Mismatch.
        """
        split, comparison = self._steps(plan)
        given = split.before(inputs, plan.choice.crowded)
        if not self._core.accepts(split.core_inputs(given)):
            return None
        reference = comparison.reference(given)
        for threads in self.settings.values():
            if not self._try(plan, self._shape_of(given, threads), threads, reference):
                return None
        return Examined(inputs, reference, not comparison.copy_differs(outputs, reference))

    def compile_for(self, plan: Plan, inputs: Tensors) -> None:
        """Now, as if this request's shape had proved hot."""
        given = self._steps(plan)[0].before(inputs, plan.choice.crowded)
        for threads in set(self.settings.values()):
            with suppress(SalverError, RuntimeError):
                self._compile_static(plan, self._shape_of(given, threads), threads, given)

    def _compile_static(self, plan: Plan, shape: Shape, threads: Threads, given: Known) -> None:
        """A static core has other kernels, so it is compared too. If it differs, the dynamic one goes on."""
        split, comparison = self._steps(plan)
        self._shapes.drop_cold()
        shape.may_be_static = False  # unless this ends well
        if (core := self._core.static(split.core_inputs(given))) is not None:
            reference = comparison.reference(self._varied(given))
            if (results := self._run_core(core, split.core_inputs(reference), threads)) is None:
                return
            core.trim()
            try:
                if comparison.check(results, reference):
                    self._shapes.keep_static(shape, core)
            except Mismatch:
                return
        shape.may_be_static = True

    def _shape_of(self, given: Known, threads: Threads) -> Shape:
        shapes = [given[name].shape for name in self._layout.core_inputs]
        return self._shapes.get((threads, *shapes, *[hash(given[name].tobytes()) for name in self._layout.sizes]))

    def _run_core(self, core: CompiledCore, arrays: list[Array], threads: Threads) -> list[Array] | None:
        return core.run(arrays, threads, self._long and threads is Threads.ONE)

    def _answer_new_shape(
        self, plan: Plan, given: Known, shape: Shape, threads: Threads, crowded: bool, timeout: float | None
    ) -> dict[str, Array]:
        """TensorFlow answers, and only then is the engine tried: it checks shapes less, and a crash there is ours.

        Sizes that never come again must not triple the work, so a first sight is tried only within a budget.
        """
        (split, comparison), started = self._steps(plan), monotonic()
        reference = comparison.answer(given, plan.choice.crowded if crowded else plan.choice.alone, timeout)
        repeated, shape.seen = shape.seen, True
        if self._new_shapes.claim(urgent=repeated):
            compare = partial(self._reported, "a new shape", self._try_on_varied_input, plan, shape, threads)
            if timeout is not None and timeout < _COST_OF_A_COMPARISON * (monotonic() - started):
                self._new_shapes.spend_later(lambda: partial(compare, _copy(reference)))
            else:
                self._new_shapes.spend(partial(compare, reference))
        return split.outputs(reference)

    def _try_on_varied_input(self, plan: Plan, shape: Shape, threads: Threads, reference: Known) -> None:
        if (varied := self._varied(reference)) is not reference:
            reference = self._steps(plan)[1].reference(varied)
        self._try(plan, shape, threads, reference)

    def _varied(self, known: Known) -> Known:
        """A blank image looks the same whichever pixel is read, so noise takes its place."""
        name = max(self._layout.core_inputs, key=lambda name: known[name].size)
        if name in self._layout.sizes or (array := known[name]).dtype.kind not in "fu" or not _is_blank(array):
            return known
        peak = (abs(array).max() or 1) if array.dtype.kind == "f" else 256
        return known | {name: (peak * np.random.default_rng(0).random(array.shape)).astype(array.dtype)}

    def _try(self, plan: Plan, shape: Shape, threads: Threads, reference: Known) -> bool:
        """Whether the engine took these values. If it did not, the shape may be tried again on others."""
        split, comparison = self._steps(plan)
        if not all(reference[name] for name in self._layout.counts):
            shape.agrees = False  # an image smaller than a window, say; the engines differ on empty tensors
            return False
        try:
            if (results := self._run_core(self._core, split.core_inputs(reference), threads)) is None:
                return False
        except RuntimeError as error:
            shape.agrees = None if "alloc" in str(error) else False  # a shortage of memory passes
            raise
        self._core.trim()
        shape.agrees = comparison.check(results, reference) or None
        return bool(shape.agrees)

    def _reported(self, occasion: str, compare: Callable[..., object], *arguments: object) -> None:
        try:
            compare(*arguments)
        except Mismatch as mismatch:
            if self.on_mismatch is not None:
                self.on_mismatch(self._reason(mismatch, occasion))

    def _reason(self, mismatch: Mismatch, occasion: str) -> str:
        return f"{mismatch} on {occasion}"


def _steps(session: Session, layout: Layout, comparing: _Comparing, plan: Plan) -> tuple[SplitRun, Comparison]:
    split = SplitRun(session, layout, plan)
    return split, comparing(split, plan.choice.crowded)


def _copy(known: Known) -> Known:
    return {name: array.copy() for name, array in known.items()}


def _is_blank(array: Array) -> bool:
    """Of one value, or of one colour."""
    pixels = array.reshape(-1, array.shape[-1] if array.ndim > 2 else 1)
    return len(pixels) > 1 and bool((pixels == pixels[0]).all())
