"""Getting a loaded model its verdicts: at once on made-up input, and again if its real requests are unlike that."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

from salver.autotune.candidates import TOO_QUICK, candidates, is_too_quick, reason_not_to_race, shapes_in
from salver.autotune.lowered.switching import LoweredSwitcher
from salver.autotune.race import Requests, run_race
from salver.autotune.store import Entry, claimed, entry_for
from salver.autotune.switching import Switcher, where
from salver.autotune.traffic import sample_traffic, traffic_within
from salver.autotune.verdict import Verdict
from salver.engines.backend import Threads
from salver.engines.engine import Engine
from salver.engines.plan import Tensors
from salver.engines.table import challenger
from salver.engines.tensorflow.onednn import decide_onednn
from salver.errors import Aborted, Cancelled, SalverError, clip
from salver.formats.loaded import LoadedModel
from salver.log import log
from salver.savedmodel.signatures import DEFAULT_SIGNATURE
from salver.system.memory import give_memory_back

_WAIT_FOR_TRAFFIC = 1.5  # seconds
_one_race_at_a_time = threading.Lock()


def start_race(model: LoadedModel) -> None:
    """Returns at once, and TensorFlow serves meanwhile. It waits only for a lowered core, or an engine insisted on."""
    engine = challenger(model.settings.engine)
    for name, choice in model.choices.items():
        choice.note = reason_not_to_race(model, name) or ("too many signatures" if engine else "as the settings ask")
    lowered, names = LoweredSwitcher(model), candidates(model) if engine else []
    for name in lowered.cores.keys() - names:
        lowered.explain(name, model.choices[name].note)
    if engine and names:
        _Autotuner(engine, model, lowered).begin(names)


def lower_as_a_server_would(model: LoadedModel) -> None:
    """For a command that needs a version's answers, and not its speed."""
    engine, lowered = challenger(model.settings.engine), LoweredSwitcher(model)
    if engine and (names := [name for name in candidates(model) if name in lowered.cores]):
        _Autotuner(engine, model, lowered).begin(names)


