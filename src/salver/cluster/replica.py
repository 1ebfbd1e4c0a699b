"""One Ray Serve replica: the service of `salver serve`, with Ray's proxies in place of its listeners."""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

import grpc
import ray
from starlette.requests import Request
from starlette.responses import Response

from salver.api.grpc.call import GrpcCall, headers_of, status_text
from salver.api.grpc.methods import GrpcMethods
from salver.api.rest.asgi import Receive, RestApp, Scope, Send
from salver.api.tf_serving.grpc import RELOAD
from salver.errors import SalverError, Unimplemented
from salver.server.config.arguments import Arguments
from salver.server.config.configure import configure
from salver.server.config_polling import follow_config_file
from salver.server.instance import Instance
from salver.server.logs import start_logging

_ONE_OF_MANY = (
    "On Ray, a reload or an admin call would reach one replica of many. Put a model_config_file on shared storage, "
    "and set model_config_file_poll_wait_seconds."
)
_THREAD_SETTERS = {"tensorflow_session_parallelism", "tensorflow_session_config_file", "platform_config_file"}


class Replica:
    """Ray awaits the constructor and the destructor, on the event loop that runs the requests."""

    async def __init__(self, arguments: Arguments, path: str | None) -> None:  # type: ignore[misc]
        self._instance: Instance | None = None
        self._following: asyncio.Task[None] | None = None
        start_logging()
        settings = configure(_within_reserved_cpus(arguments), path, os.environ)
        api = replace(settings.api, metrics_path=None, console=False, admin_refusal=_ONE_OF_MANY)
        self._instance = instance = Instance(replace(settings, api=api))
        await instance.apply(settings.models)
        await instance.open()
        self._following = asyncio.create_task(follow_config_file(settings, instance.apply))
        self._rest, methods = RestApp(instance.protocols.rest), instance.protocols.grpc
        methods.unary[RELOAD] = methods.unary[RELOAD]._replace(handler=_refuse_reload)
        for path in methods.unary:  # Ray looks a gRPC method up as an attribute, by its bare name
            setattr(self, path.rpartition("/")[2], _grpc_method(methods, path))

    async def __call__(self, request: Request) -> Response:
        return _Delegated(self._rest)

    async def __del__(self) -> None:
        if self._following is not None:
            self._following.cancel()
        if self._instance is not None:
            await self._instance.stop()


class _Delegated(Response):
    """Ray sends a Response by calling it as an ASGI application, so one can stand for the whole REST API."""

    def __init__(self, app: RestApp) -> None:
        super().__init__()
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


@dataclass(frozen=True, slots=True)
class _Serialized:
    """Ray serializes whatever a gRPC method returns, and ours return bytes."""

    data: bytes = b""

    def SerializeToString(self) -> bytes:
        return self.data


def _grpc_method(methods: GrpcMethods, path: str) -> Callable[[bytes, Any], Awaitable[_Serialized]]:
    async def answer(request: bytes, grpc_context: Any) -> _Serialized:  # Ray passes the context by this name
        call = GrpcCall(path, headers_of(grpc_context.invocation_metadata()), peer=grpc_context.peer())
        try:
            methods.admit(call).check(len(request))
            return _Serialized(await methods.answer(request, call))
        except SalverError as error:
            grpc_context.set_code(grpc.StatusCode[error.code.name])
            grpc_context.set_details(status_text(error))
            return _Serialized()

    return answer


async def _refuse_reload(data: bytes, call: GrpcCall) -> bytes:
    raise Unimplemented(_ONE_OF_MANY)


def _within_reserved_cpus(arguments: Arguments) -> Arguments:
    """Replicas share nodes, so each runs as many threads as it has reserved CPUs, unless the operator chose."""
    cpus = math.ceil(ray.get_runtime_context().get_assigned_resources().get("CPU", 0))
    if _THREAD_SETTERS & arguments.given.keys():
        return arguments
    threads = {f"tensorflow_{kind}_op_parallelism": cpus for kind in ("intra", "inter")}
    return replace(arguments, given={**threads, **arguments.given})
