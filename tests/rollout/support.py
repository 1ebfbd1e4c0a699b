"""A service with its guard and admin API, in the test's own process, where a version loads in milliseconds."""

from contextlib import asynccontextmanager

import numpy as np

from salver.engines.settings import EngineSettings
from salver.lifecycle.settings import ServingSettings
from salver.rollout.admin import Admin
from salver.rollout.rollouts import Rollouts
from salver.rollout.settings import Limits, RolloutSettings
from salver.servables.catalog import Selector, State
from salver.serving.service import Service
from salver.wire.proto.admin import request_class
from tests.rollout.models import write_version
from tests.support.service import soon


class Operator:
    """Of the model `m`, whose base path is `base`."""

    def __init__(self, service, admin, base):
        self.service, self.admin, self.base = service, admin, base

    async def call(self, method, **fields):
        return await self.admin.call(method, request_class(method)(**fields))

    async def add(self, **fields):
        await self.call("AddModel", model_name="m", base_path=str(self.base), **fields)

    def borrow(self, version=None):
        return self.service.catalog.find(Selector("m", version))

    async def y(self, *x, signature="serving_default"):
        with self.borrow() as servable:
            return (await servable.predict(signature, {"x": np.float32(x or [1])}))["y"].tolist()

    def status(self, version):
        return self.service.catalog.statuses(Selector("m")).get(version)

    async def reaches(self, version, *states):
        return await soon(lambda: (status := self.status(version)) and status.state in states and status)

    async def outcome(self, version):
        """None once it serves, or why it does not."""
        _, error = await self.reaches(version, State.AVAILABLE, State.END)
        return error and str(error)

    async def export(self, version, *args, **kwargs):
        write_version(self.base / str(version), *args, **kwargs)
        return await self.outcome(version)

    async def report(self):
        return (await self.call("ListRollouts")).rollouts[0]


@asynccontextmanager
async def operating(base, limits=Limits(), **settings):  # noqa: B008
    service = Service(ServingSettings(poll_seconds=0.02, engines=EngineSettings(engine="tensorflow"), **settings))
    try:
        yield Operator(service, Admin(service, Rollouts(service, RolloutSettings(True, limits))), base)
    finally:
        await service.manager.close()
