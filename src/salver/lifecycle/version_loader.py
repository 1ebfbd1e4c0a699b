"""One version: loaded as soon as its files allow, served until it is dismissed, then freed."""

import asyncio
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from salver.errors import Code, Internal, SalverError, clip
from salver.formats.format import Incomplete
from salver.lifecycle.gate import Candidate, Gate
from salver.lifecycle.loading import ServableFactory
from salver.lifecycle.settings import ServingSettings
from salver.lifecycle.sources.interface import Stamps, VersionFiles
from salver.log import log
from salver.savedmodel.reader import unreadable
from salver.servables.catalog import Catalog, HeldBack, State, Status
from salver.servables.servable import Observer, Servable
from salver.system.background import on_own_thread, wait_for_event
from salver.telemetry.metrics import Metrics

_WATCH_EVERY = 0.5  # seconds between looks at the files of a version that has retries left
_TRANSIENT = (Code.UNAVAILABLE, Code.RESOURCE_EXHAUSTED, Code.ABORTED, Code.DEADLINE_EXCEEDED)


@dataclass(slots=True)
class LoadContext:
    """What every model's versions share."""

    settings: ServingSettings
    catalog: Catalog
    metrics: Metrics
    factory: ServableFactory
    observers_for: Callable[[str], list[Observer]]
    gate: Gate | None = None


