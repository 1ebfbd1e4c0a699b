"""Acting on a verdict: moving a signature of a loaded model to the engine that won."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

from salver.autotune.accelerated.comparison import Mismatch
from salver.autotune.accelerated.demotions import Demotion
from salver.autotune.accelerated.signature import AcceleratedSignature
from salver.autotune.candidates import samples_for
from salver.autotune.store import Entry
from salver.autotune.verdict import Layout, Verdict
from salver.engines.backend import Threads
from salver.engines.engine import TENSORFLOW, CompiledCore, Engine
from salver.engines.plan import Tensors
from salver.errors import Aborted, SalverError, clip, one_line
from salver.formats.loaded import LoadedModel
from salver.log import log
from salver.wire.proto.messages import GraphDef

_cores: WeakValueDictionary[tuple[str, str, int], CompiledCore] = WeakValueDictionary()  # equal ones are shared


def where(model: LoadedModel, name: str) -> str:
    return f"Signature {clip(name)} of {clip(str(model.folder), 300)}"


class Switcher:
    def __init__(self, engine: Engine, model: LoadedModel) -> None:
        self._engine, self._model, self._insisted = engine, model, model.settings.engine == engine.name
        self._copied: set[str] = set()  # the signatures whose flat copies are in the session

    def apply(self, name: str, verdict: Verdict, entry: Entry, key: str, requests: Sequence[Tensors]) -> bool:
        """False if it must be tried again, with real requests."""
        engine, model, choice = self._engine, self._model, self._model.choices[name]
        demotion = Demotion(choice, entry, key, name, where(model, name), engine.title)
        if model.traits[name].bounded and (alone := verdict.best(TENSORFLOW, crowded=False)) is not None:
            choice.alone = alone.threads
        choice.speedup = max(verdict.speedup(False), verdict.speedup(True))
        if choice.demoted:
            return True
        if not (settings := self._settings(verdict)) or verdict.layout is None:
            choice.accelerator, choice.note = None, verdict.note or f"{engine.title} was not clearly faster"
            level = logging.WARNING if self._insisted else logging.INFO
            log.log(level, "%s stays on TensorFlow: %s.", where(model, name), choice.note)
            return True
        if (accelerator := self._accelerator(name, verdict, entry, settings, requests)) is None:
            choice.note = f"it moves to {engine.title} once it has been called"
            return False
        callers = "" if len(settings) == 2 else " when it is busy" if True in settings else " when it has one caller"
        accelerator.on_mismatch, choice.accelerator = demotion.announce, accelerator
        if model.closed or choice.demoted:  # meanwhile
            choice.accelerator = None
            return True
        choice.note = callers and f"{engine.title} answers only{callers}"
        log.info(
            "%s now runs on %s, at %.1f times TensorFlow's speed on %s.",
            *(where(model, name), engine.title + callers, choice.speedup, clip(verdict.timed_on, 500)),
        )
        return True

    def _settings(self, verdict: Verdict) -> dict[bool, Threads]:
        """For a lone caller (False) and for a crowd (True), where the engine wins."""
        name, one_core = self._engine.name, self._model.settings.threads == 1
        best = {
            crowd: verdict.best(name, crowd) if self._insisted else verdict.winner(crowd) for crowd in (False, True)
        }
        won = {crowd: timing.threads for crowd, timing in best.items() if timing and timing.engine == name}
        return dict.fromkeys(won, Threads.ONE) if one_core else won

    def _key(self, layout: Layout) -> tuple[str, str, int]:
        return self._engine.name, layout.core, self._model.settings.threads

    def _accelerator(
        self, name: str, verdict: Verdict, entry: Entry, settings: dict[bool, Threads], requests: Sequence[Tensors]
    ) -> AcceleratedSignature | None:
        """None if only real requests could confirm it, and there are none yet."""
        engine, session, layout = self._engine, self._model.session, verdict.layout
        assert session is not None and layout is not None
        if isinstance(present := self._model.choices[name].accelerator, AcceleratedSignature):
            present.settings = settings  # it keeps what it knows of each shape
            return present
        try:
            if name not in self._copied:
                session.extend(GraphDef.FromString(entry.file(name, ".pb").read_bytes()), layout.prefix, layout.links)
                self._copied.add(name)
            core = _cores.get(self._key(layout)) or engine.load(
                entry.folder / layout.core, self._model.settings.threads
            )
            accelerator = AcceleratedSignature(engine.name, session, core, verdict, settings)
            confirmed = self._agrees_with_loaded(name, accelerator, requests)
        except (RuntimeError, ImportError) as error:
            raise Aborted(f"{engine.title} cannot load it: {one_line(error)}") from None
        if confirmed:
            _cores[self._key(layout)] = core
            return accelerator
        if verdict.on_requests and not requests:
            return None
        raise Aborted("the files that were raced are not those that were loaded")

    def _agrees_with_loaded(self, name: str, accelerator: AcceleratedSignature, requests: Sequence[Tensors]) -> bool:
        """Compare with the model in memory, whose files may since have changed. This warms both engines, too."""
        plan = self._model.plan(name, self._model.signatures[name].inputs)
        with suppress(Mismatch):
            for inputs in *requests, *samples_for(self._model, name):
                with suppress(SalverError):
                    found = accelerator.examine(plan, inputs, plan.run_reference(inputs, plan.choice.crowded, 30))
                    if found and found.faithful:
                        return True
        return False
