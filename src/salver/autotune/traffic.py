"""A few of a signature's first requests, for the race to time. They are kept in memory only."""

from collections.abc import Callable
from itertools import count

from salver.engines.plan import EngineChoice, Plan, Tensors
from salver.wire.dtypes import bytes_in

_RUNS, _KEPT_EVERY = 16, 2
_MAX_BYTES = 8 << 20  # of each


def sample_traffic(choice: EngineChoice, then: Callable[[list[Tensors]], None]) -> None:
    """`then` is called once, on the thread of a run, so it must return at once."""
    numbers, kept = count(1), list[Tensors]()

    def note(plan: Plan, inputs: Tensors) -> None:
        number, whole = next(numbers), len(inputs) == len(plan.signature.inputs)
        if number <= _RUNS and not number % _KEPT_EVERY and whole and sum(map(bytes_in, inputs.values())) <= _MAX_BYTES:
            kept.append({alias: array.copy() for alias, array in inputs.items()})  # a caller may reuse its arrays
        if number == _RUNS:
            choice.on_run = None
            then(kept[:])

    choice.on_run = note
