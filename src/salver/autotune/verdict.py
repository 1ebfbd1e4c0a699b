"""What a race found, and what follows from it."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self, cast

from salver.engines.backend import Threads
from salver.engines.engine import TENSORFLOW

_CLEAR_WIN = 1.1
_WORTH_MORE_THREADS = 1.25  # they would otherwise be reading the next request
_TOO_LONG_FOR_ONE_CORE = 0.002


@dataclass(frozen=True, slots=True)
class Timing:
    engine: str
    threads: Threads
    seconds: float  # for one request
    cpu_seconds: float


@dataclass(frozen=True, slots=True)
class Layout:
    """Where a signature's dense core lies, by tensor names in the flat copy of its graph."""

    core: str  # the name of its files in the cache, which equal cores share
    prefix: str
    links: dict[str, str]
    feeds: dict[str, str]  # by alias
    fetches: dict[str, str]
    effects: list[str]
    core_inputs: list[str]
    core_outputs: list[str]
    sizes: list[str]  # the core's inputs whose values are part of a request's shape
    counts: list[str]  # of the elements of tensors inside the core; an engine is given no shape that makes one 0
    # These three are those of `graph.tail.Tail`.
    tail_inputs: list[str]
    scores: list[str]
    decided: list[str]


@dataclass(slots=True)
class Verdict:
    """For one signature."""

    timings: list[Timing] = field(default_factory=list)
    busy: bool = False  # other work had the cores, or there was only one, so only CPU times can be trusted
    layout: Layout | None = None  # if the challenger gave TensorFlow's answers
    magnitudes: dict[str, float] = field(default_factory=dict)  # each compared tensor's largest value
    note: str = ""  # why the challenger has no timing
    shapes: list[str] = field(default_factory=list)  # of the inputs that were timed
    on_requests: bool = False  # those were real ones, from callers or from `salver tune --sample`
    lowered: list[Timing] = field(default_factory=list)  # of the core that `salver quantize` left in the version
    lowered_note: str = ""  # why there are none

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        timings, lowered = (
            [Timing(**each | {"threads": Threads(each["threads"])}) for each in fields[key]]
            for key in ("timings", "lowered")
        )
        layout = Layout(**fields["layout"]) if fields["layout"] else None
        return cls(**cast(dict[str, Any], fields | {"timings": timings, "lowered": lowered, "layout": layout}))

    @property
    def timed_on(self) -> str:
        return f"{'real requests' if self.on_requests else 'sample input'} ({'; '.join(self.shapes)})"

    @property
    def challenger(self) -> str:
        """The engine that was timed besides TensorFlow; empty if none was."""
        return next((timing.engine for timing in self.timings if timing.engine != TENSORFLOW), "")

    def best(self, engine: str, crowded: bool) -> Timing | None:
        """For a lone caller, the quickest setting. For a crowd, the one that costs least."""
        timings = [timing for timing in self.timings if timing.engine == engine]
        if not timings:
            return None
        single = timings[0]  # they are listed from the fewest threads to the most
        if crowded or len(timings) == 1:
            return single
        if self.busy:
            return timings[1] if single.cpu_seconds > _TOO_LONG_FOR_ONE_CORE else single
        quickest = min(timings, key=lambda timing: timing.seconds)
        margin = _WORTH_MORE_THREADS if single.seconds < _TOO_LONG_FOR_ONE_CORE else 1.0
        return quickest if quickest.seconds * margin < single.seconds else single

    def speedup(self, crowded: bool) -> float:
        """The challenger's over TensorFlow; 0 if it could not take part."""
        ours, theirs = self.best(self.challenger, crowded), self.best(TENSORFLOW, crowded)
        if ours is None or theirs is None:
            return 0.0
        if not (crowded or self.busy):
            return theirs.seconds / ours.seconds
        by_cost = theirs.cpu_seconds / ours.cpu_seconds
        if crowded:
            return by_cost
        # Engines that tie on one core can differ widely on all, which shows in what they spend there.
        return max(self.speedup(crowded=True), by_cost if ours.threads is theirs.threads else 0.0)

    def lowered_speedups(self) -> tuple[float, float]:
        """The lowered core's, by cost: over TensorFlow, and over the best in float32."""
        costs = (self.best(TENSORFLOW, crowded=True), self.winner(crowded=True))
        over_tensorflow, over_best = (each.cpu_seconds / self.lowered[0].cpu_seconds if each else 0.0 for each in costs)
        return over_tensorflow, over_best

    @property
    def lowered_wins(self) -> bool:
        return bool(self.lowered) and self.lowered_speedups()[1] > 1

    def winner(self, crowded: bool) -> Timing | None:
        return self.best(self.challenger if self.speedup(crowded) >= _CLEAR_WIN else TENSORFLOW, crowded)


def to_json(verdicts: dict[str, Verdict]) -> str:
    return json.dumps({name: asdict(verdict) for name, verdict in verdicts.items()})


def from_json(text: str) -> dict[str, Verdict]:
    return {name: Verdict.from_dict(fields) for name, fields in json.loads(text).items()}
