"""One signature: cut out its core, calibrate it, and find how much of it can be lowered."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from salver.autotune.accelerated.split_run import Known, SplitRun
from salver.autotune.candidates import reason_not_to_race
from salver.autotune.conversion import Ineligible, convert_signature
from salver.autotune.lowered.manifest import LoweredCore, Promise
from salver.engines.backend import Threads
from salver.engines.openvino.engine import OpenVino
from salver.engines.openvino.lowering import Lowering
from salver.engines.plan import Tensors
from salver.errors import FailedPrecondition, InvalidArgument, clip, one_line
from salver.formats.loaded import LoadedModel
from salver.graph.flat import FlatGraph, GraphIndex
from salver.model.change import percent
from salver.quantizing.evidence import Evidence
from salver.quantizing.parts import Parts
from salver.quantizing.search import layers_to_keep
from salver.scoring.sample import Request

Progress = Callable[[str, int, int | None], None]  # what is being done, how much of it, and of how much
_Item = TypeVar("_Item")
_RANKED_ON, _CHOSEN_ON = 16, 100  # calibrating requests


class Lowered(NamedTuple):
    core: LoweredCore
    evidence: Evidence  # on the requests that were held out
    calibrated_on: int
    layers: int
    kept: int  # of those, in float32


class _Case(NamedTuple):
    place: str
    given: Known  # TensorFlow's tensors ahead of the core
    expected: Tensors


@dataclass(frozen=True, slots=True)
class Lowerer:
    model: LoadedModel
    index: GraphIndex
    precision: str
    limit: float
    scratch: Path
    progress: Progress

    def lower(self, name: str, parts: Parts, stem: Path) -> Lowered:
        """Writes files named `stem`. Raises if the limit cannot be met."""
        try:
            return self._lower(name, parts, stem)
        except (Ineligible, RuntimeError) as error:
            reason = one_line(error)
            raise FailedPrecondition(f"Signature {clip(name)} cannot be lowered: {reason.rstrip('.')}.") from None

    def _lower(self, name: str, parts: Parts, stem: Path) -> Lowered:
        split, engine = self._split(name, parts.calibrating[0], stem), OpenVino()
        source = self.scratch / split.layout.core
        in_float32 = engine.load(source, self.model.settings.threads)
        calibrating, held_out = (list(self._cases(name, split, part)) for part in parts)
        values = [arrays for case in calibrating if in_float32.accepts(arrays := split.core_inputs(case.given))]
        if not values:
            raise Ineligible("the sample's values are all empty, not finite or very large")
        steps = iter(range(1 << 62))
        lowering = Lowering(
            source.with_suffix(".xml"), self.precision, values,
            lambda: self.progress("Calibrating", next(steps) % len(values), len(values)),
        )  # fmt: skip

        def evidence_with(kept: Collection[int], cases: Sequence[_Case], doing: str) -> Evidence:
            lowering.write(kept, stem.with_suffix(".xml"))
            core, evidence = engine.load(stem, self.model.settings.threads), Evidence()
            for place, given, expected in self._watched(doing, cases):
                arrays = split.core_inputs(given)
                if core.accepts(arrays) and (results := core.run(arrays, Threads.ALL)) is not None:
                    evidence.add(place, expected, split.outputs(split.after(given, results, Threads.POOL)))
                else:
                    evidence.declined += 1
            return evidence

        def change_with(kept: Collection[int]) -> float:
            return evidence_with(kept, calibrating[:_RANKED_ON], f"Trying layer {min(kept) + 1} in float32").change

        changes = []
        for kept in layers_to_keep(lowering.layers, change_with):
            evidence = evidence_with(kept, calibrating[:_CHOSEN_ON], f"Trying it with {len(kept)} layers in float32")
            if evidence.change <= self.limit:
                evidence = evidence_with(kept, held_out, "Measuring on unseen requests")
            if evidence.change <= self.limit:
                tallies = {alias: tally.change for alias, tally in evidence.tallies.items()}
                promise = Promise(self.limit, tallies, worst=evidence.worst()[0][0])
                core = LoweredCore(engine.name, self.precision, replace(split.layout, core=stem.name), promise)
                return Lowered(core, evidence, len(values), lowering.layers, len(kept))
            changes.append((evidence.change, len(kept)))
        raise self._past_the_limit(name, changes, lowering.layers)

    def _split(self, name: str, first: Request, stem: Path) -> SplitRun:
        model, session = self.model, self.model.session
        if reason := reason_not_to_race(model, name):
            raise Ineligible(reason)
        assert session is not None
        self.progress("Converting the network", 0, None)
        plan, draft = model.plan(name, model.signatures[name].inputs), self.scratch / stem.name
        self._answer(name, first)
        layout = convert_signature(
            OpenVino(), session, FlatGraph(self.index, plan.signature), plan, first.inputs, draft
        )
        stem.with_suffix(".pb").write_bytes(draft.with_suffix(".pb").read_bytes())
        return SplitRun(session, layout, plan)

    def _answer(self, name: str, request: Request) -> Tensors:
        try:
            if missing := self.model.signatures[name].inputs.keys() - request.inputs.keys():
                raise InvalidArgument(f"It has no '{clip(min(missing))}'. A sample must give every input.")
            return self.model.predict(name, request.inputs)
        except InvalidArgument as error:
            raise InvalidArgument(f"The model refuses the sample's {request.place}: {error}") from None

    def _cases(self, name: str, split: SplitRun, requests: Sequence[Request]) -> Iterator[_Case]:
        for request in self._watched("Running the sample in float32", requests):
            expected = self._answer(name, request)
            yield _Case(request.place, split.before(request.inputs, Threads.POOL), expected)

    def _watched(self, doing: str, items: Sequence[_Item]) -> Iterable[_Item]:
        for done, item in enumerate(items):
            self.progress(doing, done, len(items))
            yield item

    def _past_the_limit(self, name: str, changes: list[tuple[float, int]], layers: int) -> FailedPrecondition:
        (first, _), (least, kept) = changes[0], min(changes)
        if least == float("inf"):
            found = "gives NaN or infinity, or takes none of the unseen requests"
        else:
            spared = f", and still by {percent(least)} with {kept} of its {layers} layers in float32" if kept else ""
            found = f"changes by {percent(first)}{spared}"
        return FailedPrecondition(
            f"In {self.precision}, signature {clip(name)} {found}. The limit is {percent(self.limit)}, so nothing was "
            f"written. Raise --max_output_change if you can accept more{', or try bf16' * (self.precision == 'int8')}."
        )
