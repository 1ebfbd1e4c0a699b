"""gRPC's server reflection, so that tools such as grpcurl need no .proto files."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any

from google.protobuf.descriptor import FileDescriptor

from salver.api.grpc.call import parse
from salver.errors import Code, clip
from salver.wire.proto.messages import ServerReflectionRequest, ServerReflectionResponse
from salver.wire.proto.pool import POOL

REFLECTION_PATHS = [f"/grpc.reflection.{name}.ServerReflection/ServerReflectionInfo" for name in ("v1", "v1alpha")]


class Reflection:
    def __init__(self, method_paths: Iterable[str], stopping: asyncio.Event) -> None:
        self._methods = {path[1:].replace("/", ".") for path in method_paths}
        self._services = sorted({method.rpartition(".")[0] for method in self._methods})
        self._stopping = stopping

    async def info(self, requests: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        while (data := await self._next(requests)) is not None:
            request = parse(ServerReflectionRequest, data)
            reply = ServerReflectionResponse(valid_host=request.host, original_request=request, **self._answer(request))
            yield reply.SerializeToString()

    async def _next(self, requests: AsyncIterator[bytes]) -> bytes | None:
        """Some tools keep the stream open for good. It ends when the server stops, or it would hold that up."""
        reading, stopping = asyncio.ensure_future(anext(requests, None)), asyncio.ensure_future(self._stopping.wait())
        try:
            await asyncio.wait([reading, stopping], return_when=asyncio.FIRST_COMPLETED)
            return reading.result() if reading.done() else None
        finally:
            reading.cancel()
            stopping.cancel()

    def _answer(self, request: ServerReflectionRequest) -> dict[str, Any]:
        kind = request.WhichOneof("message_request")
        if kind is None:
            return _error(Code.INVALID_ARGUMENT, "The request asks for nothing.")
        if kind == "list_services":
            return {"list_services_response": {"service": [{"name": name} for name in self._services]}}
        if kind == "file_containing_extension":
            return _error(Code.NOT_FOUND, "These messages have no extensions.")
        name = getattr(request, kind)
        try:
            if kind == "all_extension_numbers_of_type":
                return {
                    "all_extension_numbers_response": {"base_type_name": POOL.FindMessageTypeByName(name).full_name}
                }
            symbol = name.rpartition(".")[0] if name in self._methods else name  # the pool does not index methods
            file = POOL.FindFileByName(name) if kind == "file_by_filename" else POOL.FindFileContainingSymbol(symbol)
        except KeyError:
            return _error(Code.NOT_FOUND, f"This server has no {clip(name)}.")
        return {"file_descriptor_response": {"file_descriptor_proto": list(_with_imports(file).values())}}


def _with_imports(file: FileDescriptor) -> dict[str, bytes]:
    """Clients expect the file that they asked for to come first."""
    files = {file.name: file.serialized_pb}
    for dependency in file.dependencies:
        files |= _with_imports(dependency)
    return files


def _error(code: Code, message: str) -> dict[str, Any]:
    return {"error_response": {"error_code": code.value, "error_message": message}}
