"""The admin API over gRPC, and over REST under /admin."""

import re
from functools import partial
from urllib.parse import unquote

import orjson
from google.protobuf.json_format import ParseDict, ParseError

from salver.api.access import Access
from salver.api.grpc.call import GrpcCall, Method, parse
from salver.api.rest.messages import JSON, Reply, RestRequest
from salver.api.settings import ApiSettings
from salver.errors import InvalidArgument, NotFound, clip, listing
from salver.rollout.admin import Admin
from salver.wire.json.replies import message_as_json
from salver.wire.proto.admin import GRPC_PREFIX, REST_ROUTES, request_class
from salver.wire.proto.messages import Message
from salver.wire.text import as_text

_PATHS = {name: re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path)) for name, (_, path) in REST_ROUTES.items()}
_NO_TOKEN = "The admin API is off. Start the server with --admin_token_file, or set SALVER_ADMIN_TOKEN."


class AdminApi:
    def __init__(self, admin: Admin, settings: ApiSettings) -> None:
        self._admin = admin
        self._refusal = settings.admin_refusal or (_NO_TOKEN if settings.admin_token is None else "")
        self.methods = {GRPC_PREFIX + name: Method(partial(self._over_grpc, name), Access.ADMINS) for name in _PATHS}

    def access_to(self, request: RestRequest) -> Access:
        return Access.ADMINS

    async def answer(self, request: RestRequest) -> Reply:
        self._require_on()
        method, in_path = _route(request.method, request.path.decode(errors="replace"))
        reply = await self._admin.call(method, _message(method, request.body, in_path))
        return Reply(200, JSON, orjson.dumps(message_as_json(reply)))

    async def _over_grpc(self, method: str, data: bytes, call: GrpcCall) -> bytes:
        self._require_on()
        return (await self._admin.call(method, parse(request_class(method), data))).SerializeToString()

    def _require_on(self) -> None:
        if self._refusal:
            raise NotFound(self._refusal)


def _route(verb: str, path: str) -> tuple[str, dict[str, str]]:
    for method, pattern in _PATHS.items():
        if REST_ROUTES[method][0] == verb and (match := pattern.fullmatch(path)):
            return method, {field: unquote(value) for field, value in match.groupdict().items()}
    routes = ", ".join(" ".join(route) for route in REST_ROUTES.values())
    raise NotFound(f"The admin API has no {clip(verb)} {clip(path, 200)}. It has {routes}.")


def _message(method: str, body: bytes, in_path: dict[str, str]) -> Message:
    message = request_class(method)()
    try:
        fields = orjson.loads(as_text(body, "strict") or "{}")
        if not isinstance(fields, dict):
            raise ParseError("the body is not a JSON object")
        return ParseDict(fields | in_path, message)
    except (ValueError, TypeError, ParseError) as error:
        allowed = listing(message.DESCRIPTOR.fields_by_name.keys() - in_path.keys()) or "none"
        problem = clip(str(error).partition("\n")[0], 300).rstrip(".")
        raise InvalidArgument(f"Cannot read the request: {problem}. The body's fields are: {allowed}.") from None
