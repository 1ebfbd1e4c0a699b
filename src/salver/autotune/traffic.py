"""A few of a signature's requests, for the race to time. They are kept in memory only."""

import threading
from collections.abc import Callable
from itertools import count

from salver.engines.plan import EngineChoice, Plan, Tensors
from salver.wire.dtypes import bytes_in

_RUNS, _KEPT_EVERY = 15, 2
_MAX_BYTES = 8 << 20  # of each


def sample_traffic(choice: EngineChoice, then: Callable[[list[Tensors]], None]) -> list[Tensors]:
    """Gives the list that it fills. `then` is called once that is full, on a run's thread, so it must be brief."""
    numbers, kept = count(), list[Tensors]()

    def note(plan: Plan, inputs: Tensors) -> None:
        number, whole = next(numbers), len(inputs) == len(plan.signature.inputs)
        if number < _RUNS and not number % _KEPT_EVERY and whole and sum(map(bytes_in, inputs.values())) <= _MAX_BYTES:
            kept.append({alias: array.copy() for alias, array in inputs.items()})  # a caller may reuse its arrays
        if number == _RUNS:
            choice.on_run = None
            then(kept[:])

    choice.on_run = note
    return kept


def traffic_within(choice: EngineChoice, seconds: float) -> list[Tensors]:
    """A whole sample, or nothing. One stray call, such as a smoke test's, says little of those to come."""
    full = threading.Event()
    kept = sample_traffic(choice, lambda _: full.set())
    arrived, choice.on_run = full.wait(seconds), None
    return kept[:] if arrived else []
