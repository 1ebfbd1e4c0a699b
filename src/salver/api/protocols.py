"""Every protocol that a server speaks, put together for its two ports."""

from salver.api.admin import AdminApi
from salver.api.console.section import Console
from salver.api.dispatchers import dispatchers
from salver.api.open_inference.grpc import OpenInferenceGrpc
from salver.api.open_inference.rest import OpenInferenceRest
from salver.api.rest_messages import Section
from salver.api.settings import ApiSettings
from salver.api.tf_serving.grpc import TfServingGrpc
from salver.api.tf_serving.rest import TfServingRest
from salver.rollout.admin import Admin
from salver.rollout.rollouts import Rollouts
from salver.serving.service import Service


class Protocols:
    def __init__(self, service: Service, rollouts: Rollouts, settings: ApiSettings) -> None:
        methods = TfServingGrpc(service, settings).methods | OpenInferenceGrpc(service, settings).methods
        admin = AdminApi(Admin(service, rollouts), settings)
        methods |= admin.methods
        sections: dict[bytes, Section] = {b"/v1/": TfServingRest(service, settings), b"/admin/": admin}
        sections |= dict.fromkeys((b"/v2", b"/v2/"), OpenInferenceRest(service, settings))
        if settings.console:
            sections |= dict.fromkeys((b"/", b"/console/"), Console(service, rollouts, settings))
        self.grpc, self.rest = dispatchers(service, settings, methods, sections)
