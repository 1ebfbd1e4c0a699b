"""The ASGI application that `salver.asgi_app` returns. It runs on the host's loop, and the service on its own."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from salver.api.rest.asgi import Receive, Scope, Send, read_body, request_in, send_reply
from salver.api.rest.messages import JSON, Reply, RestRequest
from salver.errors import Cancelled, SalverError, Unavailable
from salver.server.asgi.service_thread import ServiceThread
from salver.server.config.settings import ServerSettings
from salver.wire.json.replies import error_reply


class EmbeddedApp:
    """Nothing starts until the lifespan or the first request, so a server may fork after making it."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()  # for the two below: hosts' loops may be on several threads
        self._service: ServiceThread | None = None
        self._lifespans = 0

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Loads the models on entry, or raises a SalverError, and unloads them on exit. Pass it to the host."""
        with self._lock:
            self._lifespans += 1
        try:
            await self._started().until_loaded()
            yield
        finally:
            with self._lock:
                self._lifespans -= 1
                leaving, self._service = (None, self._service) if self._lifespans else (self._service, None)
            if leaving is not None:
                await leaving.stop()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await send_reply(await self._reply_to(request_in(scope), receive), send)
        elif scope["type"] == "lifespan":
            await self._follow_lifespan(receive, send)
        else:
            await send({"type": "websocket.close"})

    def _started(self) -> ServiceThread:
        with self._lock:
            if self._service is None:
                self._service = ServiceThread(self._settings)
            return self._service

    async def _reply_to(self, request: RestRequest, receive: Receive) -> Reply:
        service = self._started()
        api = await service.api()
        try:
            api.admit(request)
            await read_body(request, receive, api.settings.max_request_bytes)
        except SalverError as error:
            return await service.refuse(request, error)
        return await _unless_disconnected(service.answer(request), receive)

    async def _follow_lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            async with self.lifespan():
                await send({"type": "lifespan.startup.complete"})
                await receive()
        except SalverError as error:
            await send({"type": "lifespan.startup.failed", "message": str(error)})
        else:
            await send({"type": "lifespan.shutdown.complete"})


async def _unless_disconnected(answer: "asyncio.Future[Reply]", receive: Receive) -> Reply:
    """An ASGI server cancels nothing when a client leaves. It only says so, in the message after the body."""
    listening: asyncio.Future[Any] = asyncio.ensure_future(receive())
    try:
        await asyncio.wait([answer, listening], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done() and listening.result()["type"] == "http.disconnect":
            return _failure(Cancelled("The caller went away."))  # middleware expects a reply, even so
        await asyncio.wait([answer])
        return _failure(Unavailable("The application is shutting down.")) if answer.cancelled() else answer.result()
    finally:
        answer.cancel()
        listening.cancel()


def _failure(error: SalverError) -> Reply:
    return Reply(error.http_status, JSON, error_reply(str(error)))
