"""Health checks and metrics over REST, and the answer to a path that nothing serves."""

import gzip
import re

import orjson

from salver.api.access import Access, missing_for
from salver.api.rest.messages import JSON, Headers, Reply, RestRequest
from salver.api.settings import ApiSettings
from salver.errors import NotFound, Unavailable, clip
from salver.serving.service import Service
from salver.system.background import on_own_thread
from salver.telemetry.prometheus import exposition

_TEXT: Headers = ((b"content-type", b"text/plain"),)
_WORTH_COMPRESSING, _TAKES_GZIP = 1024, re.compile(rb"gzip(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)
_HEALTH_PATHS = (b"/healthz", b"/readyz", b"/readyz/all")
_OK = Reply(200, JSON, b'{"status":"ok"}')


class Monitoring:
    def __init__(self, service: Service, settings: ApiSettings) -> None:
        self._service, self._settings = service, settings
        self.metrics_path = settings.metrics_path and settings.metrics_path.encode()

    def access_to(self, request: RestRequest) -> Access:
        probe = request.method in ("GET", "HEAD") and request.path in _HEALTH_PATHS
        return Access.ANYONE if probe and request.path != self.metrics_path else Access.CALLERS

    async def answer(self, request: RestRequest) -> Reply:
        if request.path == self.metrics_path:
            text = exposition(self._service.metrics.families, await self._service.peers.metrics())
            if len(text) < _WORTH_COMPRESSING or not _TAKES_GZIP.search(request.headers.get(b"accept-encoding", b"")):
                return Reply(200, _TEXT, text)
            return Reply(200, (*_TEXT, (b"content-encoding", b"gzip")), await on_own_thread(gzip.compress, text, 1))
        if request.path not in _HEALTH_PATHS:
            path = clip(request.path.decode(errors="replace"))
            metrics = f", and the metrics are at {self.metrics_path.decode()}" if self.metrics_path else ""
            raise NotFound(f"Nothing is served at {path}. The API is under /v1/models{metrics}.")
        return _OK if request.path == b"/healthz" else self._readiness(request)

    def _readiness(self, request: RestRequest) -> Reply:
        readiness = self._service.readiness
        missing = missing_for(readiness, self._settings, request.headers)
        if objection := readiness.objection(every_model=request.path == b"/readyz/all"):
            raise Unavailable(" ".join([objection, *missing]))
        return Reply(200, JSON, orjson.dumps({"status": "degraded", "missing": missing})) if missing else _OK
