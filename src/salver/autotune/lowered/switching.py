"""Moving a signature to its lowered core, and back to float32."""

from collections.abc import Callable

from salver.autotune.lowered.manifest import LoweredCore, read_manifest
from salver.autotune.lowered.signature import LoweredSignature, load_lowered
from salver.autotune.switching import where
from salver.autotune.verdict import Verdict
from salver.errors import DataLoss, SalverError, clip, one_line
from salver.formats.loaded import LoadedModel
from salver.log import log


class LoweredSwitcher:
    def __init__(self, model: LoadedModel) -> None:
        self._model, self.cores = model, dict[str, LoweredCore]()  # by signature, until it falls back
        try:
            self.cores = {name: core for name, core in read_manifest(model.folder).items() if name in model.choices}
        except DataLoss as error:
            log.warning("%s runs in float32: %s.", clip(str(model.folder), 300), error)
            for choice in model.choices.values():
                choice.precision_note = str(error)

    def apply(self, name: str, verdict: Verdict, after_fallback: Callable[[], None]) -> bool:
        """Whether the signature now runs on a lowered core."""
        model, choice = self._model, self._model.choices[name]
        if (lowered := self.cores.get(name)) is None or model.session is None:
            return False
        if not verdict.lowered_wins:
            reason = verdict.lowered_note or f"{lowered.precision} is no faster on this CPU"
            # Without a sample that the model takes, there may yet be another race.
            (self._fall_back if verdict.timings else self.explain)(name, reason)
            return False
        timed = Verdict(verdict.lowered, verdict.busy)
        best = {crowd: timed.best(lowered.precision, crowd or model.settings.threads == 1) for crowd in (False, True)}
        settings = {crowd: timing.threads for crowd, timing in best.items() if timing}

        def on_mismatch(reason: str) -> None:
            if self._fall_back(name, reason):
                after_fallback()

        if isinstance(present := choice.accelerator, LoweredSignature):
            present.settings = settings  # from a second race, on real requests
        else:
            try:
                core = load_lowered(model.session, model.folder, lowered, model.settings.threads)
            except (SalverError, RuntimeError, OSError) as error:
                self._fall_back(name, f"its core cannot be loaded: {one_line(error)}")
                return False
            accelerator = LoweredSignature(model.session, core, lowered, verdict, settings)
            accelerator.on_mismatch, choice.accelerator = on_mismatch, None if model.closed else accelerator
        choice.speedup, choice.note, choice.precision_note = verdict.lowered_speedups()[0], "", ""
        log.info(
            "%s now runs in %s, at %.1f times TensorFlow's speed on %s.",
            *(where(model, name), lowered.precision, choice.speedup, clip(verdict.timed_on, 500)),
        )
        return True

    def explain(self, name: str, reason: str) -> None:
        """Why a signature that was lowered runs in float32."""
        choice = self._model.choices[name]
        if isinstance(choice.accelerator, LoweredSignature):
            choice.accelerator = None
        choice.precision_note = reason
        log.warning("%s runs in float32: %s.", where(self._model, name), reason)

    def _fall_back(self, name: str, reason: str) -> bool:
        """Until the version is loaded again. False if that has happened already."""
        if self.cores.pop(name, None) is None:
            return False
        self.explain(name, reason)
        return True
