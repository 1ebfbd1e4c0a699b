"""The race. It runs as a child process, so that a crash or a hang in a converter costs the server nothing."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

from salver.autotune.accelerated.comparison import Mismatch, vary
from salver.autotune.accelerated.signature import AcceleratedSignature
from salver.autotune.accelerated.split_run import SplitRun
from salver.autotune.candidates import samples_for, shapes_in
from salver.autotune.conversion import Ineligible, convert_signature
from salver.autotune.lowered.manifest import LoweredCore, read_manifest
from salver.autotune.lowered.signature import load_lowered
from salver.autotune.store import Entry, model_files
from salver.autotune.timing import Runs, one_turn_of, time_runs
from salver.autotune.verdict import Verdict
from salver.engines.backend import Threads
from salver.engines.engine import TENSORFLOW, Engine
from salver.engines.plan import Plan, Tensors
from salver.engines.settings import EngineSettings
from salver.engines.table import challenger
from salver.engines.tensorflow.onednn import VARIABLE
from salver.engines.tensorflow.session import registered_ops
from salver.errors import Aborted, Cancelled, DataLoss, ResourceExhausted, SalverError, clip, one_line
from salver.formats.loaded import LoadedModel, open_model
from salver.graph.flat import FlatGraph, GraphIndex
from salver.savedmodel.reader import read_meta_graph
from salver.system.children import run_child, take_job
from salver.system.memory import free_memory
from salver.wire.dtypes import Array

Answered = Sequence[tuple[Tensors, dict[str, Array]]]
Requests = Mapping[str, Sequence[Tensors]]  # by signature. With none, a sample input is timed
_MAX_SECONDS = 3600
_BASE_BYTES, _COPIES_OF_THE_MODEL = 600 << 20, 10
_SAMPLE_SECONDS = 30.0
_SETTINGS = {True: Threads.ONE, False: Threads.ALL}  # for a crowd, and for a lone caller


def run_race(
    folder: Path, settings: EngineSettings, entry: Entry, requests: Requests, onednn: str, background: bool,
    abandoned: Callable[[], bool] = lambda: False,
) -> dict[str, Verdict]:  # fmt: skip
    """Race the signatures that `requests` names. Gives all the entry's verdicts, with those that it had before."""
    needed = _BASE_BYTES + _COPIES_OF_THE_MODEL * sum(path.stat().st_size for path in model_files(folder))
    if needed > (free := free_memory()):
        raise ResourceExhausted(f"racing it may take {needed >> 20} MiB of memory, and {free >> 20} MiB are free")
    if abandoned():
        raise Cancelled("The model was unloaded.")
    end = time.monotonic() + _MAX_SECONDS
    status, output = run_child(
        __name__, (folder, settings, entry, requests), {VARIABLE: onednn}, background,
        give_up=lambda: abandoned() or time.monotonic() > end,
    )  # fmt: skip
    if status == 0 and (verdicts := entry.read()) is not None:
        return verdicts
    if entry.read() is None:
        entry.clear()  # half a converted model must not keep a disk full
    last_line = output.rpartition("\n")[2]
    raise Aborted(f"the race's process ended with status {status}. {clip(last_line, 300)}".strip())


def race(folder: Path, settings: EngineSettings, entry: Entry, requests: Requests) -> None:
    """The child's side of `run_race`."""
    if (verdicts := entry.read()) is None:
        entry.clear()  # so that a core's files can be trusted if they are there
    model = open_model(folder, settings)
    index = GraphIndex(read_meta_graph(folder, settings.tags), registered_ops())
    lowered = {}
    with suppress(DataLoss):  # the server says so
        lowered = read_manifest(folder)
    raced = {
        name: _race_signature(model, index, name, entry, each, lowered.get(name)) for name, each in requests.items()
    }
    entry.write((verdicts or {}) | raced)


