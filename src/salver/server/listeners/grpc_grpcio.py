"""gRPC on grpcio's own server: slower than ours, but with every option that TF Serving takes."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

import grpc

from salver.api.grpc_call import GrpcCall, deadline_after, headers_of, status_text
from salver.api.grpc_methods import GrpcMethods
from salver.errors import SalverError, Unavailable
from salver.server.listeners.connections import GRACE_SECONDS
from salver.server.ports import address
from salver.server.settings import NetworkSettings

_CODES = {code.value[0]: code for code in grpc.StatusCode}


class GrpcioListener:
    def __init__(self, methods: GrpcMethods, network: NetworkSettings, max_connections: int) -> None:
        self._methods, self._network, self._max_connections = methods, network, max_connections

    async def start(self) -> None:
        network = self._network
        options: dict[str, int | str] = {
            "grpc.max_receive_message_length": self._methods.settings.max_request_bytes,
            "grpc.max_send_message_length": -1,
            "grpc.max_allowed_incoming_connections": self._max_connections,
            **dict(network.grpc_options),
            "grpc.so_reuseport": int(network.shared),  # it is on by default, and would hide a port that is taken
        }
        self._server = grpc.aio.server(handlers=[_Router(self._methods)], options=list(options.items()))
        if network.grpc_port:
            self._listen(address(network.host, network.grpc_port))
        if network.grpc_socket:
            self._listen(f"unix:{quote(network.grpc_socket)}")
        await self._server.start()

    async def stop(self) -> None:
        await self._server.stop(GRACE_SECONDS)

    def _listen(self, where: str) -> None:
        try:
            if (tls := self._network.grpc_tls) is None:
                self._server.add_insecure_port(where)
            else:
                identity, mutual = [(tls.key, tls.certificate)], tls.client_ca is not None
                self._server.add_secure_port(where, grpc.ssl_server_credentials(identity, tls.client_ca, mutual))
        except RuntimeError:
            raise Unavailable(f"Cannot listen on {where}. Run with GRPC_VERBOSITY=ERROR to see why.") from None


class _Router(grpc.GenericRpcHandler):
    def __init__(self, methods: GrpcMethods) -> None:
        self._methods = methods

    def service(self, details: Any) -> Any:
        call = GrpcCall(details.method, headers_of(details.invocation_metadata))
        try:
            self._methods.admit(call)
        except SalverError as error:  # as a stream, so that the request is never read
            return grpc.stream_unary_rpc_method_handler(partial(_refuse, error))
        if call.path in self._methods.streams:
            return grpc.stream_stream_rpc_method_handler(partial(self._stream, call))
        return grpc.unary_unary_rpc_method_handler(partial(self._answer, call))

    async def _answer(self, call: GrpcCall, data: bytes, context: Any) -> bytes | None:
        try:
            return await self._methods.answer(data, self._completed(call, context))
        except SalverError as error:
            # Not `abort`, whose exception makes a cycle that keeps the request until the next garbage collection.
            context.set_code(_CODES[error.code])
            context.set_details(status_text(error))
            return None

    async def _stream(self, call: GrpcCall, requests: AsyncIterator[bytes], context: Any) -> None:
        try:
            async for reply in self._methods.stream(requests, self._completed(call, context)):
                await context.write(reply)
        except SalverError as error:
            await _refuse(error, requests, context)

    def _completed(self, call: GrpcCall, context: Any) -> GrpcCall:
        call.deadline = deadline_after(context.time_remaining())
        if self._methods.settings.access_log:  # grpcio writes ipv4:HOST:PORT
            call.peer = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
        return call


async def _refuse(error: SalverError, request: object, context: Any) -> None:
    await context.abort(_CODES[error.code], status_text(error))
