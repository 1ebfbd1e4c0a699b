"""A signature whose core runs on another engine. TensorFlow checks it, and answers whatever it declines."""

import threading
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from math import inf
from time import monotonic
from typing import NamedTuple

import numpy as np

from salver.autotune.accelerated.comparison import Comparison, Mismatch
from salver.autotune.accelerated.split_run import Known, SplitRun
from salver.autotune.verdict import Layout, Verdict
from salver.engines.backend import Threads
from salver.engines.engine import CompiledCore
from salver.engines.plan import Accelerated, Plan, Tensors
from salver.engines.tensorflow.session import Session
from salver.errors import DeadlineExceeded, SalverError
from salver.log import log
from salver.wire.dtypes import Array

_LONG_RUN = 0.002  # seconds; next to this, a hand-over to another thread costs nothing
_COST_OF_A_COMPARISON = 5  # in runs on TensorFlow: an engine may compile kernels for each new shape
_MAX_PLANS, _MAX_SHAPES = 256, 16_384


class Budget:
    """Lets one task run at a time, for a share of the time that passes. A task that fails is simply over."""

    def __init__(self, share: float, saved_seconds: float = 0.0, least_pause: float = 0.0) -> None:
        """Up to `saved_seconds` of work may come in a burst."""
        self._share, self._burst, self._least_pause = share, saved_seconds / share, least_pause
        self._busy, self._paid_at = threading.Lock(), -inf

    def claim(self, urgent: bool = False) -> bool:
        """After True, call `spend` or `spend_later`. An `urgent` task may go into debt."""
        return (urgent or monotonic() >= self._paid_at) and self._busy.acquire(blocking=False)

    def spend(self, task: Callable[[], None]) -> None:
        started = monotonic()
        try:
            task()
        except (SalverError, MemoryError, RuntimeError) as error:  # no memory or no time, or the model has gone
            log.debug("The engines could not be compared: %s", error)
        except Exception:
            log.exception("The engines could not be compared")
        finally:
            cost = max(self._least_pause, (monotonic() - started) / self._share)
            self._paid_at = min(max(self._paid_at, started - self._burst) + cost, started + max(cost, self._burst))
            self._busy.release()

    def spend_later(self, prepare: Callable[[], Callable[[], None]]) -> None:
        """`prepare` runs now, and the task that it returns on another thread."""
        with suppress(MemoryError, RuntimeError):
            # Not a daemon: one that is stopped at exit, inside an engine's code, aborts the process.
            threading.Thread(target=self.spend, args=(prepare(),), name="salver-audit", daemon=False).start()
            return
        self._busy.release()


@dataclass(slots=True)
class _Shape:
    seen: bool = False
    agrees: bool | None = None  # None until the engines have been compared on it


class Examined(NamedTuple):
    inputs: Tensors
    reference: Known  # TensorFlow's tensors
    faithful: bool  # the flat copy gave the model's own outputs