class VersionLoader:
    def __init__(
        self, name: str, version: int, address: str, files: VersionFiles, context: LoadContext,
        on_change: Callable[[], None],
    ) -> None:  # fmt: skip
        self.name, self.version, self.address = name, version, address
        self.status, self.dismissed = Status(State.START), False
        self.failed = False  # to load, or to pass the gate, and it has not served since
        self.was_gone = False  # a scan has missed its folder, so other files may come back under its number
        self._files, self._context, self._on_change = files, context, on_change
        self._id = f"{{name: {clip(name)} version: {version}}}"
        self._wake = asyncio.Event()
        self._stamps: Stamps | None = None  # of the files as the last attempt found them
        self._reported: set[str] = set()
        context.catalog.set_status(name, version, self.status)
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(lambda _: on_change())

    @property
    def serving(self) -> bool:
        return self.status.state is State.AVAILABLE

    def look_again(self) -> None:
        """Have a version that failed, or was gone, see whether its files have changed."""
        self._wake.set()

    def try_again(self) -> None:
        """Have files that failed load again, though they are the same."""
        if self.failed or self.was_gone:
            self._stamps = None
            self._wake.set()

    def dismiss(self) -> None:
        """No request gets it after this returns. A load in progress is dropped when it ends."""
        if self.serving:
            log.info("Quiescing servable version %s", self._id)
            self._context.catalog.unpublish(self.name, self.version)
            self.status = Status(State.UNLOADING)
        self.dismissed = True
        self._wake.set()

    async def _run(self) -> None:
        log.info("Loading servable version %s", self._id)
        self._set(State.LOADING)
        if servable := await self._load():
            if not self.dismissed:
                servable = await self._serve(servable)
            log.info("Unloading servable version %s", self._id)
            await self._context.factory.free(servable)
            log.info("Done unloading servable version %s", self._id)
        await on_own_thread(self._files.discard)
        self._context.metrics.warmup_time.forget(model_path=self.address)
        self._set(State.END, None if servable else self.status.error)

    async def _serve(self, servable: Servable) -> Servable:
        """Until it is dismissed. Files that come back changed take its place, so it gives the last that served."""
        self._publish(servable)
        loaded = self._stamps
        while not self.dismissed:
            await wait_for_event(self._wake, None)
            if self.dismissed or not self.was_gone or not (stamps := await self._stamps_now()):
                continue
            if stamps == loaded:
                self.was_gone = False
            elif stamps != self._stamps:
                outcome = await self._attempt()
                if isinstance(outcome, SalverError):
                    self._report(logging.WARNING, f"Servable version {self._id} keeps its old files: {outcome}")
                else:
                    old, servable, loaded = servable, outcome, self._stamps
                    if not self.dismissed:
                        self._publish(servable)
                    await self._context.factory.free(old)
        return servable

    def _publish(self, servable: Servable) -> None:
        gate, self.failed = self._context.gate, False
        servable.observers = observers = self._context.observers_for(self.name)
        if gate is not None and gate.observe not in observers:
            observers.append(gate.observe)
        self._context.catalog.publish(servable)
        log.info("Successfully loaded servable version %s", self._id)
        self._set(State.AVAILABLE)

    async def _load(self) -> Servable | None:
        """Try after each pause while retries last, and at each change to the files for ever. None once dismissed."""
        settings, failures = self._context.settings, 0
        while not self.dismissed:
            outcome = await self._attempt()
            if isinstance(outcome, Servable):
                return outcome
            failures, self.failed = failures + 1, True
            retry = failures <= settings.load_retries and not isinstance(outcome, HeldBack)
            transient = retry and (isinstance(outcome, Incomplete) or outcome.code in _TRANSIENT)
            changed = await self._take_failure(outcome, transient)
            if changed or await self._files_change(settings.load_retry_seconds if retry else None):
                failures = 0
                self._set(State.LOADING, outcome)
        return None

    async def _attempt(self) -> Servable | SalverError:
        folder = Path(self.address)
        supersedes = self.version >= max(self._context.catalog.ready(self.name), default=math.inf)
        try:
            self._stamps = stamps = await on_own_thread(self._files.stamps)
            folder = await on_own_thread(self._files.fetch, stamps)
            candidate = Candidate(self.name, self.version, self.address, folder, stamps, supersedes)
            return await self._load_from(candidate)
        except Exception as failure:
            error = as_load_error(failure)
            return type(error)(" ".join(str(error).replace(str(folder), self.address).splitlines()))

    async def _load_from(self, candidate: Candidate) -> Servable:
        gate = self._context.gate
        fingerprint = "" if gate is None else await gate.recall(candidate)
        servable = await self._context.factory.load(self.name, self.version, candidate.folder, self.address)
        try:
            if await self._files_differ():  # nothing else shows that an asset was only half written
                raise Incomplete(f"The files of {self.address} changed while they were being loaded.")
            if gate is not None and not self.dismissed:
                await gate.judge(candidate, fingerprint, servable)
        except Exception:
            await self._context.factory.free(servable)
            raise
        return servable

    async def _take_failure(self, error: SalverError, transient: bool) -> bool:
        """Set the status and log it. True if the files are still changing, so that no verdict is due."""
        if self.status.state is not State.END:
            self._set(State.LOADING, error)
        changing = not transient and await self._files_change(_WATCH_EVERY)
        if transient or changing:
            self._report(logging.WARNING, f"Waiting to load servable version {self._id}: {error}")
        elif not self.dismissed:
            self._report(logging.ERROR, f"Loading servable: {self._id} failed: {error}")
            self._set(State.END, error)
        return changing

    async def _files_change(self, within: float | None) -> bool:
        """With no time limit, the files are looked at only when the base path is scanned."""
        end = None if within is None else monotonic() + within
        while not self.dismissed and (end is None or monotonic() < end):
            self._wake.clear()
            await wait_for_event(self._wake, None if end is None else min(_WATCH_EVERY, end - monotonic()))
            if not self.dismissed and await self._files_differ():
                return True
        return False

    async def _files_differ(self) -> bool:
        return await self._stamps_now() not in (None, self._stamps)

    async def _stamps_now(self) -> Stamps | None:
        try:
            return await on_own_thread(self._files.stamps)
        except Exception:  # the scan reports a store that cannot be reached
            return None

    def _set(self, state: State, error: SalverError | None = None) -> None:
        self.status = Status(state, error)
        self._context.catalog.set_status(self.name, self.version, self.status)
        self._on_change()

    def _report(self, level: int, problem: str) -> None:
        if problem not in self._reported:
            self._reported.add(problem)
            log.log(level, "%s", clip(problem, 2000))


def as_load_error(failure: Exception) -> SalverError:
    """Whatever goes wrong with one model's files must end as its status, and not as the end of a task."""
    if isinstance(failure, SalverError):
        return failure
    if isinstance(failure, OSError) and failure.filename:
        return unreadable(failure)
    log.debug("Unexpected failure while reading a model", exc_info=failure)
    return Internal(f"{type(failure).__name__}: {failure}")
