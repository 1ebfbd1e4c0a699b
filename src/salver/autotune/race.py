"""The race. It runs as a child process, so that a crash or a hang in a converter costs the server nothing."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from salver.autotune.accelerated.comparison import Mismatch, vary
from salver.autotune.accelerated.signature import AcceleratedSignature
from salver.autotune.accelerated.split_run import SplitRun
from salver.autotune.candidates import candidates, samples_for
from salver.autotune.store import Entry, model_files
from salver.autotune.verdict import Layout, Timing, Verdict
from salver.engines.backend import Threads
from salver.engines.engine import TENSORFLOW, Engine
from salver.engines.plan import Plan, Tensors
from salver.engines.settings import EngineSettings
from salver.engines.table import challenger
from salver.engines.tensorflow.onednn import VARIABLE
from salver.engines.tensorflow.session import Session, registered_ops
from salver.errors import Aborted, Cancelled, ResourceExhausted, SalverError, clip
from salver.formats.loaded import LoadedModel, open_model
from salver.graph.dense_core import CoreFinder
from salver.graph.flat import FlatGraph, GraphIndex, Tensor
from salver.graph.tail import tail_of
from salver.graph.writing import FlatCopy, fuse_as_tensorflow_does
from salver.savedmodel.reader import read_meta_graph
from salver.system.children import run_child, take_job
from salver.system.memory import free_memory
from salver.wire.dtypes import Array

Runs = dict[tuple[str, Threads], Callable[[], object]]
Answered = Sequence[tuple[Tensors, dict[str, Array]]]
_MAX_SECONDS = 3600  # in the background of a busy server, it gets little CPU
_BASE_BYTES, _COPIES_OF_THE_MODEL = 600 << 20, 10
_SAMPLE_SECONDS = 30.0
_TIMING_SECONDS, _TURN_SECONDS = 1.0, 0.02


class _Ineligible(Exception):
    """The challenger cannot take part, for this reason."""


def run_race(
    folder: Path, settings: EngineSettings, entry: Entry, onednn: str, background: bool,
    abandoned: Callable[[], bool] = lambda: False,
) -> dict[str, Verdict]:  # fmt: skip
    needed = _BASE_BYTES + _COPIES_OF_THE_MODEL * sum(path.stat().st_size for path in model_files(folder))
    if needed > (free := free_memory()):
        raise ResourceExhausted(f"racing it may take {needed >> 20} MiB of memory, and {free >> 20} MiB are free")
    if abandoned():
        raise Cancelled("The model was unloaded.")
    end = time.monotonic() + _MAX_SECONDS
    status, output = run_child(
        __name__, (folder, settings, entry), {VARIABLE: onednn}, background,
        give_up=lambda: abandoned() or time.monotonic() > end,
    )  # fmt: skip
    if status == 0 and (verdicts := entry.read()) is not None:
        return verdicts
    entry.clear()  # half a converted model must not keep a disk full
    last_line = output.rpartition("\n")[2]
    raise Aborted(f"the race's process ended with status {status}. {clip(last_line, 300)}".strip())


def race(folder: Path, settings: EngineSettings, entry: Entry) -> None:
    """The child's side of `run_race`."""
    model = open_model(folder, settings)
    index = GraphIndex(read_meta_graph(folder, settings.tags), registered_ops())
    entry.write({name: _race_signature(model, index, name, entry) for name in candidates(model)})


def _race_signature(model: LoadedModel, index: GraphIndex, name: str, entry: Entry) -> Verdict:
    plan, verdict = model.plan(name, model.signatures[name].inputs), Verdict()
    answered = list(_answered(plan, samples_for(model, name)))
    if not answered:
        return Verdict(note="the model refused every made-up input; give it a warm-up file")
    sample, runs = answered[0][0], Runs()
    if engine := challenger(model.settings.engine):
        try:
            graph = FlatGraph(index, plan.signature)
            sample, runs = _qualify(engine, model, graph, plan, answered, entry.file(name), verdict)
        except _Ineligible as error:
            verdict.layout, verdict.note = None, str(error)
        except (SalverError, RuntimeError, ImportError) as error:
            reason = clip(" ".join(str(error).split()), 300)
            verdict.layout, verdict.note = None, f"{engine.title} cannot run it: {reason}"
    settings = list(Threads) if plan.traits.bounded else [Threads.POOL]  # only the pool can stop a loop
    reference: Runs = {(TENSORFLOW, threads): partial(plan.run_reference, sample, threads) for threads in settings}
    verdict.timings, verdict.busy = _time(reference | runs)
    return verdict


def _answered(plan: Plan, samples: Sequence[Tensors]) -> Iterator[tuple[Tensors, dict[str, Array]]]:
    for inputs in samples:
        with suppress(SalverError):
            yield inputs, plan.run_reference(inputs, Threads.POOL, _SAMPLE_SECONDS)


