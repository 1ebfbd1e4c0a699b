"""A service with a thread and an event loop of its own, for a process that is someone else's.

A service belongs to one loop, and a host's may come and go: Starlette's TestClient makes one for each request. This
also keeps quick runs, which happen on the service's loop, from holding up the host's other routes.
"""

import asyncio
import atexit
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import uvloop

from salver.api.access import as_salver_error
from salver.api.rest.messages import Reply, RestRequest
from salver.api.rest.router import RestApi
from salver.errors import SalverError, Unavailable
from salver.log import log
from salver.server.config.settings import ServerSettings, with_stored_edits
from salver.server.config_polling import follow_config_file
from salver.server.instance import Instance

_EXIT_SECONDS = 5


class ServiceThread:
    """It starts to load at once. Its public methods may be called from any thread, and awaited on any loop."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings, self._loop, self._leaving = settings, uvloop.new_event_loop(), asyncio.Event()
        self._answering = asyncio.Event()  # requests no longer wait for the first models
        self._api: Future[RestApi] = _uncancellable()
        self._loaded: Future[SalverError | None] = _uncancellable()
        self._stopped: Future[None] = _uncancellable()
        # Python waits for other threads before it calls the exit handler that would end this one.
        self._thread = threading.Thread(target=self._run, name="salver-service", daemon=True)
        self._thread.start()
        atexit.register(self._stop_at_exit)

    async def api(self) -> RestApi:
        """Only its `admit` and its settings are for use outside the service's loop."""
        return self._api.result() if self._api.done() else await asyncio.wrap_future(self._api)

    async def until_loaded(self) -> None:
        if (error := await asyncio.wrap_future(self._loaded)) is not None:
            raise error

    def answer(self, request: RestRequest) -> "asyncio.Future[Reply]":
        """Cancelling the future cancels the request."""
        return self._submit(self._answer(request))

    def refuse(self, request: RestRequest, error: SalverError) -> "asyncio.Future[Reply]":
        return self._submit(self._refuse(request, error))

    async def stop(self) -> None:
        atexit.unregister(self._stop_at_exit)
        self._leave()
        await asyncio.wrap_future(self._stopped)

    def _stop_at_exit(self) -> None:
        self._leave()
        self._thread.join(_EXIT_SECONDS)

    def _leave(self) -> None:
        with suppress(RuntimeError):  # the loop has closed already
            self._loop.call_soon_threadsafe(self._leaving.set)

    def _submit(self, work: Coroutine[Any, Any, Reply]) -> "asyncio.Future[Reply]":
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    # The rest runs on the service's thread.

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._live())
        except Exception as failure:
            self._give_up(as_salver_error(failure))
        finally:
            self._give_up(Unavailable("The application was shut down before its models had loaded."))
            self._stopped.set_result(None)

    def _give_up(self, error: SalverError) -> None:
        if not self._api.done():
            self._api.set_exception(error)
        if not self._loaded.done():
            self._loaded.set_result(error)

    async def _live(self) -> None:
        self._settings = with_stored_edits(self._settings)
        instance = self._instance = Instance(self._settings)
        self._api.set_result(instance.protocols.rest)
        tasks = [asyncio.create_task(self._keep_models()), asyncio.create_task(self._hold_requests())]
        await self._leaving.wait()
        for task in tasks:
            task.cancel()
        await instance.stop()

    async def _keep_models(self) -> None:
        """A model that fails stays in the config, and loads once its files are mended."""
        settings, error = self._settings, None
        try:
            await self._instance.apply(settings.models)
        except Exception as failure:
            error = as_salver_error(failure)
            log.error("%s", error)
        self._loaded.set_result(error)
        await follow_config_file(settings, self._instance.apply)

    async def _hold_requests(self) -> None:
        """Until all that can load has loaded, but no longer than one request may take."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.api.rest_timeout):
                await asyncio.wrap_future(self._loaded)
        await self._instance.open()
        self._answering.set()

    async def _answer(self, request: RestRequest) -> Reply:
        await self._answering.wait()
        problem = self._loaded.result() if self._loaded.done() else "The models are still loading. Try again later."
        if problem is not None and not self._instance.service.catalog.names():
            return await self._refuse(request, Unavailable(str(problem)))
        return await self._api.result().answer(request)

    async def _refuse(self, request: RestRequest, error: SalverError) -> Reply:
        return self._api.result().refusal(request, error)


def _uncancellable() -> Future[Any]:
    """Many wait for it, and one who gives up must not cancel it for the rest."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future
