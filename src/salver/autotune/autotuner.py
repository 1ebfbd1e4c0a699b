"""Getting a loaded model its verdicts: at once on made-up input, and again if its real requests are unlike that."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

from salver.autotune.candidates import TOO_QUICK, candidates, is_too_quick, reason_not_to_race, shapes_in
from salver.autotune.race import run_race
from salver.autotune.store import Entry, claimed, entry_for
from salver.autotune.switching import Switcher
from salver.autotune.traffic import sample_traffic
from salver.autotune.verdict import Verdict
from salver.engines.backend import Threads
from salver.engines.engine import Engine
from salver.engines.plan import Tensors
from salver.engines.table import challenger
from salver.engines.tensorflow.onednn import decide_onednn
from salver.errors import Aborted, Cancelled, SalverError, clip
from salver.formats.loaded import LoadedModel
from salver.log import log
from salver.system.memory import give_memory_back

_one_race_at_a_time = threading.Lock()


def start_race(model: LoadedModel) -> None:
    """Returns at once, and TensorFlow serves meanwhile. If the settings insist on an engine, it waits for that."""
    engine = challenger(model.settings.engine)
    for name, choice in model.choices.items():
        choice.note = reason_not_to_race(model, name) or ("too many signatures" if engine else "as the settings ask")
    if engine and (names := candidates(model)):
        _Autotuner(engine, model).start(dict.fromkeys(names, ()))


class _Autotuner:
    def __init__(self, engine: Engine, model: LoadedModel) -> None:
        self._model, self._switcher = model, Switcher(engine, model)
        self._insisted, self._onednn = model.settings.engine == engine.name, decide_onednn()
        self._verdicts: dict[str, Verdict] = {}

    def start(self, requests: Mapping[str, Sequence[Tensors]]) -> None:
        """For these signatures, each with a sample of its real requests, or with none yet."""
        for name in requests:
            choice = self._model.choices[name]
            choice.racing, choice.note = True, choice.note if requests[name] else ""
        if self._insisted:
            return self._tune(requests)
        # Not a daemon: one that is stopped at exit, inside an engine's code, aborts the process.
        return threading.Thread(target=self._tune, args=[requests], name="salver-race", daemon=False).start()

    def _abandoned(self) -> bool:
        return self._model.closed or not threading.main_thread().is_alive()

    def _tune(self, requests: Mapping[str, Sequence[Tensors]]) -> None:
        model = self._model
        try:
            self._decide(requests)
        except (SalverError, OSError) as error:
            self._give_up(requests, error)
        else:
            for name, sample in requests.items():
                if not (sample or self._insisted or self._abandoned()):
                    sample_traffic(model.choices[name], partial(self._on_traffic, name))
        finally:
            for name in requests:
                model.choices[name].racing = False

    def _on_traffic(self, name: str, sample: list[Tensors]) -> None:
        if sample and (self._switcher.awaits_a_call(name) or not self._stands(self._verdicts.get(name), sample)):
            with suppress(RuntimeError):  # no thread can be had, which must not fail the request
                return self.start({name: sample})
            self._model.choices[name].racing = False
        return None

    @staticmethod
    def _stands(verdict: Verdict | None, sample: Sequence[Tensors]) -> bool:
        if verdict is None or not sample:
            return verdict is not None
        return verdict.on_requests or (verdict.layout is not None and set(verdict.shapes) >= {*map(shapes_in, sample)})

    def _decide(self, requests: Mapping[str, Sequence[Tensors]]) -> None:
        model, wanted = self._model, entry_for(self._model.folder, self._model.settings, self._onednn)
        worthy = {
            name: each for name, each in requests.items() if self._insisted or not is_too_quick(model, name, each)
        }
        for name in requests.keys() - worthy.keys() - self._verdicts.keys():
            model.choices[name].note, model.choices[name].alone = TOO_QUICK, Threads.ONE
        if not worthy and not wanted.folder.exists():
            return
        with claimed(wanted, self._abandoned) as entry:
            verdicts = entry.read() or {}
            unraced = {name: sample for name, sample in worthy.items() if not self._stands(verdicts.get(name), sample)}
            if unraced and entry.is_writable:
                verdicts = self._race(entry, wanted, unraced)
            for name in requests:
                if name in verdicts and not self._abandoned():
                    self._verdicts[name] = verdicts[name]
                    try:
                        self._switcher.apply(name, verdicts[name], entry, wanted.model_key, requests[name])
                    except (SalverError, OSError) as error:
                        self._give_up([name], error)
                elif name in worthy:
                    model.choices[name].note = "the cache has no verdict for it, and cannot be written"
        give_memory_back()

    def _race(self, entry: Entry, wanted: Entry, requests: Mapping[str, Sequence[Tensors]]) -> dict[str, Verdict]:
        folder, settings, background = self._model.folder, self._model.settings, not self._insisted
        inputs = "its real requests" if any(requests.values()) else "sample inputs"
        log.info("The race for %s is pending, on %s. It serves meanwhile.", clip(str(folder), 300), inputs)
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
                    log.warning("%s stays on TensorFlow: %s", self._switcher.where(name), error)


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