class _Autotuner:
    def __init__(self, engine: Engine, model: LoadedModel, lowered: LoweredSwitcher) -> None:
        self._model, self._switcher, self._lowered = model, Switcher(engine, model), lowered
        self._insisted, self._onednn = model.settings.engine == engine.name, decide_onednn()
        self._in_force: dict[str, Verdict] = {}

    def begin(self, names: list[str]) -> None:
        """Many a model has signatures that nobody calls, so the others wait until they are."""
        # A lower precision changes answers, so the guard and the first caller must already get it.
        if awaited := [name for name in names if self._insisted or name in self._lowered.cores]:
            self._tune(dict.fromkeys(awaited, ()), background=False)
        for name in (name for name in names if name not in awaited):
            if name == DEFAULT_SIGNATURE or len(names) == 1:
                self._consider(name, ())
            else:
                self._model.choices[name].note = "it is raced once it has been called"
                self._watch(name)

    def _watch(self, name: str) -> None:
        def on_traffic(sample: list[Tensors]) -> None:
            if sample and not _stands(self._in_force.get(name), sample):
                self._on_thread(name, partial(self._consider, name, sample))

        if not (self._insisted or self._abandoned()):
            sample_traffic(self._model.choices[name], on_traffic)

    def _consider(self, name: str, sample: Sequence[Tensors]) -> None:
        """Once its sample is real, a signature that is too quick is let be. Until then, requests may prove larger."""
        choice = self._model.choices[name]
        if name in self._in_force or not is_too_quick(self._model, name, sample):
            choice.racing, choice.note = True, choice.note if name in self._in_force else ""
            return self._on_thread(name, partial(self._tune, {name: sample}))
        choice.note, choice.alone = TOO_QUICK, Threads.ONE
        return None if sample else self._watch(name)

    def _on_thread(self, name: str, work: Callable[[], None]) -> None:
        try:
            # Not a daemon: one that is stopped at exit, inside an engine's code, aborts the process.
            threading.Thread(target=work, name="salver-race", daemon=False).start()
        except RuntimeError as error:  # no thread can be had, which must fail no request
            self._model.choices[name].racing = False
            self._give_up([name], error)

    def _abandoned(self) -> bool:
        return self._model.closed or not threading.main_thread().is_alive()

    def _tune(self, requests: dict[str, Sequence[Tensors]], background: bool = True) -> None:
        """For these signatures, each with a sample of its real requests, or with none yet."""
        unsampled = []
        try:
            self._decide(requests, background)
            unsampled = [name for name, sample in requests.items() if not sample]
        except (SalverError, OSError) as error:
            self._give_up(requests, error)
        finally:
            for name in requests:
                self._model.choices[name].racing = False
        for name in unsampled:
            self._watch(name)

    def _decide(self, requests: dict[str, Sequence[Tensors]], background: bool) -> None:
        model, wanted = self._model, entry_for(self._model.folder, self._model.settings, self._onednn)
        with claimed(wanted, self._abandoned) as entry:
            verdicts = entry.read() or {}
            unraced = [name for name, sample in requests.items() if not _stands(verdicts.get(name), sample)]
            if unraced and entry.is_writable:
                for name in unraced if background else ():  # a busy server thus needs only one race
                    requests[name] = requests[name] or traffic_within(model.choices[name], _WAIT_FOR_TRAFFIC)
                verdicts = self._race(entry, wanted, {name: requests[name] for name in unraced}, background)
            for name, sample in requests.items():
                if name in verdicts and not self._abandoned():
                    try:
                        if self._apply(name, verdicts[name], entry, wanted.model_key, sample):
                            self._in_force[name] = verdicts[name]
                    except (SalverError, OSError) as error:
                        self._give_up([name], error)
                else:
                    model.choices[name].note = "the cache has no verdict for it, and cannot be written"
        give_memory_back()

    def _apply(self, name: str, verdict: Verdict, entry: Entry, key: str, sample: Sequence[Tensors]) -> bool:
        def move_to_float32() -> None:
            self._in_force.pop(name, None)
            self._on_thread(name, partial(self._tune, {name: ()}))

        return self._lowered.apply(name, verdict, move_to_float32) or self._switcher.apply(
            name, verdict, entry, key, sample
        )

    def _race(self, entry: Entry, wanted: Entry, requests: Requests, background: bool) -> dict[str, Verdict]:
        folder, settings = self._model.folder, self._model.settings
        inputs = "its real requests" if any(requests.values()) else "sample inputs"
        log.info("The race for %s is pending, on %s.", clip(str(folder), 300), inputs)
        with _turn_to_race(self._abandoned) if background else nullcontext():
            verdicts = run_race(folder, settings, entry, requests, self._onednn, background, self._abandoned)
        if entry_for(folder, settings, self._onednn).folder != wanted.folder:
            entry.clear()  # or these verdicts would stand for the earlier files
            raise Aborted("its files changed during the race")
        return verdicts

    def _give_up(self, names: Iterable[str], error: Exception) -> None:
        for name in names:
            if (choice := self._model.choices[name]).accelerator is None:
                choice.note = f"it could not be raced: {error}"
                if not self._abandoned():
                    log.warning("%s stays on TensorFlow: %s", where(self._model, name), error)
                if name in self._lowered.cores:
                    choice.precision_note = choice.note


def _stands(verdict: Verdict | None, sample: Sequence[Tensors]) -> bool:
    """Whether these requests, if there are any, call for no other race."""
    if verdict is None or not sample:
        return verdict is not None
    return verdict.on_requests or (verdict.layout is not None and set(verdict.shapes) >= {*map(shapes_in, sample)})


@contextmanager
def _turn_to_race(abandoned: Callable[[], bool]) -> Iterator[None]:
    """Another model's race can take minutes, and versions that are unloaded meanwhile must not pile up behind it."""
    while not _one_race_at_a_time.acquire(timeout=0.1):
        if abandoned():
            raise Cancelled("The model was unloaded.")
    try:
        yield
    finally:
        _one_race_at_a_time.release()
