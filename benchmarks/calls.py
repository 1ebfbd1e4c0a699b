"""One encoded request, and sending it once."""

import http.client
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import grpc

from benchmarks.messages import Query
from benchmarks.rows import Protocol
from benchmarks.servers import HOST, Server

_TIMEOUT = 120
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
]


@dataclass(frozen=True)
class Call:
    protocol: Protocol
    path: str
    body: bytes

    @classmethod
    def of(cls, query: Query, model: str, protocol: Protocol) -> "Call":
        if protocol == "grpc":
            return cls(protocol, f"/tensorflow.serving.PredictionService/{query.method}", query.to_grpc(model))
        return cls(protocol, f"/v1/models/{model}:{query.method.lower()}", query.to_rest())

    def send(self, server: Server) -> bytes:
        """The bytes of a successful reply; anything else raises."""
        with connected(server, self.protocol) as send:
            return send(self)


@contextmanager
def connected(server: Server, protocol: Protocol) -> Iterator[Callable[[Call], bytes]]:
    """One connection, for any number of calls in turn."""

    def over_rest(call: Call) -> bytes:
        status, reply = _exchange(connection, "POST", call.path, call.body)
        if status != http.client.OK:
            raise server.failure(f"answered {call.path} with {status}: {reply[:300]!r}")
        return reply

    def over_grpc(call: Call) -> bytes:
        try:
            return bytes(channel.unary_unary(call.path)(call.body, timeout=_TIMEOUT))
        except grpc.RpcError as error:
            raise server.failure(f"answered {call.path} with {error}") from error

    if protocol == "rest":
        with _connection(server) as connection:
            yield over_rest
    else:
        with grpc.insecure_channel(f"{HOST}:{server.grpc_port}", _CHANNEL_OPTIONS) as channel:
            yield over_grpc


def rest(server: Server, method: str, path: str, body: bytes | None = None) -> tuple[int, bytes]:
    with _connection(server) as connection:
        return _exchange(connection, method, path, body)


def _connection(server: Server) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection(HOST, server.rest_port, timeout=_TIMEOUT))


def _exchange(connection: http.client.HTTPConnection, method: str, path: str, body: bytes | None) -> tuple[int, bytes]:
    connection.request(method, path, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    return response.status, response.read()
