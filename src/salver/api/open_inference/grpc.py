"""The protocol over gRPC."""

from functools import partial

from salver.api.access import Access
from salver.api.grpc.call import GrpcCall, Method, parse
from salver.api.open_inference import descriptions
from salver.api.open_inference.inference import LARGE_REQUEST_BYTES, Target, infer, target_of
from salver.api.open_inference.repository import load_or_unload
from salver.api.open_inference.routes import UNSUPPORTED
from salver.api.settings import ApiSettings
from salver.errors import SalverError, Unimplemented
from salver.serving.decode_pool import ON_THE_LOOP
from salver.serving.service import Service
from salver.wire.open_inference.grpc import read_request, write_reply
from salver.wire.proto import messages


class OpenInferenceGrpc:
    def __init__(self, service: Service, settings: ApiSettings) -> None:
        self._catalog, self._readiness = service.catalog, service.readiness
        self._load_or_unload = partial(load_or_unload, service, settings)
        self._decode_pool, self._max_filled = service.decode_pool, service.settings.engines.max_filled_bytes
        # ModelStreamInfer is left out, so that it is refused at once: a handler would wait for the stream's end.
        methods = {
            "ServerLive": Method(self._live, Access.ANYONE),
            "ServerReady": Method(self._ready, Access.ANYONE),
            "ServerMetadata": Method(self._server_metadata),
            "ModelReady": Method(self._model_ready),
            "ModelMetadata": Method(self._model_metadata),
            "ModelConfig": Method(self._model_config),
            "RepositoryIndex": Method(self._index),
            "RepositoryModelLoad": Method(self._load, Access.ADMINS),
            "RepositoryModelUnload": Method(self._unload, Access.ADMINS),
            "ModelInfer": Method(self._infer, inference=True, counted_as="ModelInfer"),
            **{name: Method(partial(_refuse, each.advice)) for each in UNSUPPORTED for name in each.methods},
        }
        self.methods = {f"/inference.GRPCInferenceService/{name}": method for name, method in methods.items()}

    async def _infer(self, data: bytes, call: GrpcCall) -> bytes:
        large = (size := len(data)) > LARGE_REQUEST_BYTES
        async with self._decode_pool.turn("ModelInfer", size, call.deadline) if large else ON_THE_LOOP as run:
            message = await run(parse, messages.ModelInferRequest, data, self._max_filled)
            target = self._target(message.model_name, message.model_version, call)
            request = await run(read_request, message, self._max_filled)
        del message, data  # each holds another copy of the tensors
        return await infer(self._catalog, target, request, call, call.deadline, write_reply)

    async def _live(self, data: bytes, call: GrpcCall) -> bytes:
        return messages.ServerLiveResponse(live=True).SerializeToString()

    async def _ready(self, data: bytes, call: GrpcCall) -> bytes:
        return messages.ServerReadyResponse(ready=not self._readiness.objection()).SerializeToString()

    async def _server_metadata(self, data: bytes, call: GrpcCall) -> bytes:
        return messages.ServerMetadataResponse(**descriptions.server_metadata()).SerializeToString()

    async def _model_ready(self, data: bytes, call: GrpcCall) -> bytes:
        request = parse(messages.ModelReadyRequest, data)
        try:
            descriptions.model_ready(self._catalog, self._target(request.name, request.version, call))
        except SalverError:
            return messages.ModelReadyResponse(ready=False).SerializeToString()
        return messages.ModelReadyResponse(ready=True).SerializeToString()

    async def _model_metadata(self, data: bytes, call: GrpcCall) -> bytes:
        request = parse(messages.ModelMetadataRequest, data)
        target = self._target(request.name, request.version, call)
        await self._catalog.reach(target.selector, call.deadline)
        return messages.ModelMetadataResponse(**descriptions.model_metadata(self._catalog, target)).SerializeToString()

    async def _model_config(self, data: bytes, call: GrpcCall) -> bytes:
        request = parse(messages.ModelConfigRequest, data)
        target = self._target(request.name, request.version, call)
        await self._catalog.reach(target.selector, call.deadline)
        return messages.ModelConfigResponse(config=descriptions.model_config(self._catalog, target)).SerializeToString()

    async def _index(self, data: bytes, call: GrpcCall) -> bytes:
        models = descriptions.repository_index(self._catalog, parse(messages.RepositoryIndexRequest, data).ready)
        return messages.RepositoryIndexResponse(models=models).SerializeToString()

    async def _load(self, data: bytes, call: GrpcCall) -> bytes:
        request = parse(messages.RepositoryModelLoadRequest, data)
        await self._load_or_unload("load", request.model_name, bool(request.parameters))
        return b""

    async def _unload(self, data: bytes, call: GrpcCall) -> bytes:
        await self._load_or_unload("unload", parse(messages.RepositoryModelUnloadRequest, data).model_name, False)
        return b""

    def _target(self, name: str, version: str, call: GrpcCall) -> Target:
        call.model = name
        target = target_of(self._catalog, name, version)
        call.model = target.selector.name
        return target


async def _refuse(advice: str, data: bytes, call: GrpcCall) -> bytes:
    raise Unimplemented(advice)
