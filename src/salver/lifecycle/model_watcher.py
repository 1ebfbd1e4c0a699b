"""Keeps one model's versions in step with its base path. Each model has its own, so none waits for another."""

import asyncio
from collections.abc import Collection, Set
from time import monotonic

from salver.errors import SalverError, Unknown, clip, listing
from salver.lifecycle.model_config import ModelEntry, to_unload
from salver.lifecycle.sources.choice import source_for
from salver.lifecycle.sources.interface import Scan, Source
from salver.lifecycle.version_loader import LoadContext, VersionLoader, as_load_error
from salver.log import log
from salver.savedmodel.reader import VERSION_RULE
from salver.servables.catalog import HeldBack, State, Status
from salver.system.background import on_own_thread, wait_for_event

_SCAN_FOR_FIRST_EVERY = 1.0  # seconds, even with polling off
_SECOND_LOOK_AFTER, _LONGEST_REST = 0.5, 60.0  # seconds


class ModelWatcher:
    def __init__(self, entry: ModelEntry, context: LoadContext, rests: bool = False) -> None:
        """With `rests`, it scans ever less often while the model is not used."""
        self._entry, self._context, self._rests = entry, context, rests
        self._used = self._scanned_at = monotonic()
        self.removed = False  # from the config
        self._source: Source | None = None
        self._present: dict[int, str] = {}  # addresses, as of the last scan that worked
        self._scanned: ModelEntry | None = None  # the entry that the last scan was for
        self._problem_kind = ""  # with the base path; each kind is logged once
        self._loaders: dict[int, VersionLoader] = {}
        self._scan_now, self._changed = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._watch())

    def configure(self, entry: ModelEntry) -> None:
        if entry.base_path != self._entry.base_path or self.removed:
            self._source, self._present, self._scanned = None, {}, None
            self._report("", "")
        self._entry, self.removed, self._used = entry, False, monotonic()
        self._scan_now.set()

    def remove(self) -> None:
        """Unload every version. The task ends after the last, unless the model is configured again by then."""
        self.removed = True
        self._report("", "")
        self._converge()

    def note_use(self) -> None:
        self._used = now = monotonic()
        if now - self._scanned_at > self._context.settings.poll_seconds > 0:
            self._scan_now.set()

    @property
    def settled(self) -> bool:
        """Whether the base path has been scanned, and each wanted version serves or has failed."""
        looked = self._scanned is not None or bool(self._problem_kind)
        loaders = map(self.loader_of, self._wanted())
        return looked and all(loader is not None and (loader.serving or loader.failed) for loader in loaders)

    def statuses(self) -> dict[int, Status]:
        """Of the versions that serve or are wanted, highest first."""
        loaders = sorted(self._loaders.items(), reverse=True)
        return {version: loader.status for version, loader in loaders if not loader.dismissed}

    def failure(self) -> SalverError | None:
        """Why the model cannot serve, if it has versions and every one has failed for good."""
        statuses = list(self.statuses().values())
        if not statuses or any(status.state is not State.END for status in statuses):
            return None
        way_out = " Or start without --guard_rollouts." if isinstance(statuses[0].error, HeldBack) else ""
        return self._unavailable(f"{statuses[0].error}{way_out}")

    async def until_settled(self) -> None:
        while not (self.settled or self.removed):
            await wait_for_event(self._changed, _SCAN_FOR_FIRST_EVERY)

    async def until_serving(self, patience: float) -> None:
        """Until a version serves and each wanted one has been tried. `patience` limits the wait for one to appear."""
        give_up, catalog, name = monotonic() + patience, self._context.catalog, self._entry.name
        while not self.removed:
            if self.settled and catalog.ready(name):
                return
            if failure := self.failure():
                raise failure
            if monotonic() >= give_up and not self._wanted():
                raise self._unavailable(catalog.problems.get(name, f"{self._entry.base_path} does not answer."))
            await wait_for_event(self._changed, _SCAN_FOR_FIRST_EVERY)
        raise self._unavailable("it has been removed from the config.")

    def _unavailable(self, reason: str) -> SalverError:
        return Unknown(f"Model {clip(self._entry.name)} did not become available: {reason}")

    async def _watch(self) -> None:
        poll = self._context.settings.poll_seconds
        while not self.removed or self._loaders:
            if not self.removed:
                await self._scan(self._entry)
                self._converge()
            for loader in self._loaders.values():
                loader.look_again()
            idle_pause = None if self._loaders else _SCAN_FOR_FIRST_EVERY
            self._scanned_at = monotonic()
            rest = min(_LONGEST_REST, 4 * (self._scanned_at - self._used)) if self._rests else 0
            await wait_for_event(self._scan_now, max(poll, rest) if poll > 0 else idle_pause)

    async def _scan(self, entry: ModelEntry) -> None:
        """Whatever is wrong with the base path, what is loaded goes on serving."""
        try:
            source, scan = await on_own_thread(_look, self._source, entry.base_path)
            self._mark_gone(scan.versions)
            if self._present.keys() - scan.versions.keys():  # the rest may be about to go too, or these to come back
                await asyncio.sleep(_SECOND_LOOK_AFTER)
                scan = await on_own_thread(source.scan)
            instead = "" if scan.versions else await on_own_thread(source.found_instead)
        except Exception as failure:
            self._mark_gone(())
            reason = as_load_error(failure)
            kind = f"{reason.code.name} {entry.base_path}"
            problem = f"Could not find base path {entry.base_path} for servable {clip(entry.name)}: {reason}"
            return self._report(kind, problem) if self._is_current(entry) else None
        if self._is_current(entry):
            self._source, self._present, self._scanned = source, scan.versions, entry
            self._report(*_problem_with(entry, scan, instead))

    def _mark_gone(self, present: Collection[int]) -> None:
        for version, loader in self._loaders.items():
            loader.was_gone |= version not in present

    def _is_current(self, entry: ModelEntry) -> bool:
        return entry.base_path == self._entry.base_path and not self.removed

    def _report(self, kind: str, problem: str) -> None:
        catalog, name = self._context.catalog, self._entry.name
        if problem and kind != self._problem_kind:
            log.warning("%s%s", clip(problem, 2000), " What is loaded goes on serving." * bool(catalog.ready(name)))
        self._problem_kind = kind
        if problem:
            catalog.problems[name] = problem
        else:
            catalog.problems.pop(name, None)

    def loader_of(self, version: int) -> VersionLoader | None:
        loader = self._loaders.get(version)
        return None if loader is None or loader.dismissed else loader

    def _wanted(self, unproven: Set[int] = frozenset()) -> set[int]:
        """Neither a version that has failed nor an `unproven` one, which has yet to serve, takes another's place."""
        if self.removed or self._scanned is None:
            return set()
        failed = {version for version, loader in self._loaders.items() if loader.failed and not loader.dismissed}
        return self._scanned.policy.wanted(self._present, failed | unproven)

    def _converge(self) -> None:
        """Take every step that is due. Called after each scan, and each change in a version's state."""
        self._loaders = {version: loader for version, loader in self._loaders.items() if not loader.task.done()}
        self._changed.set()
        if self.removed and not self._loaders:
            self._scan_now.set()
        if self._scanned is None and not self.removed:  # nothing is known of this base path yet
            return
        wanted = self._wanted()
        for version, loader in self._loaders.items():
            if not loader.serving and (version not in wanted or loader.address != self._present[version]):
                loader.dismiss()
        serving = {version for version, loader in self._loaders.items() if loader.serving}
        fallbacks = self._wanted(unproven=wanted - serving) & serving
        for version in serving if self.removed else to_unload(wanted | fallbacks, serving):
            self._loaders[version].dismiss()
        for version in sorted(wanted - self._loaders.keys(), reverse=True):
            assert self._source is not None
            address = self._present[version]
            files = self._source.files(address)
            self._loaders[version] = VersionLoader(
                self._entry.name, version, address, files, self._context, self._converge
            )


def _look(source: Source | None, base_path: str) -> tuple[Source, Scan]:
    source = source or source_for(base_path)
    return source, source.scan()


def _problem_with(entry: ModelEntry, scan: Scan, instead: str) -> tuple[str, str]:
    """Its kind and its text, which are empty if there is none."""
    name, path = clip(entry.name), entry.base_path
    if not scan.versions:
        return f"empty {path}", f"No versions of servable {name} found under base path {path}. {instead}"
    if entry.policy.specific == frozenset():
        return "no version", f"The policy of servable {name} names no version. Add `versions: N` to it."
    if absent := ", ".join(map(str, entry.policy.absent(scan.versions))):
        return absent, f"Version {absent} of servable {name}, which its policy names, was not found in {path}."
    if misnamed := listing(scan.misnamed, limit=6):
        return f"misnamed {misnamed}", f"Ignoring {misnamed} in the base path of servable {name}. {VERSION_RULE}"
    return "", ""
