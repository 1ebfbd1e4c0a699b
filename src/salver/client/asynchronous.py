"""The client for asyncio. Each method is the awaitable form of the one in `blocking`, which documents it."""

import asyncio
from collections.abc import Coroutine, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from salver.client.admin import AdminCalls
from salver.client.base import BaseClient
from salver.client.calls import Operation, Pause, T
from salver.client.configs import server_config
from salver.client.endpoint import Endpoint
from salver.client.operations import ModelOperations
from salver.client.protocols.base import Target, VersionStatus
from salver.errors import SalverError
from salver.model.examples import ExampleLike
from salver.model.interface import Classifications
from salver.savedmodel.signatures import Signature
from salver.wire.dtypes import Array

if TYPE_CHECKING:
    from salver.client.protocols.grpc_transport import AsyncGrpcTransport
    from salver.client.protocols.rest_transport import AsyncRestTransport


_Later: TypeAlias = Coroutine[Any, Any, T]


class AsyncClient(BaseClient, AdminCalls[_Later[None], _Later[dict[str, Any]], _Later[list[dict[str, Any]]]]):
    """`Client` for asyncio. It belongs to the event loop that makes its first call.

    Its calls and its models' calls are coroutines, `signatures()` among them.
    """

    def model(self, name: str, *, version: int | None = None, label: str | None = None) -> "AsyncRemoteModel":
        return AsyncRemoteModel(self, Target(name, version, label))

    async def reload(self, config: Any, *, timeout: float | None = None) -> None:
        await self._run(self._call(timeout).ask(self._protocol.reload(server_config(config))))

    async def close(self) -> None:
        self._closed = True
        if self._transport:
            await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _prepare(self) -> None:
        self._transport: AsyncGrpcTransport | AsyncRestTransport | None = None  # gRPC's needs a running loop

    async def _administer(self, method: str, fields: Mapping[str, Any], timeout: float | None) -> object:
        return await self._run(self._admin_operation(method, fields, timeout))

    async def _run(self, operation: Operation[T]) -> T:
        transport = self._transport = self._transport or _transport_to(self._endpoint)
        try:
            step = next(operation)
            while True:
                if isinstance(step, Pause):
                    await asyncio.sleep(step.seconds)
                    step = next(operation)
                    continue
                try:
                    reply = await transport.send(step)
                except SalverError as error:
                    step = operation.throw(error)
                else:
                    step = operation.send(reply)
        except StopIteration as finished:
            result: T = finished.value
            return result


class AsyncRemoteModel:
    def __init__(self, client: AsyncClient, target: Target) -> None:
        self._run, self._call = client._run, client._call
        self._operations = ModelOperations(client._protocol, target)

    async def signatures(self, *, timeout: float | None = None) -> Mapping[str, Signature]:
        return (await self._run(self._operations.metadata(self._call(timeout)))).signatures

    async def predict(
        self,
        inputs: Any,
        *,
        signature: str | None = None,
        outputs: Iterable[str] | None = None,
        timeout: float | None = None,
    ) -> dict[str, Array]:
        return await self._run(self._operations.predict(self._call(timeout), inputs, signature, outputs))

    async def classify(
        self,
        examples: Iterable[ExampleLike],
        *,
        context: ExampleLike = None,
        signature: str | None = None,
        timeout: float | None = None,
    ) -> Classifications:
        return await self._run(self._operations.classify(self._call(timeout), examples, context, signature))

    async def regress(
        self,
        examples: Iterable[ExampleLike],
        *,
        context: ExampleLike = None,
        signature: str | None = None,
        timeout: float | None = None,
    ) -> Array:
        return await self._run(self._operations.regress(self._call(timeout), examples, context, signature))

    async def multi_inference(
        self,
        examples: Iterable[ExampleLike],
        *,
        signatures: Iterable[str],
        context: ExampleLike = None,
        timeout: float | None = None,
    ) -> dict[str, Classifications | Array]:
        return await self._run(self._operations.multi_inference(self._call(timeout), examples, context, signatures))

    async def status(self, *, timeout: float | None = None) -> list[VersionStatus]:
        return await self._run(self._operations.status(self._call(timeout)))

    async def wait_until_ready(self, timeout: float | None = None) -> None:
        await self._run(self._operations.wait_until_ready(self._call(timeout, retries=0)))


def _transport_to(endpoint: Endpoint) -> "AsyncGrpcTransport | AsyncRestTransport":
    if endpoint.is_rest:
        from salver.client.protocols.rest_transport import AsyncRestTransport

        return AsyncRestTransport(endpoint)
    from salver.client.protocols.grpc_transport import AsyncGrpcTransport

    return AsyncGrpcTransport(endpoint)
