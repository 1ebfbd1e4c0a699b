"""Racing on request: now, at full priority, and with oneDNN timed too."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from time import monotonic

from salver.autotune.candidates import candidates, reason_not_to_race
from salver.autotune.race import Requests, run_race
from salver.autotune.store import claimed, entry_for
from salver.autotune.verdict import Verdict
from salver.engines.engine import TENSORFLOW
from salver.engines.settings import EngineSettings
from salver.engines.table import challenger
from salver.engines.tensorflow import onednn
from salver.errors import Aborted, SalverError
from salver.formats.loaded import LoadedModel, open_model


@dataclass(frozen=True, slots=True)
class Tuning:
    library: str  # that holds the model
    verdicts: dict[str, Verdict]  # for every signature; one that was not raced has only a note
    onednn_speedups: dict[str, float]  # of TensorFlow with it, over TensorFlow without
    onednn: bool  # whether servers on this machine will use it


def tune(folder: Path, settings: EngineSettings, read_sample: Callable[[LoadedModel], Requests]) -> Tuning:
    """Raises only if the model cannot be loaded, or the sample read."""
    fixed = os.environ.get(onednn.VARIABLE)
    model = open_model(folder, settings)
    sample = read_sample(model)
    raced = {name: sample.get(name, ()) for name in candidates(model)}
    notes = {name: Verdict(note=reason_not_to_race(model, name) or "too many signatures") for name in model.signatures}
    model.close()
    use_onednn = fixed or "0"
    if not raced:
        return Tuning(model.format.library, notes, {}, (fixed or onednn.measured_choice()) == "1")
    try:
        started = monotonic()
        verdicts, speedups = _race(folder, settings, raced, use_onednn), {}
        if fixed is None:
            speedups = _time_onednn(folder, settings, raced, verdicts, give_up=2 * monotonic() - started + 2)
            use_onednn = onednn.measured_choice()
            verdicts = _race(folder, settings, raced, use_onednn) if use_onednn == "1" else verdicts
    except (SalverError, OSError) as error:
        verdicts, speedups = {name: Verdict(note=f"it could not be raced: {error}") for name in raced}, {}
    return Tuning(model.format.library, notes | verdicts, speedups, use_onednn == "1")


def _race(
    folder: Path, settings: EngineSettings, requests: Requests, use_onednn: str, give_up: float = inf
) -> dict[str, Verdict]:
    with claimed(entry_for(folder, settings, use_onednn)) as entry:
        if not entry.is_writable:
            return entry.read() or {}
        verdicts = run_race(folder, settings, entry, requests, use_onednn, False, lambda: monotonic() > give_up)
        for name, verdict in verdicts.items():
            if (engine := challenger(settings.engine)) and (reason := entry.demotion(name)):
                verdict.timings = [timing for timing in verdict.timings if timing.engine == TENSORFLOW]
                verdict.note = f"{engine.title} was demoted: {reason}"
        return verdicts


def _time_onednn(
    folder: Path, settings: EngineSettings, requests: Requests, without: dict[str, Verdict], give_up: float
) -> dict[str, float]:
    """It has less to do than the race without oneDNN. If it takes longer all the same, it has lost."""
    speedups, as_served = {}, {}
    try:
        verdicts = _race(folder, replace(settings, engine=TENSORFLOW), requests, "1", give_up)
    except Aborted:
        onednn.record_speedups({f"{folder} {name}": 0.0 for name in without})
        return {}
    for name, verdict in verdicts.items():
        on, off = verdict.best(TENSORFLOW, crowded=True), without[name].best(TENSORFLOW, crowded=True)
        if on and off and (winner := without[name].winner(crowded=True)):
            speedups[name] = off.cpu_seconds / on.cpu_seconds
            # A gain counts only beyond the winner's speed; a loss always does, since TensorFlow serves first.
            as_served[f"{folder} {name}"] = min(speedups[name], max(1.0, winner.cpu_seconds / on.cpu_seconds))
    onednn.record_speedups(as_served)
    return speedups
