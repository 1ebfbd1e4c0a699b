"""What answers on each port. With tracing off, OpenTelemetry is not even imported."""

from collections.abc import Mapping

from salver.api.grpc_call import Method
from salver.api.grpc_methods import GrpcMethods
from salver.api.rest import RestApi
from salver.api.rest_messages import Section
from salver.api.settings import ApiSettings
from salver.api.tracing.endpoint import traces_url
from salver.serving.service import Service


def dispatchers(
    service: Service, settings: ApiSettings, methods: Mapping[str, Method], sections: Mapping[bytes, Section]
) -> tuple[GrpcMethods, RestApi]:
    """With tracing on, the service gains the operation `stop_tracing`, to be awaited after the last call."""
    url = traces_url(settings.trace_endpoint)
    if not url:
        return GrpcMethods(service, settings, methods), RestApi(service, settings, sections)
    from salver.api.tracing.ports import TracedGrpcMethods, TracedRestApi
    from salver.api.tracing.spans import Tracer

    tracer = Tracer(url)
    service.operations["stop_tracing"] = tracer.close
    return TracedGrpcMethods(service, settings, methods, tracer), TracedRestApi(service, settings, sections, tracer)
