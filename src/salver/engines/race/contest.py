"""The race itself. It runs as a child process, so that a crash or a hang in a converter costs the server nothing."""

import errno
import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from salver.engines.backend import Threads
from salver.engines.children import take_job
from salver.engines.loaded import LoadedModel, open_model
from salver.engines.plan import Plan, Tensors
from salver.engines.race.agreement import agree, magnitude, vary
from salver.engines.race.entrants import entrants, samples_for
from salver.engines.race.openvino_core import OpenVinoCore, convert
from salver.engines.race.shortcut import OpenVinoShortcut
from salver.engines.race.split_run import SplitRun, Step, are_ordinary
from salver.engines.race.store import Entry
from salver.engines.race.verdict import OPENVINO, TENSORFLOW, Layout, Timing, Verdict
from salver.engines.session import Session, registered_ops
from salver.errors import SalverError, clip
from salver.graph.dense_core import dense_core
from salver.graph.flat import FlatGraph, GraphIndex
from salver.graph.writing import FlatCopy, core_graph_def
from salver.savedmodel.reader import pick_meta_graph, read_saved_model
from salver.wire.dtypes import Array

Runs = dict[tuple[str, Threads], Callable[[], object]]
_DISAGREES = "OpenVINO's answers differ from TensorFlow's"
_SAMPLE_SECONDS = 30.0
_TIMING_SECONDS, _TURN_SECONDS = 1.0, 0.02
_RANKING_OPS = ("TopK", "NonMaxSuppression", "CombinedNonMaxSuppression")


class _Scratched(Exception):
    """OpenVINO cannot take part, for this reason."""


def race_signature(model: LoadedModel, index: GraphIndex, name: str, entry: Entry) -> Verdict:
    plan = model.plan(name, model.signatures[name].inputs)
    answered = list(_answered(plan, samples_for(model, name)))
    if not answered:
        return Verdict(note="the model refused every made-up input; give it a warm-up file")
    magnitudes = {alias: statistics.median(magnitude(out[alias]) for _, out in answered) for alias in plan.outputs}
    verdict, sample = Verdict(magnitudes=magnitudes), answered[0][0]
    settings = list(Threads) if plan.facts.bounded else [Threads.POOL]  # only the pool can stop a loop
    runs: Runs = {(TENSORFLOW, threads): partial(plan.run_reference, sample, threads) for threads in settings}
    if model.settings.engine != TENSORFLOW:
        try:
            runs |= _enter_openvino(model, FlatGraph(index, plan.signature), name, answered, entry, verdict)
        except (_Scratched, SalverError, RuntimeError, ImportError) as error:
            reason = " ".join(str(error).split())
            verdict.layout = None
            verdict.note = reason if isinstance(error, _Scratched) else f"OpenVINO cannot run it: {clip(reason, 300)}"
    verdict.timings, verdict.busy = _time(runs)
    return verdict


def _answered(plan: Plan, samples: Sequence[Tensors]) -> Iterator[tuple[Tensors, dict[str, Array]]]:
    for inputs in samples:
        with suppress(SalverError):
            yield inputs, plan.run_reference(inputs, Threads.POOL, _SAMPLE_SECONDS)


def _enter_openvino(
    model: LoadedModel, graph: FlatGraph, name: str, answered: Sequence[tuple[Tensors, Tensors]], entry: Entry,
    verdict: Verdict,
) -> Runs:  # fmt: skip
    session, plan = model.backend, model.plan(name, graph.feeds)
    assert isinstance(session, Session)
    verdict.layout = layout = _convert(session, graph, name, answered[0][0], entry)
    settings = (Threads.ONE, Threads.ALL)[: model.settings.threads]
    core = OpenVinoCore(entry.file(name, ".xml"), settings, model.settings.threads)
    _check_core(session, layout, core, plan, [inputs for inputs, _ in answered])
    runs: Runs = {}
    for threads in settings:
        shortcut = OpenVinoShortcut(session, core, verdict, {False: threads})
        runs[OPENVINO, threads] = partial(shortcut.run, plan, answered[0][0], False, None)
        pairs = answered if threads is settings[-1] else answered[:1]
        first, *others = (shortcut.reproduces(plan, *pair) for pair in pairs)
        # An input far out of a detector's range gives every box a score of 1, and rounding alone picks among them.
        # The core has agreed on every sample, so in a graph that ranks, one such sample is forgiven.
        if not first or others.count(False) > (layout.ranked and len(others) > 1):
            raise _Scratched(_DISAGREES)
    return runs


