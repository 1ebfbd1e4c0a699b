"""Timing several ways to run the same requests."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, takewhile
from typing import TypeVar

import psutil

from salver.autotune.verdict import Timing
from salver.engines.backend import Threads
from salver.engines.plan import Tensors

Runs = dict[tuple[str, Threads], Callable[[Tensors], object]]
_Run = TypeVar("_Run")
_IDLE_CORES = 0.1
_TIMING_SECONDS, _TURN_SECONDS, _LONGEST_TURN = 1.0, 0.02, 0.3


def one_turn_of(runs: Iterator[_Run]) -> list[_Run]:
    """As many as can be timed often enough. Each is done as it is taken."""
    taken = list(islice(runs, 1))  # the first run prepares the graph
    finish = time.process_time() + _LONGEST_TURN
    return [*taken, *takewhile(lambda _: time.process_time() < finish, runs)]


def time_runs(runs: Runs, samples: Sequence[Tensors]) -> tuple[list[Timing], bool]:
    """Also says whether other work had the cores. A run on one may get it whole, though a run on all does not."""
    server, started = psutil.Process(os.getppid()), time.monotonic()
    used_before = sum(server.cpu_times()[:2])
    timings = _in_turns(runs, samples)
    serving = sum(server.cpu_times()[:2]) - used_before > _IDLE_CORES * (time.monotonic() - started)
    return timings, serving or any(each.seconds > 1.3 * each.cpu_seconds for each in timings)


def _in_turns(runs: Runs, samples: Sequence[Tensors]) -> list[Timing]:
    """So that a slow spell of the machine falls on all alike."""
    walls: dict[tuple[str, Threads], list[float]] = {key: [] for key in runs}
    cpus: dict[tuple[str, Threads], list[float]] = {key: [] for key in runs}
    finish, rounds = time.monotonic() + _TIMING_SECONDS, 0
    while (rounds := rounds + 1) <= 3 or time.monotonic() < finish:
        for key, run in runs.items():
            count, started, cpu_started = 0, time.monotonic(), time.process_time()
            while not count or time.monotonic() - started < _TURN_SECONDS:
                for inputs in samples:
                    run(inputs)
                count += len(samples)
            walls[key].append((time.monotonic() - started) / count)
            cpus[key].append((time.process_time() - cpu_started) / count)
    return [Timing(*key, _lower_quartile(walls[key]), _lower_quartile(cpus[key])) for key in runs]


def _lower_quartile(values: list[float]) -> float:
    return sorted(values)[len(values) // 4]
