"""A signature whose core runs at a lower precision. It is held to its promise, where another is to float rounding."""

from collections.abc import Mapping
from pathlib import Path

from salver.autotune.accelerated.budget import Budget
from salver.autotune.accelerated.comparison import Comparison, Mismatch
from salver.autotune.accelerated.signature import AcceleratedSignature
from salver.autotune.accelerated.split_run import Known, SplitRun
from salver.autotune.lowered.drift import Drift
from salver.autotune.lowered.manifest import LoweredCore, Promise
from salver.autotune.verdict import Verdict
from salver.engines.backend import Threads
from salver.engines.engine import CompiledCore
from salver.engines.plan import Plan, Tensors
from salver.engines.table import ENGINES
from salver.engines.tensorflow.session import Session
from salver.model.change import Tally
from salver.savedmodel.lowered import LOWERED_FOLDER
from salver.wire.dtypes import Array
from salver.wire.proto.messages import GraphDef

_FAR_OUT = 3  # times the worst request in the report, or the limit


def load_lowered(session: Session, version: Path, lowered: LoweredCore, cpus: int) -> CompiledCore:
    """Adds its flat copy of the graph to the session, so it is for once only."""
    stem, layout = version / LOWERED_FOLDER / lowered.layout.core, lowered.layout
    core = ENGINES[lowered.engine].load(stem, cpus)
    session.extend(GraphDef.FromString(stem.with_suffix(".pb").read_bytes()), layout.prefix, layout.links)
    return core


class LoweredSignature(AcceleratedSignature):
    def __init__(
        self, session: Session, core: CompiledCore, lowered: LoweredCore, verdict: Verdict,
        settings: Mapping[bool, Threads],
    ) -> None:  # fmt: skip
        self.drift = drift = Drift(promise := lowered.promise)
        super().__init__(
            lowered.engine, session, core, Verdict(verdict.lowered, layout=lowered.layout), settings,
            comparing=lambda split, threads: _AgainstPromise(split, threads, promise, drift),
        )  # fmt: skip
        self.precision, self._audits = lowered.precision, _Audits(drift)

    def output_change(self) -> float:
        return self.drift.change()

    def run(self, plan: Plan, inputs: Tensors, crowded: bool, timeout: float | None) -> dict[str, Array] | None:
        outputs = super().run(plan, inputs, crowded, timeout)
        if (reason := self.drift.offered(declined=outputs is None)) and self.on_mismatch is not None:
            self.on_mismatch(reason)
        return outputs

    def _reason(self, mismatch: Mismatch, occasion: str) -> str:
        return str(mismatch)


class _Audits(Budget):
    def __init__(self, drift: Drift) -> None:
        super().__init__(share=0.02, least_pause=0.25)
        self._drift = drift

    def claim(self, urgent: bool = False) -> bool:
        return super().claim(urgent or self._drift.suspected)


class _AgainstPromise(Comparison):
    def __init__(self, split: SplitRun, threads: Threads, promise: Promise, drift: Drift) -> None:
        super().__init__(split, threads, {})
        self._most, self._drift = _FAR_OUT * max(promise.worst, promise.limit), drift

    def check(self, core_outputs: list[Array], reference: Known) -> bool:
        """One request that is far out does not vouch for its shape. Only many of them are a mismatch."""
        split = self._split
        actual = split.outputs(
            split.after({name: reference[name] for name in split.given}, core_outputs, self._threads)
        )
        tallies = {alias: Tally.of(expected, actual[alias]) for alias, expected in split.outputs(reference).items()}
        if fault := next((f"an output {fault}" for tally in tallies.values() for fault in tally.faults), None):
            raise Mismatch(fault)
        if reason := self._drift.audited(tallies):
            raise Mismatch(reason)
        return all(tally.change <= self._most for tally in tallies.values())

    def audit(self, core_outputs: list[Array], given: Known) -> None:
        self.check(core_outputs, self.reference(given))
