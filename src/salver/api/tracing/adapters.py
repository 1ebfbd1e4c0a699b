"""Each port's inferences, with a span around them. Attributes follow OpenTelemetry's conventions."""

from collections.abc import Awaitable
from functools import partial

from salver.api.grpc.call import GrpcCall, Method
from salver.api.rest.messages import INFERENCE_ROUTES, Reply, RestRequest, Section
from salver.api.tracing.spans import Attributes, Kind, Tracer
from salver.errors import SalverError, clip


def traced_method(path: str, method: Method, tracer: Tracer) -> Method:
    kind = Kind(path[1:], {"rpc.system.name": "grpc", "rpc.method": path[1:]}, _grpc_outcome)

    def handler(data: bytes, call: GrpcCall) -> Awaitable[bytes]:
        return tracer.trace(kind, call, partial(method.handler, data, call))

    return method._replace(handler=handler) if method.inference else method


class TracedSection:
    def __init__(self, section: Section, tracer: Tracer) -> None:
        self._section, self._tracer, self.access_to = section, tracer, section.access_to

    async def answer(self, request: RestRequest) -> Reply:
        route = next((route for ending, route in INFERENCE_ROUTES.items() if request.path.endswith(ending)), None)
        if route is None or request.method != "POST":
            return await self._section.answer(request)
        path = clip(request.path.decode(errors="replace"), 300)
        attributes: Attributes = {"http.request.method": "POST", "http.route": route, "url.path": path}
        kind = Kind(f"POST {route}", attributes, _http_outcome)
        return await self._tracer.trace(kind, request, partial(self._section.answer, request))


def _grpc_outcome(error: SalverError | None) -> Attributes:
    return {"rpc.status_code": "OK" if error is None else error.code.name}


def _http_outcome(error: SalverError | None) -> Attributes:
    return {"http.response.status_code": 200 if error is None else error.http_status}