def _qualify(
    engine: Engine, model: LoadedModel, graph: FlatGraph, plan: Plan, answered: Answered, stem: Path, verdict: Verdict
) -> tuple[Tensors, Runs]:
    """Convert the core, and compare it. Returns the first sample that the engine takes, and its runs of that."""
    session, cpus = model.session, model.settings.threads
    assert session is not None
    verdict.layout = layout = convert_signature(engine, session, graph, plan, answered[0][0], stem)
    settings = (Threads.ONE, Threads.ALL)[:cpus]
    core, by_crowding = engine.load(stem, settings, cpus), dict(zip((True, False), settings, strict=False))
    accelerator = AcceleratedSignature(engine.name, session, core, verdict, by_crowding)
    try:
        taken = [found for pair in answered if (found := accelerator.examine(plan, *pair))]
    except Mismatch:
        raise _Ineligible(f"{engine.title}'s answers differ from TensorFlow's") from None
    if not taken:
        raise _Ineligible("on every sample, its values were empty, not finite or very large; give it a warm-up file")
    if not any(each.faithful for each in taken):  # a near-tie can fall otherwise on one, even on TensorFlow
        raise _Ineligible("its graph gives other answers once its functions are inlined")
    if not any(vary([each.reference[tensor] for each in taken]) for tensor in layout.core_outputs):
        raise _Ineligible("its outputs hardly vary with its input, so a comparison would prove nothing")
    sample = taken[0].inputs
    return sample, {
        (engine.name, each): partial(accelerator.run, plan, sample, each is Threads.ONE, None) for each in settings
    }


def convert_signature(
    engine: Engine, session: Session, graph: FlatGraph, plan: Plan, sample: Tensors, stem: Path
) -> Layout:
    """Adds the flat copy of the graph to the session. It is saved as `stem.pb`, with the engine's files beside it."""
    fuse_as_tensorflow_does(graph)
    core = CoreFinder(graph, engine.admitted_ops()).find()
    if core is None:
        raise _Ineligible("its matrix products are in a loop, or are not of float32")
    prefix = f"salver_{stem.name}"
    copy, tail = FlatCopy(graph, prefix), tail_of(graph, core)

    def names(tensors: Iterable[Tensor]) -> list[str]:
        return [copy.tensor_name(tensor) for tensor in tensors]

    layout = Layout(
        prefix, copy.links,
        feeds={alias: copy.tensor_name(tensor) for alias, tensor in graph.feeds.items()},
        fetches={alias: copy.tensor_name(tensor) for alias, tensor in graph.fetches.items()},
        effects=[copy.node_name(node) for node in graph.effects],
        core_inputs=names(core.inputs), core_outputs=names(core.outputs), sizes=names(core.sizes),
        counts=copy.add_sizes(core.witnesses()), tail_inputs=names(tail.inputs),
        scores=names(tail.scores), decided=tail.decided,
    )  # fmt: skip
    session.extend(copy.graph_def, prefix, copy.links)
    constants = session.bind([], names(core.constants)).run([], Threads.POOL)
    split = SplitRun(session, layout, plan)
    core_inputs = split.core_inputs(split.before(sample, Threads.POOL))
    engine.convert(core, constants, core_inputs, copy.graph_def.versions, stem)
    stem.with_suffix(".pb").write_bytes(copy.graph_def.SerializeToString())
    return layout


def _time(runs: Runs) -> tuple[list[Timing], bool]:
    """The candidates take turns, so that a slow spell of the machine falls on all alike."""
    walls: dict[tuple[str, Threads], list[float]] = {key: [] for key in runs}
    cpus: dict[tuple[str, Threads], list[float]] = {key: [] for key in runs}
    finish, rounds = time.monotonic() + _TIMING_SECONDS, 0
    while (rounds := rounds + 1) <= 3 or time.monotonic() < finish:
        for key, run in runs.items():
            count, started, cpu_started = 0, time.monotonic(), time.process_time()
            while not count or time.monotonic() - started < _TURN_SECONDS:
                run()
                count += 1
            walls[key].append((time.monotonic() - started) / count)
            cpus[key].append((time.process_time() - cpu_started) / count)
    timings = [Timing(*key, _lower_quartile(walls[key]), _lower_quartile(cpus[key])) for key in runs]
    return timings, any(timing.seconds > 1.3 * timing.cpu_seconds for timing in timings)


def _lower_quartile(values: list[float]) -> float:
    return sorted(values)[len(values) // 4]


if __name__ == "__main__":
    race(*take_job())
    os._exit(0)  # the engines' own teardown takes seconds
