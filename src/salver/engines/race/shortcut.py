"""OpenVINO serving a signature, with TensorFlow behind it and looking over its shoulder."""

import threading
from collections.abc import Callable, Mapping
from time import monotonic

from salver.engines.backend import Threads
from salver.engines.plan import Plan, Tensors
from salver.engines.race.agreement import agree
from salver.engines.race.openvino_core import OpenVinoCore
from salver.engines.race.split_run import SplitRun, are_ordinary, shape_key
from salver.engines.race.verdict import Verdict
from salver.engines.session import Session
from salver.errors import DeadlineExceeded, SalverError, Unavailable
from salver.wire.dtypes import Array

_AUDIT_SHARE = 0.01  # of one core's time
_LEAST_SECONDS_BETWEEN_AUDITS = 1.0
_LONG_RUN = 0.002  # seconds; next to this, a hand-over to another thread costs nothing
_MAX_REMEMBERED = 10_000


class _UntriedShape(Exception):
    pass


class OpenVinoShortcut:
    def __init__(
        self, session: Session, core: OpenVinoCore, verdict: Verdict, settings: Mapping[bool, Threads],
        on_mismatch: Callable[[str], None] | None = None,
    ) -> None:  # fmt: skip
        """`settings` is for a lone caller (False) and for a crowd (True); it lacks one where TensorFlow is faster.

        With `on_mismatch`, a sample of the requests is run again on TensorFlow.
        """
        assert verdict.layout is not None
        self._session, self._core, self._settings, self._on_mismatch = session, core, settings, on_mismatch
        self._layout, self._magnitudes = verdict.layout, verdict.magnitudes
        self._long = min((timing.cpu_seconds for timing in verdict.timings), default=0) > _LONG_RUN
        self._splits: dict[Plan, SplitRun] = {}
        self._sound_shapes: set[object] = set()
        self._next_audit = 0.0

    def run(self, plan: Plan, inputs: Tensors, crowded: bool, timeout: float | None) -> dict[str, Array] | None:
        if crowded not in self._settings:
            return None
        try:
            outputs = self._run(plan, inputs, crowded, timeout, trusted=False)
        except _UntriedShape as untried:
            # OpenVINO is given only shapes that TensorFlow has accepted: it checks less, and a crash there is ours.
            outputs = plan.run_reference(inputs, plan.route.crowded if crowded else plan.route.alone, timeout)
            if len(self._sound_shapes) < _MAX_REMEMBERED:
                self._sound_shapes.add(untried.args[0])
            return outputs
        if outputs is not None and self._on_mismatch is not None and monotonic() > self._next_audit:
            self._start_audit(plan, inputs, outputs)
        return outputs

    def reproduces(self, plan: Plan, inputs: Tensors, expected: Tensors, crowded: bool = False) -> bool:
        """Whether it gives `expected`, which TensorFlow gave for `inputs`."""
        actual = self._run(plan, inputs, crowded, None, trusted=True)
        return actual is not None and self._mismatch(actual, expected) is None

    def _run(
        self, plan: Plan, inputs: Tensors, crowded: bool, timeout: float | None, trusted: bool
    ) -> dict[str, Array] | None:
        threads, around = self._settings[crowded], Threads.ONE if plan.facts.bounded else Threads.POOL
        try:
            split = self._splits.get(plan) or self._new_split(plan)
            known, core_inputs = split.before(inputs, around, timeout)
            # Unless rows are independent, their number can matter: OpenVINO reads a row that is not there as zeros.
            key = (split, shape_key(core_inputs, plan.row_shapes is not None))
            if trusted:
                self._sound_shapes.add(key)
            elif key not in self._sound_shapes:
                raise _UntriedShape(key)
            if not are_ordinary(core_inputs):
                return None
            core_outputs = self._core.run(core_inputs, threads, self._long and threads is Threads.ONE)
            return split.after(known, core_outputs, around, timeout) if are_ordinary(core_outputs) else None
        except DeadlineExceeded:
            raise
        except (SalverError, RuntimeError):  # TensorFlow will give the answer, or the true error
            return None

    def _new_split(self, plan: Plan) -> SplitRun:
        if len(self._splits) >= _MAX_REMEMBERED:
            self._splits.clear()
        split = self._splits[plan] = SplitRun(self._session, self._layout, plan.inputs, plan.outputs)
        return split

    def _mismatch(self, actual: Tensors, expected: Tensors) -> str | None:
        """The name of an output on which the engines disagree."""
        ranked, usual = self._layout.ranked, self._magnitudes
        differing = (
            alias for alias, array in expected.items() if not agree(actual[alias], array, usual[alias], ranked)
        )
        return next(differing, None)

    def _start_audit(self, plan: Plan, inputs: Tensors, outputs: Tensors) -> None:
        self._next_audit = float("inf")
        # Copies, because a caller in this process may reuse its arrays.
        copies = [{alias: array.copy() for alias, array in arrays.items()} for arrays in (inputs, outputs)]
        threading.Thread(target=self._audit, args=(plan, *copies), name="salver-audit").start()

    def _audit(self, plan: Plan, inputs: Tensors, outputs: Tensors) -> None:
        assert self._on_mismatch is not None
        started = monotonic()
        try:
            if alias := self._mismatch(outputs, plan.run_reference(inputs, plan.route.crowded)):
                self._on_mismatch(f"its output '{alias}' differed from TensorFlow's on a live request")
        except Unavailable:  # the model was unloaded meanwhile
            return
        except SalverError as error:
            self._on_mismatch(f"it answered a live request that TensorFlow refuses with {error.code.name}")
        self._next_audit = monotonic() + max(_LEAST_SECONDS_BETWEEN_AUDITS, (monotonic() - started) / _AUDIT_SHARE)
