"""How a lowered core's answers compare with TensorFlow's."""

from collections import defaultdict
from dataclasses import dataclass, field
from heapq import nlargest

import numpy as np

from salver.engines.plan import Tensors
from salver.model.change import Tally
from salver.wire.dtypes import FLOATS

_WORST_SHOWN = 5


@dataclass(slots=True)
class Evidence:
    tallies: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))  # by output
    _top_classes: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    _requests: list[tuple[float, str]] = field(default_factory=list)
    declined: int = 0  # requests outside the calibration, which a server answers in float32

    def add(self, place: str, expected: Tensors, actual: Tensors) -> None:
        for alias, old in expected.items():
            self.tallies[alias].add(old, new := actual[alias])
            if old.dtype in FLOATS and old.ndim > 1 and old.shape == new.shape and old.shape[-1] > 1:
                self._top_classes[alias].add(np.argmax(old, -1), np.argmax(new, -1))
        self._requests.append((max(Tally.of(old, actual[alias]).change for alias, old in expected.items()), place))

    @property
    def requests(self) -> int:
        return len(self._requests)

    @property
    def change(self) -> float:
        """Of the output that moved most. A new NaN, or having no evidence at all, is past any limit."""
        return max((np.inf if tally.faults else tally.change for tally in self.tallies.values()), default=np.inf)

    def agreement(self, alias: str) -> float | None:
        """How often the largest value stayed in its place. None for an output that has no classes."""
        return 1 - self._top_classes[alias].change if alias in self._top_classes else None

    def worst(self) -> list[tuple[float, str]]:
        """Changes, each with its request's place in the sample."""
        return nlargest(_WORST_SHOWN, self._requests)
