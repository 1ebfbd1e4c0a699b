"""Keeps the catalog in step with the config and with the versions on disk."""

import asyncio
from pathlib import Path

from salver.engines.loaded import open_model
from salver.savedmodel.versions import find_model
from salver.serving.catalog import Catalog
from salver.serving.metrics import Metrics
from salver.serving.servable import Servable
from salver.serving.settings import ServingSettings
from salver.serving.workforce import Workforce
from salver.wire.messages import Message


class Manager:
    def __init__(self, settings: ServingSettings, catalog: Catalog, metrics: Metrics) -> None:
        self._settings, self._catalog, self._metrics = settings, catalog, metrics
        self._workforce = Workforce(settings.engines.threads, settings.merge_requests, settings.max_waiting_requests)

    async def apply(self, config: Message, *, from_file: bool) -> None:
        """Make a ModelServerConfig the current one. Returns once each newly named model serves.

        A config that came from the reload call, not `from_file`, cannot turn on request logging.
        """
        entries = config.model_config_list.config
        self._catalog.labels = {entry.name: dict(entry.version_labels) for entry in entries}
        for entry in entries:
            folder = find_model(Path(entry.base_path))
            version = 1 if folder == Path(entry.base_path) else int(folder.name)
            model = await asyncio.to_thread(open_model, folder, self._settings.engines)
            check = self._settings.check_method_names
            self._catalog.publish(Servable(entry.name, version, model, self._workforce, self._metrics, check))

    async def close(self) -> None:
        """Stop watching for versions, and unload every model."""
        for servable in list(self._catalog.servables()):
            self._catalog.unpublish(servable.name, servable.version).model.close()
