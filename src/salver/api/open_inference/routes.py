"""The protocol's REST paths."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from salver.api.open_inference.unsupported import UNSUPPORTED
from salver.errors import InvalidArgument, NotFound, SalverError, Unimplemented, clip

_SERVER_ACTIONS = {
    "/v2": "server",
    "/v2/": "server",
    "/v2/health/live": "live",
    "/v2/health/ready": "server_ready",
    "/v2/repository/index": "index",
}
_MODEL = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(?:/(ready|config|infer))?")
_POSTED = ("infer", "index")
_FORMS = "GET /v2/health/ready, GET /v2/models/NAME, or POST /v2/models/NAME[/versions/N]/infer"


class Route(NamedTuple):
    action: str  # one of the server's above, or a model's: "metadata", "ready", "config" or "infer"
    name: str = ""
    version: str = ""


@lru_cache(maxsize=256)
def route_for(method: str, raw_path: bytes) -> Route:
    """Names are percent-decoded only after the path has matched, so they can hold `/`."""
    path = raw_path.decode(errors="replace")
    if path in _SERVER_ACTIONS:
        route = Route(_SERVER_ACTIONS[path])
    elif match := _MODEL.fullmatch(path):
        route = Route(match[3] or "metadata", unquote(match[1]), unquote(match[2] or ""))
    else:
        raise refusal_of(path)
    allowed = ("POST",) if route.action in _POSTED else ("GET", "HEAD")
    if method not in allowed:
        raise InvalidArgument(f"{clip(path, 200)} takes {allowed[0]}, not {clip(method)}. Use {_FORMS}.")
    return route


def refusal_of(path: str) -> SalverError:
    for extension in UNSUPPORTED:
        if re.fullmatch(f"/v2/{extension.paths}", path):
            return Unimplemented(extension.advice)
    return NotFound(f"Nothing is served at {clip(path, 200)}. Use {_FORMS}.")
