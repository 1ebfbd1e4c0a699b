"""TF Serving's PredictionService and ModelService."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from salver.api.access import Access
from salver.api.grpc.call import GrpcCall, Method, Parsed, parse
from salver.api.settings import ApiSettings
from salver.errors import InvalidArgument, TooLarge, clip
from salver.savedmodel.signatures import FEATURES_HEADER
from salver.servables import calls
from salver.servables.catalog import Selector
from salver.servables.reply_writing import written
from salver.serving.service import Service
from salver.system.background import to_the_end
from salver.wire.dtypes import FLOAT32, Array
from salver.wire.proto import messages
from salver.wire.proto.request_templates import RequestTemplates, without_blocks
from salver.wire.proto.results import model_spec, predict_response

_PREDICTION, _MODEL = "/tensorflow.serving.PredictionService/", "/tensorflow.serving.ModelService/"
RELOAD = f"{_MODEL}HandleReloadConfigRequest"
_LARGE_BYTES = 1 << 20  # a larger request is read on a thread, so that small ones do not wait behind it
_QUICKLY_COPIED_BYTES = 8 << 20


class _ForAModel(Protocol):
    model_spec: messages.ModelSpec

    def HasField(self, name: str, /) -> bool: ...


class TfServingGrpc:
    def __init__(self, service: Service, settings: ApiSettings) -> None:
        self._service, self._settings = service, settings
        self._max_filled = service.settings.engines.max_filled_bytes
        self._templates = RequestTemplates[tuple[Selector, str, list[str]]]()
        infer = {api: partial(self._infer, kind) for api, kind in calls.CALLS.items()}
        self.methods = {
            f"{_PREDICTION}Predict": Method(self._predict, inference=True, counted_as="Predict"),
            f"{_PREDICTION}Classify": Method(infer["Classify"], inference=True, counted_as="Classify"),
            f"{_PREDICTION}Regress": Method(infer["Regress"], inference=True, counted_as="Regress"),
            f"{_PREDICTION}MultiInference": Method(infer["MultiInference"], inference=True),
            f"{_PREDICTION}GetModelMetadata": Method(self._metadata),
            f"{_MODEL}GetModelStatus": Method(self._status),
            RELOAD: Method(self._reload, Access.ADMINS),
        }

    async def _predict(self, data: bytes, call: GrpcCall) -> bytes:
        if known := self._templates.match(data):
            (selector, signature, wanted), inputs = known
            call.model = selector.name
        else:
            # Parsing would copy a large request twice.
            rest, inputs = (len(data) > _LARGE_BYTES and without_blocks(data)) or (data, {})
            request = await self._parsed(messages.PredictRequest, rest, call)
            selector = self._selector(request, call)
        await self._service.catalog.reach(selector, call.deadline)
        with self._service.catalog.choose(selector) as servable:
            call.version = servable.version
            if not known:
                signature, wanted = calls.checked_names(servable, request, inputs or request.inputs)
                inputs = inputs or await self._inputs(request, len(data), call)
                self._templates.learn(data, inputs, (selector, signature, wanted))
                del request, data, rest  # each holds another copy of the tensors
            outputs = await servable.predict(signature, inputs, wanted, call.deadline)
        spec, content = model_spec(servable.name, servable.version, signature), self._settings.reply_with_tensor_content
        for array in outputs.values():
            if array.dtype != FLOAT32.numpy or array.nbytes > _QUICKLY_COPIED_BYTES:
                return await written(outputs.values(), predict_response, outputs, spec, content)
        return predict_response(outputs, spec, content)  # most replies are floats, which are only copied

    async def _parsed(self, message_class: type[Parsed], data: bytes, call: GrpcCall) -> Parsed:
        if (size := len(data)) <= _LARGE_BYTES:
            return parse(message_class, data, self._max_filled)
        return await self._service.decode_pool.run(parse, size, call.deadline, message_class, data, self._max_filled)

    async def _inputs(self, request: messages.PredictRequest, size: int, call: GrpcCall) -> dict[str, Array]:
        if size <= _LARGE_BYTES:
            with suppress(TooLarge):  # a small request may still fill a large tensor
                return calls.read_inputs(request, min(_LARGE_BYTES, self._max_filled))
        return await self._service.decode_pool.run(calls.read_inputs, size, call.deadline, request, self._max_filled)

    async def _infer(self, kind: calls.CallKind, data: bytes, call: GrpcCall) -> bytes:
        request = await self._parsed(kind.request_class, data, call)
        holder = next(iter(request.tasks), None) if isinstance(request, messages.MultiInferenceRequestView) else request
        if holder is None:
            raise InvalidArgument("ModelSpec has no name specified: the request has no tasks. Send at least one.")
        await self._service.catalog.reach(selector := self._selector(holder, call), call.deadline)
        with self._service.catalog.choose(selector) as servable:
            call.version = servable.version
            answering = kind.run(servable, request, call.deadline)
            del data, request, holder
            return await answering

    def _selector(self, request: _ForAModel, call: GrpcCall) -> Selector:
        spec = request.model_spec
        call.model = name = spec.name
        if not name and not request.HasField("model_spec") and not self._service.catalog.full_name(name):
            raise InvalidArgument(f"Missing ModelSpec. {self._service.catalog.advice(name)}")
        choice = spec.WhichOneof("version_choice")
        if choice is None:
            return Selector(name)
        return Selector(name, spec.version.value) if choice == "version" else Selector(name, None, spec.version_label)

    async def _metadata(self, data: bytes, call: GrpcCall) -> bytes:
        request = await self._parsed(messages.GetModelMetadataRequest, data, call)
        if not request.metadata_field:
            raise InvalidArgument("GetModelMetadataRequest must specify at least one metadata_field: signature_def.")
        for name in request.metadata_field:
            if name != "signature_def":
                raise InvalidArgument(f"Metadata field {clip(name)} is not supported. The only one is signature_def.")
        await self._service.catalog.reach(selector := self._selector(request, call), call.deadline)
        servable = self._service.catalog.find(selector)
        spec = {"name": servable.name, "version": {"value": servable.version}}
        response = messages.GetModelMetadataResponse(model_spec=spec)
        for field, signatures in servable.model.metadata(FEATURES_HEADER.encode() in call.headers).items():
            response.metadata[field].Pack(signatures)
        return response.SerializeToString()

    async def _status(self, data: bytes, call: GrpcCall) -> bytes:
        selector = self._selector(await self._parsed(messages.GetModelStatusRequest, data, call), call)
        return (await self._service.status(selector)).SerializeToString()

    async def _reload(self, data: bytes, call: GrpcCall) -> bytes:
        request = await self._parsed(messages.ReloadConfigRequest, data, call)
        if request.config.WhichOneof("config") != "model_config_list":
            raise InvalidArgument("ServerModelConfig type not supported. Only ModelConfigList is currently supported.")
        before = await self._first_values(request.metric_names)
        by_admin = self._settings.admin_token is not None  # where there is one, no other caller is let in
        # A caller that gives up must not leave a config half applied.
        await to_the_end(self._service.reload(request.config, by_admin=by_admin))
        after = await self._first_values(request.metric_names)
        response = messages.ReloadConfigResponse(status={})
        for name, old, new in zip(request.metric_names, before, after, strict=True):
            response.metric.add(name=name, int64_value_increase=new - old)
        return response.SerializeToString()

    async def _first_values(self, names: Sequence[str]) -> list[int]:
        snapshot = await self._service.peers.metrics() if names else {}
        families = (snapshot.get((name.replace("/", ":"), "counter"), {}) for name in names)
        return [round(next(iter(series.values()), [0])[0]) for series in families]
