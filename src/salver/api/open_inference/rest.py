"""The protocol over REST, under /v2."""

from time import monotonic
from typing import Any

import orjson

from salver.api.access import Access, missing_for
from salver.api.open_inference import descriptions
from salver.api.open_inference.inference import LARGE_REQUEST_BYTES, Target, infer, target_of
from salver.api.open_inference.repository import load_or_unload
from salver.api.open_inference.routes import Route, refusal_of, route_for
from salver.api.rest.messages import JSON, Reply, RestRequest, cors_headers
from salver.api.settings import ApiSettings
from salver.errors import FailedPrecondition, InvalidArgument, clip
from salver.serving.decode_pool import ON_THE_LOOP
from salver.serving.service import Service
from salver.wire.compression import inflate
from salver.wire.open_inference.document import read_document
from salver.wire.open_inference.rest import read_request, write_reply

_JSON_LENGTH = b"inference-header-content-length"
_PROBES = (b"/v2/health/live", b"/v2/health/ready")
_ALL_STATISTICS = b"/v2/models/stats"
_MAX_OPTIONS_BYTES = 4096
_ABOUT_A_MODEL = {
    "ready": descriptions.model_ready,
    "metadata": descriptions.model_metadata,
    "config": descriptions.model_config,
}


class OpenInferenceRest:
    def __init__(self, service: Service, settings: ApiSettings) -> None:
        self._catalog, self._readiness, self._settings = service.catalog, service.readiness, settings
        self._service = service
        self._decode_pool, self._max_filled = service.decode_pool, service.settings.engines.max_filled_bytes
        self._json_headers = JSON + cors_headers(settings)
        self._binary_headers = ((b"content-type", b"application/octet-stream"), *cors_headers(settings))

    def access_to(self, request: RestRequest) -> Access:
        if request.path.startswith(b"/v2/repository/models/"):
            return Access.ADMINS
        return Access.ANYONE if request.method in ("GET", "HEAD") and request.path in _PROBES else Access.CALLERS

    async def answer(self, request: RestRequest) -> Reply:
        route = route_for(request.method, request.path)
        if route.action == "infer":
            return await self._infer(request, self._target(route, request))
        if route.action in ("load", "unload"):
            overrides = route.action == "load" and bool(_options(request.body).get("parameters"))
            await load_or_unload(self._service, self._settings, route.action, route.name, overrides)
            return Reply(200, self._json_headers, b"{}")
        if route.action in ("metadata", "config") and request.path != _ALL_STATISTICS:
            await self._catalog.reach(self._target(route, request).selector, None)
        return Reply(200, self._json_headers, orjson.dumps(self._describe(route, request)))

    def _target(self, route: Route, request: RestRequest) -> Target:
        target = target_of(self._catalog, route.name, route.version)
        request.model, request.api = target.selector.name, route.action
        return target

    async def _infer(self, call: RestRequest, target: Target) -> Reply:
        timeout = self._settings.rest_timeout
        deadline = None if timeout is None else monotonic() + timeout
        if _is_compressed(call):
            limit = self._settings.max_inflated_bytes
            call.body = await self._decode_pool.run(inflate, len(call.body), deadline, call.body, limit)
        size = len(call.body)
        async with (
            self._decode_pool.turn("infer", size, deadline) if size > LARGE_REQUEST_BYTES else ON_THE_LOOP as run
        ):
            request = await run(read_request, call.body, call.headers.get(_JSON_LENGTH), self._max_filled)
        call.body = b""  # a queue counts only the inputs, which may be far smaller
        content, json_length = await infer(self._catalog, target, request, call, deadline, write_reply)
        if json_length is None:
            return Reply(200, self._json_headers, content)
        return Reply(200, (*self._binary_headers, (_JSON_LENGTH, b"%d" % json_length)), content)

    def _describe(self, route: Route, request: RestRequest) -> object:
        """The protocol needs only a probe's status, but KServe's own client reads its body."""
        match route.action:
            case "live":
                return {"live": True}
            case "server_ready":
                missing = missing_for(self._readiness, self._settings, request.headers)
                if objection := self._readiness.objection():  # the protocol says "not ready" with a 4xx
                    raise FailedPrecondition(" ".join([objection, *missing]))
                return {"ready": True, "missing": missing} if missing else {"ready": True}
            case "server":
                return descriptions.server_metadata()
            case "index":
                return descriptions.repository_index(self._catalog, _only_ready(request.body))
        if request.path == _ALL_STATISTICS and not self._catalog.knows(route.name):
            raise refusal_of(_ALL_STATISTICS.decode())
        return _ABOUT_A_MODEL[route.action](self._catalog, self._target(route, request))


def _is_compressed(request: RestRequest) -> bool:
    encoding = request.headers.get(b"content-encoding", b"").strip().lower().decode(errors="replace")
    if encoding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise InvalidArgument(f"Content-Encoding '{clip(encoding)}' is not supported. Use gzip or deflate.")
    return encoding not in ("", "identity")


def _options(body: bytes) -> dict[str, Any]:
    options = read_document(body or b"{}") if len(body) <= _MAX_OPTIONS_BYTES else None
    if type(options) is not dict:
        raise InvalidArgument('Send no body, or a small JSON object such as {"ready": true}.')
    return options


def _only_ready(body: bytes) -> bool:
    ready = _options(body).get("ready", False)
    if type(ready) is not bool:
        raise InvalidArgument('Send no body for every version, or {"ready": true} for those that take requests.')
    return ready