class AcceleratedSignature:
    def __init__(
        self, engine: str, session: Session, core: CompiledCore, verdict: Verdict, settings: Mapping[bool, Threads]
    ) -> None:
        """`settings` is for a lone caller (False) and for a crowd (True); it lacks one where TensorFlow is faster."""
        assert verdict.layout is not None
        self.engine, self._core, self._settings, self._layout = engine, core, settings, verdict.layout
        self._long = min((timing.cpu_seconds for timing in verdict.timings), default=0) > _LONG_RUN
        self._steps = lru_cache(_MAX_PLANS)(partial(_steps, session, verdict.layout, verdict.magnitudes))
        self._shape: Callable[[Hashable], _Shape] = lru_cache(_MAX_SHAPES)(lambda _: _Shape())
        self._new_shapes = Budget(share=0.05, saved_seconds=5)
        self._audits = Budget(share=0.01, least_pause=1)
        # Once this is set, a sample of the requests is run again on TensorFlow.
        self.on_mismatch: Callable[[str], None] | None = None

    def run(self, plan: Plan, inputs: Tensors, crowded: bool, timeout: float | None) -> dict[str, Array] | None:
        if (threads := self._settings.get(crowded)) is None:
            return None
        around = Threads.ONE if plan.traits.bounded else Threads.POOL
        try:
            split, comparison = self._steps(plan)
            given = split.before(inputs, around, timeout)
            if not self._core.accepts(arrays := split.core_inputs(given)):
                return None
            shape = self._shape_of(given, threads)
            if shape.agrees is None:
                return self._answer_new_shape(plan, given, shape, crowded, timeout)
            if not shape.agrees or (results := self._run_core(arrays, threads)) is None:
                return None
            known = split.after(given, results, around, timeout)
        except DeadlineExceeded:
            raise
        except (SalverError, RuntimeError):  # TensorFlow will give the answer, or the true error
            return None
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
        for threads in self._settings.values():
            if not self._try(plan, self._shape_of(given, threads), threads, reference):
                return None
        return Examined(inputs, reference, not comparison.copy_differs(outputs, reference))

    def _shape_of(self, given: Known, threads: Threads) -> _Shape:
        shapes = [given[name].shape for name in self._layout.core_inputs]
        return self._shape((threads, *shapes, *[hash(given[name].tobytes()) for name in self._layout.sizes]))

    def _run_core(self, arrays: list[Array], threads: Threads) -> list[Array] | None:
        return self._core.run(arrays, threads, self._long and threads is Threads.ONE)

    def _answer_new_shape(
        self, plan: Plan, given: Known, shape: _Shape, crowded: bool, timeout: float | None
    ) -> dict[str, Array]:
        """TensorFlow answers, and only then is the engine tried: it checks shapes less, and a crash there is ours.

        Sizes that never come again must not triple the work, so a first sight is tried only within a budget.
        """
        (split, comparison), started = self._steps(plan), monotonic()
        reference = comparison.answer(given, plan.choice.crowded if crowded else plan.choice.alone, timeout)
        repeated, shape.seen = shape.seen, True
        if self._new_shapes.claim(urgent=repeated):
            compare = partial(
                self._reported, "a new shape", self._try_on_varied_input, plan, shape, self._settings[crowded]
            )
            if timeout is not None and timeout < _COST_OF_A_COMPARISON * (monotonic() - started):
                self._new_shapes.spend_later(lambda: partial(compare, _copy(reference)))
            else:
                self._new_shapes.spend(partial(compare, reference))
        return split.outputs(reference)

    def _try_on_varied_input(self, plan: Plan, shape: _Shape, threads: Threads, reference: Known) -> None:
        """A blank image looks the same whichever pixel is read, so noise takes its place."""
        name = max(self._layout.core_inputs, key=lambda name: reference[name].size)
        if name not in self._layout.sizes and (array := reference[name]).dtype.kind in "fu" and _is_blank(array):
            peak = (abs(array).max() or 1) if array.dtype.kind == "f" else 256
            noise = peak * np.random.default_rng(0).random(array.shape)
            reference = self._steps(plan)[1].reference(reference | {name: noise.astype(array.dtype)})
        self._try(plan, shape, threads, reference)

    def _try(self, plan: Plan, shape: _Shape, threads: Threads, reference: Known) -> bool:
        """Whether the engine took these values. If it did not, the shape may be tried again on others."""
        split, comparison = self._steps(plan)
        if not all(reference[name] for name in self._layout.counts):
            shape.agrees = False  # an image smaller than a window, say; the engines differ on empty tensors
            return False
        try:
            if (results := self._run_core(split.core_inputs(reference), threads)) is None:
                return False
        except RuntimeError as error:
            shape.agrees = None if "alloc" in str(error) else False  # a shortage of memory passes
            raise
        comparison.check(results, reference)
        shape.agrees = True
        return True

    def _reported(self, occasion: str, compare: Callable[..., None], *arguments: object) -> None:
        try:
            compare(*arguments)
        except Mismatch as mismatch:
            if self.on_mismatch is not None:
                self.on_mismatch(f"{mismatch} on {occasion}")


def _steps(session: Session, layout: Layout, magnitudes: dict[str, float], plan: Plan) -> tuple[SplitRun, Comparison]:
    split = SplitRun(session, layout, plan)
    return split, Comparison(split, plan.choice.crowded, magnitudes)


def _copy(known: Known) -> Known:
    return {name: array.copy() for name, array in known.items()}


def _is_blank(array: Array) -> bool:
    """Of one value, or of one colour."""
    pixels = array.reshape(-1, array.shape[-1] if array.ndim > 2 else 1)
    return len(pixels) > 1 and bool((pixels == pixels[0]).all())
