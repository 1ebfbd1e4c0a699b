"""The protocol's REST paths, and what to do in place of each of Triton's extensions that Salver lacks."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from salver.errors import InvalidArgument, NotFound, SalverError, Unimplemented, clip
from salver.wire.open_inference.request import NO_SHARED_MEMORY

_SERVER_ACTIONS = {
    "/v2": "server",
    "/v2/": "server",
    "/v2/health/live": "live",
    "/v2/health/ready": "server_ready",
    "/v2/repository/index": "index",
}
_MODEL = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(?:/(ready|config|infer))?")
_REPOSITORY = re.compile(r"/v2/repository/models/([^/]+)/(load|unload)")
_POSTED = ("infer", "index", "load", "unload")
_FORMS = "GET /v2/health/ready, GET /v2/models/NAME, or POST /v2/models/NAME[/versions/N]/infer"


class Extension(NamedTuple):
    methods: tuple[str, ...]  # over gRPC
    paths: str  # over REST: a pattern for what follows /v2/
    advice: str


_SHARED_MEMORY = tuple(
    f"{place}SharedMemory{verb}" for place in ("System", "Cuda") for verb in ("Status", "Register", "Unregister")
)
UNSUPPORTED = (
    Extension(_SHARED_MEMORY, r"(system|cuda)sharedmemory/.*", NO_SHARED_MEMORY),
    Extension(
        ("ModelStatistics",),
        r"models/(.*/)?stats",
        "Statistics are not supported. Scrape the Prometheus metrics on the REST port.",
    ),
    Extension(
        ("TraceSetting",),
        r"(models/.*/)?trace/setting",
        "Trace settings are not supported. Start the server with --trace_endpoint.",
    ),
    Extension(("LogSettings",), r"logging", "Log settings are not supported. Start the server with --access_log."),
    Extension((), r"models/.*/generate(_stream)?", "The generate extension is not supported. Use /infer."),
)


class Route(NamedTuple):
    action: str  # one of the server's above, or a model's: "metadata", "ready", "config", "infer", "load" or "unload"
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
    elif match := _REPOSITORY.fullmatch(path):
        route = Route(match[2], unquote(match[1]))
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
