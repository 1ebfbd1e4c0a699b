"""The REST API: a whole request in, a whole reply out. It does no I/O, so any HTTP server can carry it."""

import asyncio
from operator import attrgetter
from time import monotonic

import orjson

from salver.api.access import as_salver_error, authenticate, log_access
from salver.api.rest_messages import JSON, Headers, Reply, RestRequest
from salver.api.rest_routes import route_for
from salver.api.settings import ApiSettings
from salver.errors import Code, InvalidArgument, NotFound, SalverError, Unavailable, clip
from salver.savedmodel.signatures import DEFAULT_SIGNATURE
from salver.serving.catalog import Selector
from salver.serving.prometheus import exposition
from salver.serving.service import Service
from salver.wire import json_replies
from salver.wire.compression import inflate
from salver.wire.json_examples import ExamplesBody
from salver.wire.json_fast import read_predict_body

_TEXT: Headers = ((b"content-type", b"text/plain"),)
_CORS: Headers = ((b"access-control-allow-origin", b"*"), (b"access-control-allow-methods", b"POST, GET"))
_HEALTH_PATHS = (b"/healthz", b"/readyz")
# Larger bodies are read, and larger replies written, on a thread, so that small requests do not wait behind them.
_LARGE_BODY_BYTES = 1 << 20
_LARGE_REPLY_VALUES = 100_000
_size = attrgetter("size")


class RestApi:
    def __init__(self, service: Service, settings: ApiSettings) -> None:
        self.settings, self._service, self._timeout = settings, service, settings.rest_timeout
        allowed = b"Content-Type" if settings.token is None else b"Content-Type, Authorization"
        self._headers = (*JSON, *_CORS, (b"access-control-allow-headers", allowed)) if settings.cors else JSON
        self._metrics_path = settings.metrics_path and settings.metrics_path.encode()

    def admit(self, request: RestRequest) -> None:
        """For a transport to call before it reads the body. Raises if the request is refused."""
        if self.settings.token is None or request.method == "OPTIONS":
            return
        if request.method == "POST" or request.path not in _HEALTH_PATHS:
            authenticate(self.settings, request.headers.get(b"authorization", b""))

    def needs_task(self, request: RestRequest) -> bool:
        """False for an inference, which a transport may drive by itself."""
        return request.method != "POST" or request.path[:4] != b"/v1/"

    def refusal(self, request: RestRequest, error: SalverError) -> Reply:
        """The reply to a request that a transport gave up on."""
        self._record(request, "", monotonic(), error.code)
        return self._error_reply(error)

    async def answer(self, request: RestRequest) -> Reply:
        """The reply to an admitted request. Never raises."""
        started, api, code = monotonic(), "", Code.CANCELLED
        try:
            if request.path[:4].lower() != b"/v1/" or request.method == "OPTIONS" or request.path == self._metrics_path:
                reply = await self._answer_outside_api(request)
            else:
                action, selector = route_for(request.method, request.path)
                request.model = selector.name
                if request.method == "POST":
                    api, body = action, request.body
                    if b"content-encoding" in request.headers:
                        body = await self._decoded(request)
                    deadline = None if self._timeout is None else started + self._timeout
                    run = self._predict if action == "predict" else self._run_examples
                    reply = Reply(200, self._headers, await run(action, selector, body, deadline))
                else:
                    reply = Reply(200, self._headers, orjson.dumps(await self._describe(action, selector)))
            code = Code.OK
            return reply
        except Exception as failure:
            error = as_salver_error(failure)
            code = error.code
            return self._error_reply(error)
        finally:
            self._record(request, api, started, code)

    def _error_reply(self, error: SalverError) -> Reply:
        challenge = ((b"www-authenticate", b"Bearer"),) if error.code is Code.UNAUTHENTICATED else ()
        return Reply(error.http_status, self._headers + challenge, json_replies.error_reply(str(error)))

    def _record(self, request: RestRequest, api: str, started: float, code: Code) -> None:
        if request.model:
            self._service.count(request.model, api, "REST", started, code)
        if self.settings.access_log:
            method = f"{request.method} {request.path.decode(errors='replace')}"
            log_access("rest", method, request.model, started, code, request.peer)

    async def _decoded(self, request: RestRequest) -> bytes:
        if b"gzip" not in request.headers[b"content-encoding"].lower():
            return request.body
        return await asyncio.to_thread(inflate, request.body, self.settings.max_inflated_bytes)

    async def _predict(self, action: str, selector: Selector, body: bytes, deadline: float | None) -> bytes:
        large = len(body) > _LARGE_BODY_BYTES
        parsed = await asyncio.to_thread(read_predict_body, body) if large else read_predict_body(body)
        signature, in_rows = parsed.signature_name or DEFAULT_SIGNATURE, parsed.in_rows
        with self._service.catalog.find(selector) as servable:
            expected = servable.expected_inputs(signature)
            inputs = await asyncio.to_thread(parsed.tensors, expected) if large else parsed.tensors(expected)
            del parsed  # it holds several times the size of the body
            outputs = await servable.predict(signature, inputs, (), deadline)
        if sum(map(_size, outputs.values())) > _LARGE_REPLY_VALUES:
            return await asyncio.to_thread(json_replies.predict_reply, outputs, in_rows)
        return json_replies.predict_reply(outputs, in_rows)

    async def _run_examples(self, action: str, selector: Selector, body: bytes, deadline: float | None) -> bytes:
        large = len(body) > _LARGE_BODY_BYTES // 16
        parsed = await asyncio.to_thread(ExamplesBody, body) if large else ExamplesBody(body)
        signature = parsed.signature_name or DEFAULT_SIGNATURE
        try:
            servable = self._service.catalog.find(selector)
        except SalverError:
            await asyncio.to_thread(parsed.examples)  # a fault in the body is reported first
            raise
        with servable:
            floats = servable.float_features(signature)
            examples = await asyncio.to_thread(parsed.examples, floats) if large else parsed.examples(floats)
            if action == "classify":
                return json_replies.classify_reply(*await servable.classify(signature, examples, deadline))
            return json_replies.regress_reply(await servable.regress(signature, examples, deadline))

    async def _describe(self, action: str, selector: Selector) -> object:
        if action == "list":
            return {"models": self._service.catalog.names()}
        if action == "status":
            return json_replies.message_as_json(await self._service.status(selector))
        servable = self._service.catalog.find(selector)
        return {
            "model_spec": {"name": servable.name, "signature_name": "", "version": str(servable.version)},
            "metadata": {"signature_def": json_replies.message_as_json(servable.model.signature_map)},
        }

    async def _answer_outside_api(self, request: RestRequest) -> Reply:
        if request.method == "OPTIONS":
            if not any(scheme in request.headers.get(b"origin", b"") for scheme in (b"http://", b"https://")):
                raise InvalidArgument("Origin header is missing in CORS preflight.")
            return Reply(200, self._headers, b"")
        if request.path == self._metrics_path:
            return Reply(200, _TEXT, exposition(self._service.metrics.families, await self._service.peers.metrics()))
        if request.path not in _HEALTH_PATHS:
            path = clip(request.path.decode(errors="replace"))
            raise NotFound(f"Nothing is served at {path}. The API is under /v1/models.")
        if request.path == b"/readyz" and self._service.stopping.is_set():
            raise Unavailable("The server is shutting down.")
        return Reply(200, JSON, b'{"status":"ok"}')
