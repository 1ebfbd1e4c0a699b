"""The protocol over gRPC."""

from salver.api.grpc_call import Method
from salver.api.settings import ApiSettings
from salver.serving.service import Service


class OpenInferenceGrpc:
    def __init__(self, service: Service, settings: ApiSettings) -> None:
        self.methods: dict[str, Method] = {}
