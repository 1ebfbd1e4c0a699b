"""The two ports' dispatchers, with a span around each inference. Attributes follow OpenTelemetry's conventions."""

from collections.abc import Awaitable, Mapping
from functools import partial

from salver.api.grpc_call import GrpcCall, Method
from salver.api.grpc_methods import GrpcMethods
from salver.api.rest import RestApi
from salver.api.rest_messages import Reply, RestRequest, Section
from salver.api.settings import ApiSettings
from salver.api.tracing.spans import Attributes, Kind, Tracer
from salver.errors import SalverError, clip
from salver.serving.service import Service


class TracedGrpcMethods(GrpcMethods):
    def __init__(self, service: Service, settings: ApiSettings, methods: Mapping[str, Method], tracer: Tracer) -> None:
        super().__init__(service, settings, methods)
        self._tracer = tracer

    def _dispatch(self, data: bytes, call: GrpcCall) -> Awaitable[bytes]:
        if call.path not in self.inferences:
            return super()._dispatch(data, call)
        kind = Kind(call.path[1:], {"rpc.system.name": "grpc", "rpc.method": call.path[1:]}, _grpc_outcome)
        return self._tracer.trace(kind, call, partial(super()._dispatch, data, call))


class TracedRestApi(RestApi):
    def __init__(
        self, service: Service, settings: ApiSettings, sections: Mapping[bytes, Section], tracer: Tracer
    ) -> None:
        super().__init__(service, settings, sections)
        self._tracer = tracer

    def _dispatch(self, request: RestRequest) -> Awaitable[Reply]:
        route = self._inference_route(request)
        if route is None:
            return super()._dispatch(request)
        path = clip(request.path.decode(errors="replace"), 300)
        attributes: Attributes = {"http.request.method": "POST", "http.route": route, "url.path": path}
        kind = Kind(f"POST {route}", attributes, _http_outcome)
        return self._tracer.trace(kind, request, partial(super()._dispatch, request))


def _grpc_outcome(error: SalverError | None) -> Attributes:
    return {"rpc.status_code": "OK" if error is None else error.code.name}


def _http_outcome(error: SalverError | None) -> Attributes:
    return {"http.response.status_code": 200 if error is None else error.http_status}
