"""Whether two engines gave the same answer, to within float rounding. Each value is judged in its own place.

TensorFlow runs the flat copy of the graph, in which any tensor can be read or fed.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from salver.autotune.accelerated.split_run import Known, SplitRun, Step
from salver.engines.backend import Threads
from salver.errors import InvalidArgument, clip
from salver.wire.dtypes import FLOATS, Array

_LAST_DIGITS = 2e-5  # of a value itself
_UNDERFLOW = 1e-30  # only TensorFlow flushes denormals
_NEVER_ROUNDING = 1e-3  # of a tensor's largest value, however much the graph magnifies errors
_CLEAR_CHANGE = 1e-3
_LAST_LAYER_NUDGE, _LAST_LAYER_ROUNDS = 2e-4, 16  # of a row's typical value: more than a deep network's rounding
_INPUT_NUDGE, _INPUT_ROUNDS = 1e-5, 3  # of each value
_LONGEST_RUN = 30.0  # seconds, of a graph with loops


def magnitude(array: Array) -> float:
    if array.dtype not in FLOATS:
        return 0.0
    values = array.astype(np.float64)
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def disagreement(
    actual: Mapping[str, Array], expected: Mapping[str, Array], nudged: Iterable[Mapping[str, Array]] = (),
    magnitudes: Mapping[str, float] | None = None,
) -> str | None:  # fmt: skip
    """The name of an `expected` tensor that differs by more than rounding.

    A sum that nearly cancels is known to fewer digits than its terms. So a value may differ by more than its last
    digits if the reference's own moves as far in one of the `nudged` runs, whose operands were changed in theirs.
    Those are taken only while a value is in doubt. `magnitudes` are the largest values that earlier runs gave.
    """
    doubts: dict[str, tuple[NDArray[np.intp], Array]] = {}  # places, and the differences there
    for name, reference in expected.items():
        array = actual[name]
        if array.shape != reference.shape or array.dtype != reference.dtype:
            return name
        if reference.dtype not in FLOATS:
            if not np.array_equal(array, reference):
                return name
        elif (places := np.flatnonzero(~np.isclose(array, reference, _LAST_DIGITS, _UNDERFLOW, True))).size:
            differences = _differences(array, reference, places)
            if not differences.max() <= _NEVER_ROUNDING * max(magnitude(reference), (magnitudes or {}).get(name, 0)):
                return name
            doubts[name] = places, differences
    for run in nudged if doubts else ():
        for name, (places, differences) in list(doubts.items()):
            if name in run and run[name].shape == expected[name].shape:
                unexplained = ~(differences <= _differences(run[name], expected[name], places))
                doubts[name] = places[unexplained], differences[unexplained]
        if not (doubts := {name: doubt for name, doubt in doubts.items() if doubt[0].size}):
            break
    return next(iter(doubts), None)


def _differences(one: Array, other: Array, places: NDArray[np.intp]) -> Array:
    with np.errstate(invalid="ignore"):
        differences: Array = abs(one.ravel()[places].astype(np.float64) - other.ravel()[places].astype(np.float64))
    return differences


def vary(answers: Sequence[Array]) -> bool:
    """Whether a comparison on these can fail. An untrained classifier gives one answer to everything."""
    pairs = (pair for pair in combinations(answers, 2) if pair[0].shape == pair[1].shape)
    return any(not np.allclose(*pair, 0, _CLEAR_CHANGE * max(map(magnitude, pair))) for pair in pairs)


class Mismatch(Exception):
    """The engine gave a wrong answer."""


class Comparison:
    """Compares the core's outputs, since what follows can hide a difference, and all that is computed from them.

    Outputs that follow a ranking or a threshold are judged by the scores that went into it. TensorFlow makes that
    decision on both sides, so if every score agrees in its own place, only a true near-tie can fall the other way.
    """

    def __init__(self, split: SplitRun, threads: Threads, magnitudes: dict[str, float]) -> None:
        """`magnitudes` is kept up to date with the largest value that each compared tensor has had."""
        session, layout = split.session, split.layout
        self._split, self._threads, self._magnitudes = split, threads, magnitudes
        undecided = [name for alias, name in split.fetches.items() if alias not in layout.decided]
        self._compared = list(dict.fromkeys([*layout.core_outputs, *layout.scores, *undecided]))
        wanted = [*layout.counts, *layout.tail_inputs, *self._compared, *split.fetches.values()]
        self._answer = Step(session, split.given, wanted, layout.effects)
        self._whole = Step(session, split.given, self._compared)
        self._core = Step(session, split.given, layout.core_outputs)
        self._rest = Step(session, [*split.given, *layout.core_outputs], self._compared)
        self._tail = Step(session, [*split.given, *layout.tail_inputs], self._compared)

    def answer(self, given: Known, threads: Threads, timeout: float | None) -> Known:
        """TensorFlow's run of the whole request, which can serve as a reference too."""
        return self._answer.completed(given, threads, timeout)

    def reference(self, given: Known) -> Known:
        return self.answer(given, self._threads, _LONGEST_RUN)

    def check(self, core_outputs: list[Array], reference: Known) -> bool:
        """Whether these outputs of the core vouch for their shape. Raises Mismatch if they are wrong."""
        known = {name: reference[name] for name in self._split.given} | self._named(core_outputs)
        if any(array.shape != reference[name].shape for name, array in known.items()):
            raise Mismatch("its result had another shape than TensorFlow's")
        if name := self._differing(self._rest.completed(known, self._threads, _LONGEST_RUN), reference, self._compared):
            aliases = (f"output '{clip(alias)}'" for alias, fetch in self._split.fetches.items() if fetch == name)
            raise Mismatch(f"its {next(aliases, 'result')} differed from TensorFlow's")
        return True

    def audit(self, core_outputs: list[Array], given: Known) -> None:
        """The same, for a request that has been answered and that TensorFlow has not run."""
        try:
            reference = self.reference(given)
        except InvalidArgument:  # an assertion on the results can fall either way at a near-tie
            actual, theirs = self._named(core_outputs), self._core.completed(given, self._threads, _LONGEST_RUN)
            if disagreement(actual, {name: theirs[name] for name in actual}, [actual], self._magnitudes):
                raise Mismatch("it answered what TensorFlow refuses") from None
        else:
            self.check(core_outputs, reference)

    def copy_differs(self, outputs: Known, reference: Known) -> bool:
        """Whether the flat copy gave other outputs, by alias, than the model's own graph did."""
        own = {self._split.fetches[alias]: array for alias, array in outputs.items()}
        return self._differing(own, reference, list(own)) is not None

    def _named(self, core_outputs: list[Array]) -> Known:
        return dict(zip(self._split.layout.core_outputs, core_outputs, strict=True))

    def _differing(self, actual: Known, reference: Known, names: list[str]) -> str | None:
        expected = {name: reference[name] for name in names}
        for name, array in expected.items():
            self._magnitudes[name] = max(self._magnitudes.get(name, 0), magnitude(array))
        return disagreement(actual, expected, self._nudged(reference), self._magnitudes)

    def _nudged(self, reference: Known) -> Iterator[Known]:
        """TensorFlow's results when the last matrix products' operands move a little, which is quick to find out.

        Then, for a network that magnifies rounding before its last layer, when the core's inputs move.
        """
        layout = self._split.layout
        steps = {name: _LAST_LAYER_NUDGE * _row_scale(reference[name]) for name in layout.tail_inputs}
        yield from self._moved(self._tail, reference, steps, _LAST_LAYER_ROUNDS)
        floats = (name for name in layout.core_inputs if reference[name].dtype == np.float32)
        steps = {name: _INPUT_NUDGE * reference[name] for name in floats}
        yield from self._moved(self._whole, {name: reference[name] for name in self._split.given}, steps, _INPUT_ROUNDS)

    def _moved(self, step: Step, known: Known, scales: Known, rounds: int) -> Iterator[Known]:
        random = np.random.default_rng(0)
        for _ in range(rounds):
            noise = {name: scales[name] * random.standard_normal(known[name].shape, np.float32) for name in scales}
            for sign in 1, -1:  # one of the two crosses the bend of a Relu that the engines straddle
                moved = {name: np.asarray(known[name] + sign * noise[name]) for name in noise}
                yield step.completed(known | moved, self._threads, _LONGEST_RUN)


def _row_scale(array: Array) -> Array:
    axes = tuple(range(array.ndim > 1, array.ndim))
    return np.asarray(np.sqrt(np.square(array, dtype=np.float64).mean(axes, keepdims=True)), np.float32)
