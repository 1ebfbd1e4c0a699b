"""Whether a server should be sent traffic, and what it lacks. Each worker answers for itself, without waiting."""

import asyncio
from collections.abc import Iterator
from itertools import chain, islice

from salver.errors import clip
from salver.lifecycle.manager import Manager
from salver.servables.catalog import Catalog

_MAX_LISTED, _MAX_CHARACTERS = 50, 1000


class Readiness:
    def __init__(self, catalog: Catalog, manager: Manager, stopping: asyncio.Event) -> None:
        self._catalog, self._manager, self._stopping = catalog, manager, stopping
        self.absences: dict[int, str] = {}  # why each worker is not serving; empty once it is

    def objection(self, *, every_model: bool = False) -> str:
        """Empty if it is ready. By default one model will do: a bad model would take every replica out at once."""
        catalog = self._catalog
        if self._stopping.is_set():
            return "The server is shutting down."
        lacking = sum(map(self._is_lacking, catalog.labels.keys() - catalog.unloaded))
        if lacking and (
            every_model or lacking == len(catalog.labels) - (0 if catalog.demand else len(catalog.unloaded))
        ):
            return f"Models with no version serving: {lacking} of {len(catalog.labels)}."
        return ""

    def _is_lacking(self, name: str) -> bool:
        """One that a request is loading on demand is not."""
        catalog = self._catalog
        return not catalog.ready(name) and not (catalog.demand and not any(self.missing_of(name)))

    def missing(self) -> list[str]:
        """A line for each thing that should be serving and is not. They name models and paths."""
        workers = (f"Worker {number}: {reason}" for number, reason in sorted(self.absences.items()) if reason)
        lines = chain(workers, *map(self.missing_of, self._catalog.labels))
        return [clip(line, _MAX_CHARACTERS) for line in islice(lines, _MAX_LISTED)]

    def missing_of(self, name: str) -> Iterator[str]:
        if name in self._catalog.unloaded:
            return
        title, ready, statuses = f"Model {clip(name)}", self._catalog.ready(name), self._manager.statuses(name)
        problem = self._catalog.problems.get(name)
        failed = {version: status.error for version, status in statuses.items() if status.error}
        if problem or not (ready or failed or self._catalog.demand):
            yield f"{title}: {problem or 'It is still loading.'}"
        for version, error in failed.items():
            yield f"{title}, version {version}: {error}"
        for label, version in self._catalog.labels[name].items():
            if ready and version not in ready:
                yield f"{title}, label {clip(label)}: It names version {version}, which is not serving."
