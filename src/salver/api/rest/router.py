"""The REST port: a whole request in, a whole reply out. It does no I/O, so any HTTP server can carry it."""

import asyncio
import re
from collections.abc import Mapping
from functools import lru_cache
from time import monotonic
from urllib.parse import unquote

from salver.api.access import as_salver_error, authenticate, log_access
from salver.api.rest.messages import INFERENCE_ROUTES, JSON, Reply, RestRequest, Section, cors_headers
from salver.api.rest.monitoring import Monitoring
from salver.api.settings import ApiSettings
from salver.errors import Code, InvalidArgument, SalverError
from salver.scheduling.admission import LoopOverflow
from salver.serving.service import Service
from salver.wire.json.replies import error_reply

_INFERENCE_ENDINGS = tuple(INFERENCE_ROUTES)
_MODEL_NAME = re.compile(rb"/v[12]/models/([^/:]+)", re.IGNORECASE)
_NO_CALL = re.compile(rb"/(readyz|v2/health/|console/|favicon|apple-touch-icon)")  # a probe's request, or a browser's
_POSTED_ENDINGS = (*_INFERENCE_ENDINGS, b"/v2/repository/index", b"/load")


class RestApi:
    def __init__(self, service: Service, settings: ApiSettings, sections: Mapping[bytes, Section]) -> None:
        """`sections` go by the start of their paths, up to the second slash if there is one: `/v1/`."""
        self.settings, self._service, self._sections = settings, service, sections
        self._headers, self._monitoring = JSON + cors_headers(settings), Monitoring(service, settings)
        self._section_for = lru_cache(maxsize=256)(self._find_section)
        self._takes_body = lru_cache(maxsize=256)(self._route_takes_body)
        # By path, for this turn of the event loop: the model, the API and the refusal, which is cheaper than decoding.
        self._overflowing: dict[bytes, tuple[str, str, Reply]] = {}

    def _find_section(self, path: bytes) -> Section:
        if path == self._monitoring.metrics_path:
            return self._monitoring
        return self._sections.get(path[: path.find(b"/", 1) + 1 or None].lower(), self._monitoring)

    def _route_takes_body(self, method: str, path: bytes) -> bool:
        if path.startswith(b"/admin/"):
            return self.settings.admin_token is not None and not self.settings.admin_refusal
        return method == "POST" and path[:4].lower() in (b"/v1/", b"/v2/") and path.endswith(_POSTED_ENDINGS)

    def admit(self, request: RestRequest) -> None:
        """For a transport to call before it reads the body. Raises if it is refused, or sets `takes_body`."""
        settings = self.settings
        if (settings.token is not None or settings.admin_token is not None) and request.method != "OPTIONS":
            access = self._section_for(request.path).access_to(request)
            authenticate(settings, request.headers.get(b"authorization", b""), access)
        if request.method in ("POST", "PUT"):
            request.takes_body = self._takes_body(request.method, request.path)

    def needs_task(self, request: RestRequest) -> bool:
        """False for an inference, which a transport may drive by itself."""
        return request.method != "POST" or request.path[:2] != b"/v" or not request.path.endswith(_INFERENCE_ENDINGS)

    def refusal(self, request: RestRequest, error: SalverError) -> Reply:
        """The reply to a request that a transport gave up on."""
        self._record(request, monotonic(), error.code)
        return self._error_reply(error)

    async def answer(self, request: RestRequest) -> Reply:
        """The reply to an admitted request. Never raises."""
        started, code = monotonic(), Code.CANCELLED
        try:
            if request.method == "OPTIONS":
                reply = self._preflight(request)
            elif self._overflowing and request.path in self._overflowing:
                code, (request.model, request.api, reply) = Code.UNAVAILABLE, self._overflowing[request.path]
                return reply
            else:
                reply = await self._section_for(request.path).answer(request)
            code = Code.OK
            return reply
        except Exception as failure:
            # Its traceback holds this frame, and the cycle would keep the body until the next garbage collection.
            error = as_salver_error(failure).with_traceback(None)
            code, reply = error.code, self._error_reply(error)
            if isinstance(error, LoopOverflow):
                self._overflowing[request.path] = request.model, request.api, reply
                asyncio.get_running_loop().call_soon(self._overflowing.clear)
            return reply
        finally:
            self._record(request, started, code)

    def _preflight(self, request: RestRequest) -> Reply:
        if not any(scheme in request.headers.get(b"origin", b"") for scheme in (b"http://", b"https://")):
            raise InvalidArgument("Origin header is missing in CORS preflight.")
        return Reply(200, self._headers, b"")

    def _error_reply(self, error: SalverError) -> Reply:
        challenge = ((b"www-authenticate", b"Bearer"),) if error.code is Code.UNAUTHENTICATED else ()
        return Reply(error.http_status, self._headers + challenge, error_reply(str(error)))

    def _record(self, request: RestRequest, started: float, code: Code) -> None:
        if request.model:
            self._service.count(request.model, request.version, request.api, "REST", started, code)
        elif code is not Code.OK and not _NO_CALL.match(request.path):
            named = _MODEL_NAME.match(request.path)
            self._service.count_stray(unquote(named[1]) if named else "", "REST", code)
        if self.settings.access_log:
            method = f"{request.method} {request.path.decode(errors='replace')}"
            log_access("rest", method, request.model, started, code, request.peer)
