"""The client for ordinary and threaded code."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from salver.client.admin import AdminCalls
from salver.client.base import BaseClient
from salver.client.calls import Operation, Pause, Request, T
from salver.client.configs import server_config
from salver.client.endpoint import Endpoint
from salver.client.operations import ModelOperations
from salver.client.protocols.base import Target, VersionStatus
from salver.errors import SalverError
from salver.model.examples import ExampleLike
from salver.model.interface import Classifications, Model
from salver.savedmodel.signatures import Signature
from salver.wire.dtypes import Array

if TYPE_CHECKING:
    from salver.client.protocols.grpc_transport import GrpcTransport
    from salver.client.protocols.rest_transport import RestTransport

_FUTURES_IN_FLIGHT = 32


class Client(BaseClient, AdminCalls[None, dict[str, Any], list[dict[str, Any]]]):
    """A connection to Salver or to TF Serving. Make one, and share it between threads."""

    def model(self, name: str, *, version: int | None = None, label: str | None = None) -> "RemoteModel":
        """Return the latest version, unless one is named. Keep the result: it remembers the model's signatures."""
        return RemoteModel(self, Target(name, version, label))

    def reload(self, config: Any, *, timeout: float | None = None) -> None:
        """Replace the server's whole list of models, over gRPC. Models that `config` leaves out are unloaded.

        `config` is a dict of names to base paths, a config file's Path or text, or a ModelServerConfig.
        """
        self._ask(self._protocol.reload(server_config(config)), timeout)

    def close(self) -> None:
        """Wait for the futures that are still pending, and close the connection."""
        self._closed = True
        self._workers.shutdown()
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _prepare(self) -> None:
        self._transport = _transport_to(self._endpoint)
        self._workers = ThreadPoolExecutor(_FUTURES_IN_FLIGHT, "salver-client")  # its threads start on demand

    def _administer(self, method: str, fields: Mapping[str, Any], timeout: float | None) -> object:
        return self._run(self._admin_operation(method, fields, timeout))

    def _ask(self, request: Request[T], timeout: float | None = None) -> T:
        return self._run(self._call(timeout).ask(request))

    def _run(self, operation: Operation[T]) -> T:
        try:
            step = next(operation)
            while True:
                if isinstance(step, Pause):
                    time.sleep(step.seconds)
                    step = next(operation)
                    continue
                try:
                    reply = self._transport.send(step)
                except SalverError as error:
                    step = operation.throw(error)
                else:
                    step = operation.send(reply)
        except StopIteration as finished:
            result: T = finished.value
            return result


class RemoteModel(Model):
    """The model that `Client.model` returns. Each method also takes a `timeout` in seconds, by default the client's.

    Over gRPC, `predict` leaves a float output of 128 KiB or more in the reply's own memory. Such an array is writable
    but may be unaligned, and `.copy()` aligns it.
    """

    def __init__(self, client: Client, target: Target) -> None:
        self._client, self._run, self._call = client, client._run, client._call
        self._operations = ModelOperations(client._protocol, target)

    def __repr__(self) -> str:
        return f"<model {self._operations.target.name!r} of {self._client!r}>"

    @property
    def signatures(self) -> Mapping[str, Signature]:
        return self._run(self._operations.metadata(self._call())).signatures

    def predict(
        self,
        inputs: Any,
        *,
        signature: str | None = None,
        outputs: Iterable[str] | None = None,
        timeout: float | None = None,
    ) -> dict[str, Array]:
        return self._run(self._operations.predict(self._call(timeout), inputs, signature, outputs))

    def predict_future(
        self,
        inputs: Any,
        *,
        signature: str | None = None,
        outputs: Iterable[str] | None = None,
        timeout: float | None = None,
    ) -> Future[dict[str, Array]]:
        """Start `predict` without waiting. Arrays are copied first, so their buffers can be filled again at once.

        Up to 32 calls run at once, and the rest queue within their timeouts. Callbacks run on the client's threads.
        """
        operation = self._operations.predict(self._call(timeout), _snapshot(inputs), signature, outputs)
        return self._client._workers.submit(self._run, operation)

    def classify(
        self,
        examples: Iterable[ExampleLike],
        *,
        context: ExampleLike = None,
        signature: str | None = None,
        timeout: float | None = None,
    ) -> Classifications:
        return self._run(self._operations.classify(self._call(timeout), examples, context, signature))

    def regress(
        self,
        examples: Iterable[ExampleLike],
        *,
        context: ExampleLike = None,
        signature: str | None = None,
        timeout: float | None = None,
    ) -> Array:
        return self._run(self._operations.regress(self._call(timeout), examples, context, signature))

    def multi_inference(
        self,
        examples: Iterable[ExampleLike],
        *,
        signatures: Iterable[str],
        context: ExampleLike = None,
        timeout: float | None = None,
    ) -> dict[str, Classifications | Array]:
        return self._run(self._operations.multi_inference(self._call(timeout), examples, context, signatures))

    def status(self, *, timeout: float | None = None) -> list[VersionStatus]:
        """Return the `version`, `state` and `error` of each version, highest first, or only of the one named."""
        return self._run(self._operations.status(self._call(timeout)))

    def wait_until_ready(self, timeout: float | None = None) -> None:
        """Return once the server is up and this model answers. DeadlineExceeded says what was still wrong."""
        self._run(self._operations.wait_until_ready(self._call(timeout, retries=0)))


def _transport_to(endpoint: Endpoint) -> "GrpcTransport | RestTransport":
    """Only the library of the protocol in use is imported."""
    if endpoint.is_rest:
        from salver.client.protocols.rest_transport import RestTransport

        return RestTransport(endpoint)
    from salver.client.protocols.grpc_transport import GrpcTransport

    return GrpcTransport(endpoint)


def _snapshot(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _snapshot(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [_snapshot(element) for element in value] if value and not np.isscalar(value[0]) else list(value)
    return value.copy() if isinstance(value, np.ndarray | bytearray) else value
