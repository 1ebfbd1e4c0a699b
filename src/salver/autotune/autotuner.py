"""Getting a loaded model its verdicts, and acting on them."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress

from salver.autotune.accelerated.comparison import Mismatch
from salver.autotune.accelerated.demotions import Demotion
from salver.autotune.accelerated.signature import AcceleratedSignature
from salver.autotune.candidates import candidates, reason_not_to_race, samples_for
from salver.autotune.race import run_race
from salver.autotune.store import Entry, claimed, entry_for
from salver.autotune.verdict import Verdict
from salver.engines.engine import TENSORFLOW, Engine
from salver.engines.table import challenger
from salver.engines.tensorflow.onednn import decide_onednn
from salver.errors import Aborted, Cancelled, SalverError, clip
from salver.formats.loaded import LoadedModel
from salver.log import log
from salver.wire.proto.messages import GraphDef

_one_race_at_a_time = threading.Lock()


def start_race(model: LoadedModel) -> None:
    """Returns at once, and TensorFlow serves meanwhile. If the settings insist on an engine, it waits for that."""
    engine = challenger(model.settings.engine)
    waiting = "it has not been raced yet" if engine else "as the settings ask"
    for name, choice in model.choices.items():
        choice.note = reason_not_to_race(model, name) or waiting
    if not (engine and candidates(model)):
        return
    if model.settings.engine == engine.name:
        _tune(engine, model, background=False)
    else:
        # Not a daemon: one that is stopped at exit, inside an engine's code, aborts the process.
        threading.Thread(target=_tune, args=(engine, model, True), name="salver-race", daemon=False).start()


def _tune(engine: Engine, model: LoadedModel, background: bool) -> None:
    def abandoned() -> bool:
        return model.closed or not threading.main_thread().is_alive()

    def give_up(names: list[str], subject: str, error: Exception) -> None:
        for name in names:
            model.choices[name].note = f"it could not be raced: {error}"
        if not abandoned():
            log.warning("%s stays on TensorFlow: %s", subject, error)

    onednn = decide_onednn()
    try:
        wanted = entry_for(model.folder, model.settings, onednn)
        with claimed(wanted, abandoned) as entry:
            verdicts = entry.read()
            if verdicts is None:
                with _turn_to_race(abandoned) if background else nullcontext():
                    verdicts = run_race(model.folder, model.settings, entry, onednn, background, abandoned)
                if entry_for(model.folder, model.settings, onednn).folder != wanted.folder:
                    entry.clear()  # or these verdicts would stand for the earlier files
                    raise Aborted("its files changed during the race")
            for name in candidates(model):  # a cached verdict can be of a signature that may no longer race
                if name in verdicts and not abandoned():
                    try:
                        _apply(engine, model, name, verdicts[name], entry, wanted.model_key)
                    except (SalverError, OSError) as error:
                        give_up([name], _where(model, name), error)
    except (SalverError, OSError) as error:
        give_up(candidates(model), clip(str(model.folder), 300), error)


@contextmanager
def _turn_to_race(abandoned: Callable[[], bool]) -> Iterator[None]:
    """Another model's race can take an hour, and versions that are unloaded meanwhile must not pile up behind it."""
    while not _one_race_at_a_time.acquire(timeout=0.1):
        if abandoned():
            raise Cancelled("The model was unloaded.")
    try:
        yield
    finally:
        _one_race_at_a_time.release()


def _apply(engine: Engine, model: LoadedModel, name: str, verdict: Verdict, entry: Entry, key: str) -> None:
    choice, where = model.choices[name], _where(model, name)
    if model.traits[name].bounded and (alone := verdict.best(TENSORFLOW, crowded=False)) is not None:
        choice.alone = alone.threads
    choice.speedup, choice.note = max(verdict.speedup(False), verdict.speedup(True)), verdict.note
    insisted = model.settings.engine == engine.name
    best = {crowd: verdict.best(engine.name, crowd) if insisted else verdict.winner(crowd) for crowd in (False, True)}
    settings = {crowd: timing.threads for crowd, timing in best.items() if timing and timing.engine == engine.name}
    if not settings:
        choice.note = verdict.note or f"{engine.title} was not clearly faster"
        log.log(logging.WARNING if insisted else logging.INFO, "%s stays on TensorFlow: %s.", where, choice.note)
        return
    demotion = Demotion(choice, entry, key, name, where, engine.title)
    if choice.demoted:
        return
    session, layout = model.session, verdict.layout
    assert session is not None and layout is not None
    try:
        session.extend(GraphDef.FromString(entry.file(name, ".pb").read_bytes()), layout.prefix, layout.links)
        core = engine.load(entry.file(name), set(settings.values()), model.settings.threads)
        accelerator = AcceleratedSignature(engine.name, session, core, verdict, settings)
        _compare_with_loaded(model, name, accelerator)
    except (RuntimeError, ImportError) as error:
        raise Aborted(f"{engine.title} cannot load it: {clip(' '.join(str(error).split()), 300)}") from None
    callers = "" if len(settings) == 2 else " when it is busy" if True in settings else " when it has one caller"
    accelerator.on_mismatch, choice.accelerator = demotion.announce, accelerator
    if model.closed or choice.demoted:  # meanwhile
        choice.accelerator = None
        return
    choice.note = callers and f"{engine.title} answers only{callers}"
    log.info("%s now runs on %s, at %.1f times TensorFlow's speed.", where, engine.title + callers, choice.speedup)


def _where(model: LoadedModel, name: str) -> str:
    return f"Signature {clip(name)} of {clip(str(model.folder), 300)}"


def _compare_with_loaded(model: LoadedModel, name: str, accelerator: AcceleratedSignature) -> None:
    """Compare with the model in memory, whose files may since have changed. This warms both engines, too."""
    plan = model.plan(name, model.signatures[name].inputs)
    with suppress(Mismatch):
        for inputs in samples_for(model, name):
            with suppress(SalverError):
                found = accelerator.examine(plan, inputs, plan.run_reference(inputs, plan.choice.crowded, 30))
                if found and found.faithful:
                    return
    raise Aborted("the files that were raced are not those that were loaded")