def _convert(session: Session, graph: FlatGraph, name: str, sample: Tensors, entry: Entry) -> Layout:
    core = dense_core(graph)
    if core is None:
        raise _Scratched("its matrix products are in a loop, or are not of float32")
    prefix = f"salver_{entry.file(name, '').name}"
    copy = FlatCopy(graph, prefix)
    layout = Layout(
        prefix, copy.links,
        feeds={alias: copy.tensor_name(tensor) for alias, tensor in graph.feeds.items()},
        fetches={alias: copy.tensor_name(tensor) for alias, tensor in graph.fetches.items()},
        effects=[copy.node_name(node) for node in graph.effects],
        core_inputs=[copy.tensor_name(tensor) for tensor in core.inputs],
        core_outputs=[copy.tensor_name(tensor) for tensor in core.outputs],
        ranked=any(node.op.startswith(_RANKING_OPS) for node in graph.with_nested()),
    )  # fmt: skip
    session.extend(copy.graph_def, prefix, copy.links)
    constants = session.bind([], [copy.tensor_name(tensor) for tensor in core.constants]).run([], Threads.POOL)
    _, core_inputs = SplitRun(session, layout, list(sample), []).before(sample, Threads.POOL)
    frozen = entry.file(name, ".frozen.pb")
    try:
        frozen.write_bytes(core_graph_def(core, constants, core_inputs, copy.graph_def.versions).SerializeToString())
        _require_room(frozen)
        convert(frozen, entry.file(name, ".xml"))
    finally:
        frozen.unlink(missing_ok=True)
    entry.file(name, ".pb").write_bytes(copy.graph_def.SerializeToString() if layout.is_split else b"")
    return layout


def _require_room(frozen: Path) -> None:
    """OpenVINO reports a full disk as it does a model that it cannot convert, and that verdict would be cached."""
    if shutil.disk_usage(frozen).free < 2 * frozen.stat().st_size + (1 << 20):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(frozen.parent))


def _check_core(session: Session, layout: Layout, core: OpenVinoCore, plan: Plan, samples: Sequence[Tensors]) -> None:
    """The core is compared too, since what follows it can hide a difference: noise holds no objects to detect."""
    split, reference = (
        SplitRun(session, layout, plan.inputs, []),
        Step(session, layout.core_inputs, layout.core_outputs),
    )
    answers = []
    for inputs in samples:
        known, core_inputs = split.before(inputs, Threads.POOL)
        if not are_ordinary(core_inputs):
            raise _Scratched("a sample input is empty or not finite")
        reference.complete(known, Threads.POOL)
        answers.append(([known[name] for name in layout.core_outputs], core.run(core_inputs, Threads.ONE)))
    varying = False
    for position in range(len(layout.core_outputs)):
        expected = [theirs[position] for theirs, _ in answers]
        usual = statistics.median(map(magnitude, expected))
        if not all(agree(ours[position], theirs[position], usual) for theirs, ours in answers):
            raise _Scratched(_DISAGREES)
        varying |= vary(expected)
    if not varying:
        raise _Scratched("its outputs hardly vary with its input, so a comparison would prove nothing")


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


def main() -> None:
    folder, settings, entry_folder = take_job()
    model, entry = open_model(folder, settings), Entry(entry_folder)
    index = GraphIndex(pick_meta_graph(read_saved_model(folder), settings.tags), registered_ops())
    entry.write({name: race_signature(model, index, name, entry) for name in entrants(model)})


if __name__ == "__main__":
    main()
    os._exit(0)  # the engines' own teardown takes seconds
