"""The admin API's messages, and where each of its methods is found over gRPC and over REST."""

from typing import Any

from salver.wire.messages import POOL, message_class

_SERVICE = POOL.FindServiceByName("salver.admin.v1.Admin")
GRPC_PREFIX = f"/{_SERVICE.full_name}/"
# A name in braces is a field of the request. Its other fields are the JSON body.
REST_ROUTES = {
    "GetConfig": ("GET", "/admin/v1/config"),
    "AddModel": ("PUT", "/admin/v1/models/{model_name}"),
    "RemoveModel": ("DELETE", "/admin/v1/models/{model_name}"),
    "SetLabel": ("PUT", "/admin/v1/models/{model_name}/labels/{label}"),
    "RemoveLabel": ("DELETE", "/admin/v1/models/{model_name}/labels/{label}"),
    "SetCanary": ("PUT", "/admin/v1/models/{model_name}/canary"),
    "RemoveCanary": ("DELETE", "/admin/v1/models/{model_name}/canary"),
    "ListRollouts": ("GET", "/admin/v1/rollouts"),
    "Promote": ("POST", "/admin/v1/models/{model_name}/versions/{version}:promote"),
}

Canary = message_class("salver.admin.v1.Canary")
CanaryConfig = message_class("salver.admin.v1.CanaryConfig")
Config = message_class("salver.admin.v1.Config")
Nothing = message_class("salver.admin.v1.Nothing")
RolloutReport = message_class("salver.admin.v1.RolloutReport")
Rollouts = message_class("salver.admin.v1.Rollouts")


def request_class(method: str) -> Any:
    return message_class(_SERVICE.methods_by_name[method].input_type.full_name)


def reply_class(method: str) -> Any:
    return message_class(_SERVICE.methods_by_name[method].output_type.full_name)
