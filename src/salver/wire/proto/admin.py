"""Where each of the admin API's methods is found, over gRPC and over REST."""

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from salver.wire.proto.pool import POOL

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


def request_class(method: str) -> type[Message]:
    return GetMessageClass(_SERVICE.methods_by_name[method].input_type)


def reply_class(method: str) -> type[Message]:
    return GetMessageClass(_SERVICE.methods_by_name[method].output_type)
