"""Keeps one model's versions in step with its base path. Each model has its own, so none waits for another."""

import asyncio
import logging
from collections.abc import Set
from time import monotonic

from salver.errors import SalverError, Unknown, clip
from salver.serving.background import on_own_thread, wait_for_event
from salver.serving.catalog import State
from salver.serving.gate import HeldBack
from salver.serving.model_config import ModelEntry
from salver.serving.policy import to_unload
from salver.serving.sources import LocalSource, Source, is_uri
from salver.serving.tenure import Premises, Tenure, as_load_error

log = logging.getLogger("salver")
_SCAN_FOR_FIRST_EVERY = 1.0  # seconds, even with polling off


class Keeper:
    def __init__(self, entry: ModelEntry, premises: Premises) -> None:
        self._entry, self._premises = entry, premises
        self.removed = False  # from the config
        self._source: Source | None = None
        self._present: dict[int, str] = {}  # addresses, as of the last scan that worked
        self._scanned: ModelEntry | None = None  # the entry that the last scan was for
        self.problem = self._problem_kind = ""  # with the base path; each kind is logged once
        self._tenures: dict[int, Tenure] = {}
        self._scan_now, self._changed = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._keep())

    def configure(self, entry: ModelEntry) -> None:
        if entry.base_path != self._entry.base_path or self.removed:
            self._source, self._present, self._scanned = None, {}, None
        self._entry, self.removed = entry, False
        self._scan_now.set()

    def remove(self) -> None:
        """Unload every version. The task ends after the last, unless the model is configured again by then."""
        self.removed = True
        self._converge()

    async def until_serving(self, patience: float) -> None:
        """Until a version serves and each wanted one has been tried. `patience` limits the wait for one to appear."""
        give_up = monotonic() + patience
        while not self.removed:
            statuses = [tenure.status for tenure in self._tenures.values() if not tenure.dismissed]
            errors = [status.error for status in statuses if status.error is not None]
            serving = sum(status.state is State.AVAILABLE for status in statuses)
            if serving and serving + len(errors) == len(statuses):
                return
            if statuses and all(status.state is State.END for status in statuses):
                way_out = " Or start without --guard_rollouts." if isinstance(errors[0], HeldBack) else ""
                raise self._unavailable(f"{errors[0]}{way_out}")
            if monotonic() >= give_up and not self._wanted():
                raise self._unavailable(self.problem or f"{self._entry.base_path} does not answer.")
            await wait_for_event(self._changed, _SCAN_FOR_FIRST_EVERY)
        raise self._unavailable("it has been removed from the config.")

    def _unavailable(self, reason: str) -> SalverError:
        return Unknown(f"Model {clip(self._entry.name)} did not become available: {reason}")

    async def _keep(self) -> None:
        poll = self._premises.settings.poll_seconds
        while not self.removed or self._tenures:
            if not self.removed:
                await self._scan(self._entry)
                self._converge()
            for tenure in self._tenures.values():
                tenure.look_again()
            idle_pause = None if self._tenures else _SCAN_FOR_FIRST_EVERY
            await wait_for_event(self._scan_now, poll if poll > 0 else idle_pause)

    async def _scan(self, entry: ModelEntry) -> None:
        name = clip(entry.name)
        try:
            source, present, instead = await on_own_thread(_look, self._source, entry.base_path)
        except Exception as failure:
            # What is loaded goes on serving: a mount or a store that has gone usually comes back.
            reason = as_load_error(failure)
            return self._report(
                f"{reason.code.name} {entry.base_path}",
                f"Could not find base path {entry.base_path} for servable {name}: {reason}",
            )
        if entry.base_path != self._entry.base_path:
            return None
        self._source, self._present, self._scanned = source, present, entry
        if not present:
            problem = f"No versions of servable {name} found under base path {entry.base_path}. {instead}"
            return self._report(f"empty {entry.base_path}", problem)
        if entry.policy.specific == frozenset():
            return self._report(
                "no version", f"The policy of servable {name} names no version. Add `versions: N` to it."
            )
        absent = ", ".join(map(str, entry.policy.absent(present)))
        problem = f"Version {absent} of servable {name}, which its policy names, was not found in {entry.base_path}."
        return self._report(absent, problem if absent else "")

    def _report(self, kind: str, problem: str) -> None:
        if problem and kind != self._problem_kind:
            log.warning("%s", clip(problem, 2000))
        self._problem_kind, self.problem = kind, problem

    def tenure_of(self, version: int) -> Tenure | None:
        tenure = self._tenures.get(version)
        return None if tenure is None or tenure.dismissed else tenure

    def _wanted(self, on_trial: Set[int] = frozenset()) -> set[int]:
        """Neither a version that is held back nor one that is `on_trial` takes another's place."""
        if self.removed or self._scanned is None:
            return set()
        held = {version for version, tenure in self._tenures.items() if tenure.held}
        return self._scanned.policy.wanted(self._present, held | on_trial)

    def _converge(self) -> None:
        """Take every step that is due. Called after each scan, and each change in a version's state."""
        self._tenures = {version: tenure for version, tenure in self._tenures.items() if not tenure.task.done()}
        self._changed.set()
        if self.removed and not self._tenures:
            self._scan_now.set()
        if self._scanned is None and not self.removed:  # nothing is known of this base path yet
            return
        wanted = self._wanted()
        for version, tenure in self._tenures.items():
            if not tenure.serving and (version not in wanted or tenure.address != self._present[version]):
                tenure.dismiss()
        serving = {version for version, tenure in self._tenures.items() if tenure.serving}
        reprieved = self._wanted(on_trial=wanted - serving) & serving if self._premises.gate else set()
        for version in to_unload(wanted | reprieved, serving):
            self._tenures[version].dismiss()
        for version in sorted(wanted - self._tenures.keys(), reverse=True):
            assert self._source is not None
            address = self._present[version]
            files = self._source.files(address)
            self._tenures[version] = Tenure(self._entry.name, version, address, files, self._premises, self._converge)


def _look(source: Source | None, base_path: str) -> tuple[Source, dict[int, str], str]:
    source = source or _source_for(base_path)
    present = source.versions()
    return source, present, "" if present else source.found_instead()


def _source_for(base_path: str) -> Source:
    if not is_uri(base_path):
        return LocalSource(base_path)
    from salver.serving.cloud import CloudSource  # needs the cloud extra

    return CloudSource(base_path)
