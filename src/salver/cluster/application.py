"""The two names that a Ray Serve config file points at."""

from collections.abc import Mapping
from typing import Any

import grpc
from ray import serve

from salver.api.settings import ApiSettings
from salver.cluster.options import read_options
from salver.cluster.replica import Replica
from salver.lifecycle.settings import ServingSettings
from salver.rollout.rollouts import Rollouts
from salver.rollout.settings import RolloutSettings
from salver.server.protocols import Protocols
from salver.serving.service import Service

# Ray's default of 5 would leave the service no waiting requests to merge.
_MAX_ONGOING_REQUESTS = 64


def build(args: Mapping[str, Any]) -> Any:
    """For `import_path`. `args` holds `path` and the flags of `salver serve`, without their dashes."""
    deployment = serve.deployment(Replica, name="Salver", max_ongoing_requests=_MAX_ONGOING_REQUESTS)
    return deployment.bind(*read_options(args))


def add_grpc_methods(_servicer: object, server: grpc.aio.Server) -> None:
    """For `grpc_servicer_functions`. Ray replaces each handler with one that forwards to a replica.

    No handler has a deserializer, so requests stay bytes: the proxy parses nothing, and bytes pickle.
    """
    forwarded: Any = grpc.unary_unary_rpc_method_handler(lambda request, context: b"")
    service = Service(ServingSettings())
    for path in Protocols(service, Rollouts(service, RolloutSettings()), ApiSettings()).grpc.unary:
        _, service_name, method = path.split("/")
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service_name, {method: forwarded})])