def _race_signature(
    model: LoadedModel, index: GraphIndex, name: str, entry: Entry, real: Sequence[Tensors], lowered: LoweredCore | None
) -> Verdict:
    plan, verdict = model.plan(name, model.signatures[name].inputs), Verdict()
    answered = one_turn_of(_answered(plan, real))
    verdict.on_requests, timed = bool(answered), max(1, len(answered))
    answered += _answered(plan, samples_for(model, name))
    if not answered:
        note = "the model refused every made-up input, so its race waits for real requests"
        return Verdict(note=note, lowered_note=note)
    samples, runs = [inputs for inputs, _ in answered[:timed]], Runs()
    if engine := challenger(model.settings.engine):
        try:
            accelerator, taken = _qualify(
                engine, model, FlatGraph(index, plan.signature), plan, answered, entry.file(name), verdict
            )
        except Ineligible as error:
            verdict.layout, verdict.note = None, str(error)
        except (SalverError, RuntimeError, ImportError) as error:
            reason = one_line(error)
            verdict.layout, verdict.note = None, f"{engine.title} cannot run it: {reason}"
        else:
            samples = samples if verdict.on_requests else taken[:1]
            if len({*map(shapes_in, samples)}) == 1:
                accelerator.compile_for(plan, samples[0])
            plan.choice.accelerator = accelerator
            runs = {(engine.name, each): partial(plan.run, crowded=crowd) for crowd, each in _SETTINGS.items()}
    settings = list(Threads) if plan.traits.bounded else [Threads.POOL]  # only the pool can stop a loop
    reference: Runs = {(TENSORFLOW, threads): partial(plan.run_reference, threads=threads) for threads in settings}
    lowered_runs = _lowered_runs(model, plan, lowered, samples, verdict) if engine and lowered else {}
    timings, busy = time_runs(reference | runs | lowered_runs, samples)
    verdict.timings, verdict.lowered = timings[: len(reference | runs)], timings[len(reference | runs) :]
    verdict.shapes, verdict.busy = sorted({*map(shapes_in, samples)}), busy or model.settings.threads == 1
    plan.choice.accelerator = None  # so that the next signature has its memory
    return verdict


def _lowered_runs(
    model: LoadedModel, plan: Plan, lowered: LoweredCore, samples: Sequence[Tensors], verdict: Verdict
) -> Runs:
    """Only its speed is in question, so it is given any sample, though that lie outside its calibration."""
    assert model.session is not None
    around = Threads.ONE if plan.traits.bounded else Threads.POOL

    def run(inputs: Tensors, threads: Threads) -> None:
        given = split.before(inputs, around)
        if (results := core.run(split.core_inputs(given), threads)) is not None:
            split.after(given, results, around)

    try:
        core = load_lowered(model.session, model.folder, lowered, model.settings.threads)
        split = SplitRun(model.session, lowered.layout, plan)
        if len({*map(shapes_in, samples)}) == 1:
            core = core.static(split.core_inputs(split.before(samples[0], around))) or core
        for inputs, threads in product(samples, _SETTINGS.values()):
            run(inputs, threads)
    except (SalverError, RuntimeError) as error:
        verdict.lowered_note = one_line(error)
        return {}
    return {(lowered.precision, threads): partial(run, threads=threads) for threads in _SETTINGS.values()}


def _answered(plan: Plan, samples: Sequence[Tensors]) -> Iterator[tuple[Tensors, dict[str, Array]]]:
    for inputs in samples:
        with suppress(SalverError):
            yield inputs, plan.run_reference(inputs, Threads.POOL, _SAMPLE_SECONDS)


def _qualify(
    engine: Engine, model: LoadedModel, graph: FlatGraph, plan: Plan, answered: Answered, stem: Path, verdict: Verdict
) -> tuple[AcceleratedSignature, list[Tensors]]:
    """Convert the core, and compare it. Gives the samples that the engine takes, too."""
    session, cpus = model.session, model.settings.threads
    assert session is not None
    verdict.layout = layout = convert_signature(engine, session, graph, plan, answered[0][0], stem)
    accelerator = AcceleratedSignature(
        engine.name, session, engine.load(stem.with_name(layout.core), cpus), verdict, _SETTINGS
    )
    try:
        taken = [found for pair in answered if (found := accelerator.examine(plan, *pair))]
    except Mismatch:
        raise Ineligible(f"{engine.title}'s answers differ from TensorFlow's") from None
    if not taken:
        raise Ineligible("on every sample, its values were empty, not finite or very large; give it a warm-up file")
    if not any(each.faithful for each in taken):  # a near-tie can fall otherwise on one, even on TensorFlow
        raise Ineligible("its graph gives other answers once its functions are inlined")
    answers = [[each.reference[tensor] for each in taken] for tensor in layout.core_outputs]
    if plan.row_shapes is not None:  # each row is an answer of its own
        answers += [[row for array in arrays if array.ndim for row in array[:4]] for arrays in answers]
    if not any(map(vary, answers)):
        raise Ineligible("its outputs hardly vary with its input, so a comparison would prove nothing")
    return accelerator, [each.inputs for each in taken]


if __name__ == "__main__":
    race(*take_job())
    os._exit(0)  # the engines' own teardown takes seconds
