"""One soak: a server, its traffic, the swaps, and what came of them."""

import re
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import servers
from benchmarks.soak.connections import Rest
from benchmarks.soak.growth import Sample, held_by, table, trends
from benchmarks.soak.models import Convolutions, Linear, Model
from benchmarks.soak.traffic import Tally, traffic

_SAMPLE_EVERY = 0.2  # seconds
_LONGEST_SWAP = 120
_LEAST_SAMPLES = 10
_RACE_ENDED = re.compile(r"Signature .* (now runs on OpenVINO|stays on TensorFlow)")


@dataclass
class Outcome:
    tally: Tally
    samples: list[Sample] = field(default_factory=list)
    swaps: int = 0
    log: str = ""

    def problems(self) -> list[str]:
        growing = [f"{t.resource} grew from {t.start:.0f} to {t.end:.0f}" for t in trends(self.samples) if t.grows]
        logged = [line for line in self.log.splitlines() if " ERROR " in line or line.startswith("Traceback")]
        return [*self.tally.failed[:5], *self.tally.wrong[:5], *growing, *logged[:5]]

    def report(self) -> str:
        tally, races = self.tally, _RACE_ENDED.findall(self.log)
        return (
            f"{self.samples[-1].minutes:.1f} minutes, and {self.swaps} swaps of each model. "
            f"{tally.right.total():,} replies were right, {len(tally.wrong)} wrong and {len(tally.failed)} failed. "
            f"{len(races)} races ended, and OpenVINO took over after {races.count('now runs on OpenVINO')}.\n\n"
            + table(trends(self.samples))
        )


def soak(minutes: float, swap_seconds: float, flags: Sequence[str]) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="salver-soak-") as name:
        folder = Path(name)
        models = [Convolutions(folder / "models"), Linear(folder / "models")]
        for model in models:
            model.publish_next()
            model.serving = model.newest
        salver = servers.salver([sys.executable, "-m", "salver"], flags)
        with salver.serve([str(folder / "models")], verdicts=folder / "cache") as server:
            with traffic(server, models) as tally:
                outcome = Outcome(tally)
                _swap_and_sample(server, models, minutes, swap_seconds, outcome)
            outcome.log = Path(server.log.name).read_text(errors="replace")
    return outcome


def _swap_and_sample(
    server: servers.Server, models: Sequence[Model], minutes: float, swap_seconds: float, outcome: Outcome
) -> None:
    started = swapped = time.monotonic()
    end = started + 60 * minutes
    while (now := time.monotonic()) < end or len(outcome.samples) < _LEAST_SAMPLES:
        if swapped + swap_seconds <= now < end:
            _swap(server, models)
            swapped, outcome.swaps = now, outcome.swaps + 1
        time.sleep(_SAMPLE_EVERY)
        outcome.samples.append(Sample((time.monotonic() - started) / 60, held_by(server)))


def _swap(server: servers.Server, models: Sequence[Model]) -> None:
    for model in models:
        model.publish_next()
    give_up = time.monotonic() + _LONGEST_SWAP
    with closing(Rest(server)) as connection:
        for model in models:
            while server.tree() and model.newest not in connection.available(model.name):
                if time.monotonic() > give_up:
                    raise server.failure(f"did not serve version {model.newest} of {model.name}")
                time.sleep(0.05)
            shutil.rmtree(model.base_path / str(model.serving))
            model.serving = model.newest
