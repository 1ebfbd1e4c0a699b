"""Every protocol that a server speaks, put together for its two ports."""

from collections.abc import Awaitable, Callable

from salver.api.admin import AdminApi
from salver.api.grpc.methods import GrpcMethods
from salver.api.open_inference.grpc import OpenInferenceGrpc
from salver.api.open_inference.rest import OpenInferenceRest
from salver.api.rest.messages import Section
from salver.api.rest.router import RestApi
from salver.api.settings import ApiSettings
from salver.api.tf_serving.grpc import TfServingGrpc
from salver.api.tf_serving.openapi import OpenApi
from salver.api.tf_serving.rest import TfServingRest
from salver.console.routes import Console
from salver.rollout.admin import Admin
from salver.rollout.rollouts import Rollouts
from salver.serving.service import Service


class Protocols:
    def __init__(self, service: Service, rollouts: Rollouts, settings: ApiSettings) -> None:
        methods = TfServingGrpc(service, settings).methods | OpenInferenceGrpc(service, settings).methods
        sections: dict[bytes, Section] = {b"/v1/": TfServingRest(service, settings)}
        sections |= dict.fromkeys((b"/v2", b"/v2/"), OpenInferenceRest(service, settings))
        self.flush_spans: Callable[[], Awaitable[None]] | None = None  # for after the last call
        if settings.trace_endpoint:  # or OpenTelemetry is not even imported
            from salver.api.tracing import TracedSection, Tracer, traced_method

            tracer = Tracer(settings.trace_endpoint)
            methods = {path: traced_method(path, method, tracer) for path, method in methods.items()}
            sections = {start: TracedSection(section, tracer) for start, section in sections.items()}
            self.flush_spans = tracer.close
        sections[b"/openapi.json"] = OpenApi(service.catalog, settings)
        sections[b"/admin/"] = admin = AdminApi(Admin(service, rollouts), settings)
        if settings.console:
            sections |= dict.fromkeys((b"/", b"/console", b"/console/"), Console(service, rollouts, settings))
        self.grpc = GrpcMethods(service, settings, methods | admin.methods)
        self.rest = RestApi(service, settings, sections)
