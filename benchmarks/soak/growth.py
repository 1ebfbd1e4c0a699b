"""What the server holds, and whether that grows."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import linear_regression, median
from typing import NamedTuple

import psutil

from benchmarks.servers import MEGABYTE, Server

_WARM_UP = 0.25  # of the run
# Each resource, and how far it may rise between the end of warm-up and the end of the run.
_ALLOWANCES = {"Resident memory, MB": 10, "Threads": 4, "File descriptors": 4}


class Sample(NamedTuple):
    minutes: float
    held: tuple[float, ...]  # in the order of _ALLOWANCES


class Trend(NamedTuple):
    resource: str
    start: float
    middle: float
    end: float
    slope: float  # for each minute

    @property
    def grows(self) -> bool:
        return self.end - self.start > _ALLOWANCES[self.resource]


def held_by(server: Server) -> tuple[float, ...]:
    """The server and its workers. A race's process comes and goes, and takes what it holds with it."""
    rows = []
    for process in server.tree():
        with suppress(psutil.NoSuchProcess):
            if "salver.autotune.race" not in process.cmdline():
                rows.append((process.memory_info().rss / MEGABYTE, process.num_threads(), process.num_fds()))
    return tuple(map(sum, zip(*rows, strict=True)))


def trends(samples: Sequence[Sample]) -> list[Trend]:
    """Each figure is the median of a fifth of the samples after warm-up, since a swap holds two versions a moment."""
    samples = samples[int(_WARM_UP * len(samples)) :]
    fifth, found = max(1, len(samples) // 5), []
    for column, resource in enumerate(_ALLOWANCES):
        values = [sample.held[column] for sample in samples]
        levels = map(median, (values[:fifth], values[2 * fifth : 3 * fifth], values[-fifth:]))
        found.append(Trend(resource, *levels, linear_regression([each.minutes for each in samples], values).slope))
    return found


def table(found: Sequence[Trend]) -> str:
    rows = (f"| {t.resource} | {t.start:.0f} | {t.middle:.0f} | {t.end:.0f} | {t.slope:+.2f} |" for t in found)
    return "\n".join(["| | After warm-up | Middle | End | Slope, a minute |", "|---|---|---|---|---|", *rows])
