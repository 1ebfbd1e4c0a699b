"""The gRPC methods, as one table of handlers from bytes to bytes. Every gRPC transport serves this table."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from time import monotonic
from typing import TypeAlias

from salver.api.access import as_salver_error, authenticate, log_access
from salver.api.grpc_call import GrpcCall, parse, serialized
from salver.api.grpc_health import HEALTH, Health
from salver.api.grpc_reflection import REFLECTION_PATHS, Reflection
from salver.api.settings import ApiSettings
from salver.errors import Code, InvalidArgument, SalverError, Unimplemented, clip
from salver.serving import calls
from salver.serving.catalog import Selector
from salver.serving.service import Service
from salver.wire import messages
from salver.wire.dtypes import Array
from salver.wire.messages import Message
from salver.wire.results import model_spec, predict_response
from salver.wire.stencils import Stencils

_PREDICTION, _MODEL = "/tensorflow.serving.PredictionService/", "/tensorflow.serving.ModelService/"
_COUNTED = {f"{_PREDICTION}{api}": api for api in ("Predict", "Classify", "Regress")}
_RELOAD = f"{_MODEL}HandleReloadConfigRequest"
_MAX_HEALTH_BYTES = 4096  # anyone may send these


Handler: TypeAlias = Callable[[bytes, GrpcCall], Awaitable[bytes]]
StreamHandler: TypeAlias = Callable[[AsyncIterator[bytes]], AsyncIterator[bytes]]


class GrpcMethods:
    def __init__(self, service: Service, settings: ApiSettings) -> None:
        self.settings, self._service = settings, service
        self._stencils = Stencils[tuple[Selector, str, list[str]]]()
        inferences: dict[str, Handler] = {
            **{f"{_PREDICTION}{api}": partial(self._infer, kind) for api, kind in calls.CALLS.items()},
            f"{_PREDICTION}Predict": self._predict,
        }
        self.inferences = frozenset(inferences)  # a transport may drive these by itself, with no task
        self.handlers: dict[str, Handler] = {
            **inferences,
            f"{_PREDICTION}GetModelMetadata": self._metadata,
            f"{_MODEL}GetModelStatus": self._status,
            _RELOAD: self._reload,
        }
        self.streams: dict[str, StreamHandler] = {}
        if settings.grpc_health:
            health = Health(service.stopping)
            self.handlers[f"{HEALTH}Check"], self.streams[f"{HEALTH}Watch"] = health.check, health.watch
        reflection = Reflection([*self.handlers, *self.streams, *REFLECTION_PATHS], service.stopping)
        self.streams |= dict.fromkeys(REFLECTION_PATHS, reflection.info)
        self._guarded = settings.token is not None or settings.admin_token is not None

    def admit(self, call: GrpcCall) -> int:
        """For a transport to call before it reads the request. Gives the size limit, or raises if it is refused."""
        open_to_all = self._guarded and call.path.startswith(HEALTH)
        try:
            if self._guarded and not open_to_all:
                authenticate(self.settings, call.authorization, admin=call.path == _RELOAD)
            if call.path not in self.handlers and call.path not in self.streams:
                advice = " Pass --enable_grpc_healthcheck_service." if call.path == f"{HEALTH}Check" else ""
                raise Unimplemented(f"This server has no method {clip(call.path)}.{advice}")
        except SalverError as error:
            self._record(call, monotonic(), error.code)
            raise
        return _MAX_HEALTH_BYTES if open_to_all else self.settings.max_request_bytes

    async def answer(self, data: bytes, call: GrpcCall) -> bytes:
        """The reply to an admitted call. Raises only SalverError."""
        started, code = monotonic(), Code.CANCELLED
        try:
            reply = await self.handlers[call.path](data, call)
            code = Code.OK
            return reply
        except Exception as failure:
            error = as_salver_error(failure)
            code = error.code
            raise error from None
        finally:
            self._record(call, started, code)

    async def stream(self, requests: AsyncIterator[bytes], call: GrpcCall) -> AsyncIterator[bytes]:
        """The replies to an admitted call of one of `streams`. Raises only SalverError."""
        started, code = monotonic(), Code.CANCELLED
        try:
            async for reply in self.streams[call.path](requests):
                yield reply
            code = Code.OK
        except Exception as failure:
            error = as_salver_error(failure)
            code = error.code
            raise error from None
        finally:
            self._record(call, started, code)

    def _record(self, call: GrpcCall, started: float, code: Code) -> None:
        if api := _COUNTED.get(call.path):
            self._service.count(call.model, api, "GRPC", started, code)
        if self.settings.access_log:
            log_access("grpc", call.path, call.model, started, code, call.peer)

    async def _predict(self, data: bytes, call: GrpcCall) -> bytes:
        (selector, signature, wanted), inputs = self._stencils.match(data) or self._read_predict(data, call)
        call.model = selector.name
        with self._service.catalog.find(selector) as servable:
            outputs = await servable.predict(signature, inputs, wanted, call.deadline)
        spec = model_spec(servable.name, servable.version, signature)
        return predict_response(outputs, spec, self.settings.reply_with_tensor_content)

    def _read_predict(self, data: bytes, call: GrpcCall) -> tuple[tuple[Selector, str, list[str]], dict[str, Array]]:
        request = parse(messages.PredictRequest, data)
        selector = self._selector(request, call)
        signature, inputs, wanted = calls.read_predict(self._service.catalog.find(selector), request)
        self._stencils.learn(data, inputs, (selector, signature, wanted))
        return (selector, signature, wanted), inputs

    async def _infer(self, kind: calls.CallKind, data: bytes, call: GrpcCall) -> bytes:
        request = parse(kind.request_class, data)
        holder = next(iter(request.tasks), None) if kind.log_field == "multi_inference_log" else request
        if holder is None:
            raise InvalidArgument("ModelSpec has no name specified: the request has no tasks. Send at least one.")
        with self._service.catalog.find(self._selector(holder, call)) as servable:
            return await kind.run(servable, request, call.deadline)

    def _selector(self, request: Message, call: GrpcCall) -> Selector:
        spec = request.model_spec
        call.model = name = spec.name
        if not name and not request.HasField("model_spec") and not self._service.catalog.full_name(name):
            raise InvalidArgument(f"Missing ModelSpec. {self._service.catalog.advice(name)}")
        choice = spec.WhichOneof("version_choice")
        if choice is None:
            return Selector(name)
        return Selector(name, spec.version.value) if choice == "version" else Selector(name, None, spec.version_label)

    async def _metadata(self, data: bytes, call: GrpcCall) -> bytes:
        request = parse(messages.GetModelMetadataRequest, data)
        if not request.metadata_field:
            raise InvalidArgument("GetModelMetadataRequest must specify at least one metadata_field: signature_def.")
        for name in request.metadata_field:
            if name != "signature_def":
                raise InvalidArgument(f"Metadata field {clip(name)} is not supported. The only one is signature_def.")
        servable = self._service.catalog.find(self._selector(request, call))
        spec = {"name": servable.name, "version": {"value": servable.version}}
        response = messages.GetModelMetadataResponse(model_spec=spec)
        response.metadata["signature_def"].Pack(servable.model.signature_map)
        return serialized(response)

    async def _status(self, data: bytes, call: GrpcCall) -> bytes:
        selector = self._selector(parse(messages.GetModelStatusRequest, data), call)
        return serialized(await self._service.status(selector))

    async def _reload(self, data: bytes, call: GrpcCall) -> bytes:
        request = parse(messages.ReloadConfigRequest, data)
        if request.config.WhichOneof("config") != "model_config_list":
            raise InvalidArgument("ServerModelConfig type not supported. Only ModelConfigList is currently supported.")
        before = await self._first_values(request.metric_names)
        # A caller that gives up must not leave a config half applied.
        await asyncio.shield(self._service.apply(serialized(request.config), from_file=False))
        after = await self._first_values(request.metric_names)
        response = messages.ReloadConfigResponse(status={})
        for name, old, new in zip(request.metric_names, before, after, strict=True):
            response.metric.add(name=name, int64_value_increase=new - old)
        return serialized(response)

    async def _first_values(self, names: Sequence[str]) -> list[int]:
        snapshot = await self._service.peers.metrics() if names else {}
        families = (snapshot.get((name.replace("/", ":"), "counter"), {}) for name in names)
        return [round(next(iter(series.values()), [0])[0]) for series in families]
