"""The service without its protocols, in the test's own process."""

import asyncio
import functools
import json
import time
from contextlib import asynccontextmanager

import numpy as np
from google.protobuf import text_format

from salver.engines.settings import EngineSettings
from salver.lifecycle.manager import Manager
from salver.lifecycle.settings import ServingSettings
from salver.servables.catalog import Catalog, Selector
from salver.telemetry.metrics import Metrics
from salver.wire.proto.messages import BatchingParameters, ModelServerConfig
from tests.support.server import PATIENCE


def asynchronous(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), PATIENCE))

    return run


async def soon(check):
    """The first true result of `check`."""
    give_up = time.monotonic() + PATIENCE / 2
    while not (result := check()):
        assert time.monotonic() < give_up, f"{check} never held"
        await asyncio.sleep(0.01)
    return result


def quoted(text):
    return json.dumps(str(text), ensure_ascii=False)


def entry(name, base_path, more=""):
    return f"config {{ name: {quoted(name)} base_path: {quoted(base_path)} {more} }}"


def config_text(*entries):
    return f"model_config_list {{ {' '.join(entries)} }}"


def config(*entries):
    return text_format.Parse(config_text(*entries), ModelServerConfig())


class InProcess:
    def __init__(self, batching=None, **settings):
        parameters = None if batching is None else text_format.Parse(batching, BatchingParameters()).SerializeToString()
        defaults = {"poll_seconds": 0.02, "engines": EngineSettings(engine="tensorflow"), "batching": parameters}
        self.catalog, self.metrics = Catalog(), Metrics()
        self.manager = Manager(ServingSettings(**defaults | settings), self.catalog, self.metrics)

    async def read_file(self, *entries):
        await self.manager.apply(config(*entries), from_file=True)

    async def reload(self, *entries):
        await self.manager.apply(config(*entries), from_file=False)

    def versions(self, name="m"):
        return sorted(self.catalog.ready(name))

    def status(self, version, name="m"):
        """The state's name and the error's text; two empty strings for a version not yet seen."""
        statuses = self.catalog.statuses(Selector(name)) if self.catalog.knows(name) else {}
        state, error = statuses.get(version, (None, None))
        return state.name if state else "", str(error or "")

    async def predict(self, inputs, signature="serving_default", name="m", deadline=None, **selector):
        with self.catalog.find(Selector(name, **selector)) as servable:
            return await servable.predict(signature, inputs, (), deadline)

    async def y(self, x=1.0, **options):
        return (await self.predict({"x": np.float32([x])}, **options))["y"].item()


@asynccontextmanager
async def serving(*entries, **settings):
    """With entries, it has applied them as its first config."""
    service = InProcess(**settings)
    try:
        if entries:
            await service.read_file(*entries)
        yield service
    finally:
        await service.manager.close()
