"""One encoded request, and sending it once."""

import http.client
from contextlib import closing
from dataclasses import dataclass

import grpc

from benchmarks.messages import Query
from benchmarks.rows import Protocol
from benchmarks.servers import HOST, Server

_TIMEOUT = 120
_CHANNEL_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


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
        if self.protocol == "rest":
            status, reply = rest(server, "POST", self.path, self.body)
            if status != http.client.OK:
                raise server.failure(f"answered {self.path} with {status}: {reply[:300]!r}")
            return reply
        with grpc.insecure_channel(f"{HOST}:{server.grpc_port}", _CHANNEL_OPTIONS) as channel:
            try:
                return bytes(channel.unary_unary(self.path)(self.body, timeout=_TIMEOUT))
            except grpc.RpcError as error:
                raise server.failure(f"answered {self.path} with {error}") from error


def rest(server: Server, method: str, path: str, body: bytes | None = None) -> tuple[int, bytes]:
    with closing(http.client.HTTPConnection(HOST, server.rest_port, timeout=_TIMEOUT)) as connection:
        connection.request(method, path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read()
