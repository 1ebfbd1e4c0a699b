"""TF Serving's REST API, under /v1."""

import re
import sys
from collections.abc import Awaitable, Callable
from functools import lru_cache
from time import monotonic
from typing import TypeAlias
from urllib.parse import unquote

import orjson

from salver.api.access import Access
from salver.api.rest.messages import JSON, Reply, RestRequest, cors_headers
from salver.api.settings import ApiSettings
from salver.api.tf_serving.file_body import file_input, is_file
from salver.errors import InvalidArgument, SalverError, clip
from salver.model.composites import joined
from salver.savedmodel.signatures import DEFAULT_SIGNATURE, FEATURES_HEADER
from salver.scheduling.jobs import Outputs
from salver.servables.catalog import Selector
from salver.servables.reply_writing import written
from salver.servables.servable import Servable
from salver.serving.decode_pool import ON_THE_LOOP
from salver.serving.service import Service
from salver.wire.compression import inflate
from salver.wire.json import replies as json_replies
from salver.wire.json.examples import ExamplesBody
from salver.wire.json.fast import read_predict_body
from salver.wire.json.limits import check_json
from salver.wire.json.predict import Expected

_MODEL = r"(?i:/v1/models)/([^/:]+)(?:(?i:/versions/)([0-9]+)|(?i:/labels/)([^/:]+))?"
_PATHS = {
    "GET": re.compile(rf"{_MODEL}(?i:/(metadata))?"),
    "POST": re.compile(rf"{_MODEL}:(predict|classify|regress)"),
}
_VERSION_HEADER = b"salver-model-version"
_LIST = re.compile(r"(?i:/v1/models)")
_FORMS = "GET /v1/models/NAME, GET /v1/models/NAME/metadata, or POST /v1/models/NAME:predict (:classify, :regress)"
_Infer: TypeAlias = Callable[[RestRequest, Selector, float | None], Awaitable[Reply]]
# Larger bodies are read on a thread, so that small requests do not wait behind them.
_LARGE_BODY_BYTES, _LARGE_EXAMPLES_BYTES = 1 << 20, 64 << 10


@lru_cache(maxsize=256)
def _route_for(method: str, raw_path: bytes) -> tuple[str, Selector]:
    """The action and its model. A name is percent-decoded after the match, so it can hold `/` and `:`."""
    path = raw_path.decode(errors="replace")
    if method == "GET" and _LIST.fullmatch(path):
        return "list", Selector("")
    match = _PATHS[method].fullmatch(path) if method in _PATHS else None
    if match is None:
        raise InvalidArgument(f"Malformed request: {clip(method)} {clip(path, 200)}. Use {_FORMS}.")
    name, digits, label, action = match.groups()
    if digits is not None and (len(digits.lstrip("0")) > 19 or int(digits[-19:]) >= 2**63):
        raise InvalidArgument(f"Failed to convert version: {clip(digits)} is beyond a 64-bit integer.")
    selector = Selector(unquote(name), None if digits is None else int(digits[-19:]), label and unquote(label))
    return (action or "status").lower(), selector


def _reply(servable: Servable, signature: str, outputs: Outputs, in_rows: bool) -> Awaitable[bytes]:
    if (whole := servable.model.wholes.get(signature)) is None:
        return written(outputs.values(), json_replies.predict_reply, outputs, in_rows)
    return written(outputs.values(), lambda: json_replies.uneven_reply(joined(whole, outputs), in_rows))


class TfServingRest:
    def __init__(self, service: Service, settings: ApiSettings) -> None:
        self._service, self._settings, self._timeout = service, settings, settings.rest_timeout
        self._headers = JSON + cors_headers(settings)
        self._headers_of = lru_cache(256)(lambda version: (*self._headers, (_VERSION_HEADER, b"%d" % version)))
        self._max_filled = service.settings.engines.max_filled_bytes
        self._decode_pool = service.decode_pool

    def access_to(self, request: RestRequest) -> Access:
        return Access.CALLERS

    def answer(self, request: RestRequest) -> Awaitable[Reply]:
        action, selector = _route_for(request.method, request.path)
        request.model = selector.name
        if request.method != "POST":
            return self._describe(request, action, selector)
        request.api, deadline = action, None if self._timeout is None else monotonic() + self._timeout
        infer = self._predict if action == "predict" else self._run_examples
        if b"gzip" in request.headers.get(b"content-encoding", b"").lower():
            return self._inflated(infer, request, selector, deadline)
        return infer(request, selector, deadline)

    async def _inflated(self, infer: _Infer, request: RestRequest, selector: Selector, deadline: float | None) -> Reply:
        limit = self._settings.max_inflated_bytes
        request.body = await self._decode_pool.run(inflate, len(request.body), deadline, request.body, limit)
        return await infer(request, selector, deadline)

    async def _predict(self, request: RestRequest, selector: Selector, deadline: float | None) -> Reply:
        reach = self._service.catalog.reach
        if request.body[:1] != b"{" and is_file(request):
            return await self._predict_on_file(request, selector, deadline)
        await reach(selector, deadline)
        if len(request.body) <= _LARGE_BODY_BYTES:
            parsed = read_predict_body(request.body, self._max_filled)
            servable, signature, expected = self._choose(request, selector, parsed.signature_name)
            inputs = parsed.tensors(expected)
        else:
            async with self._decode_pool.turn("predict", len(request.body), deadline, holds_gil=True) as on_thread:
                parsed = await on_thread(read_predict_body, request.body, self._max_filled)
                await reach(selector, deadline)  # it may have been unloaded meanwhile
                servable, signature, expected = self._choose(request, selector, parsed.signature_name)
                with servable:
                    inputs = await on_thread(parsed.tensors, expected)
        in_rows, request.body = parsed.in_rows, b""  # a queue counts only the inputs, which may be far smaller
        del parsed
        with servable:
            outputs = await servable.predict(signature, inputs, (), deadline)
        return Reply(200, self._headers_of(servable.version), await _reply(servable, signature, outputs, in_rows))

    async def _predict_on_file(self, request: RestRequest, selector: Selector, deadline: float | None) -> Reply:
        await self._service.catalog.reach(selector, deadline)
        with self._service.catalog.choose(selector) as servable:
            request.version = servable.version
            signature, inputs, is_batch = file_input(servable, request.body)
            outputs = await servable.predict(signature, inputs, (), deadline)
        in_rows = is_batch and all(each.shape[:1] == (1,) for each in outputs.values())
        return Reply(200, self._headers_of(servable.version), await _reply(servable, signature, outputs, in_rows))

    def _choose(self, request: RestRequest, selector: Selector, signature: str) -> tuple[Servable, str, Expected]:
        try:
            servable, signature = self._service.catalog.choose(selector), signature or DEFAULT_SIGNATURE
            request.version = servable.version
            return servable, signature, servable.expected_inputs(signature)
        except SalverError:
            check_json(request.body, sys.maxsize)  # depth comes first, and the fast reader has not yet looked at it
            raise

    async def _run_examples(self, request: RestRequest, selector: Selector, deadline: float | None) -> Reply:
        large = (size := len(request.body)) > _LARGE_EXAMPLES_BYTES
        async with self._decode_pool.turn("examples", size, deadline) if large else ON_THE_LOOP as call:
            parsed = await call(ExamplesBody, request.body, self._max_filled)
            signature = parsed.signature_name or DEFAULT_SIGNATURE
            try:
                await self._service.catalog.reach(selector, deadline)
                servable = self._service.catalog.choose(selector)
            except SalverError:
                await call(parsed.examples)  # a fault in the body is reported first
                raise
            request.version = servable.version
            with servable:
                examples = await call(servable.read_examples, signature, parsed)
        request.body = b""
        del parsed
        with servable:
            if request.api == "classify":
                classes = await servable.classify(signature, examples, deadline)
                writing = written(classes, json_replies.classify_reply, *classes)
            else:
                values = await servable.regress(signature, examples, deadline)
                writing = written([values], json_replies.regress_reply, values)
        return Reply(200, self._headers_of(servable.version), await writing)

    async def _describe(self, request: RestRequest, action: str, selector: Selector) -> Reply:
        return Reply(200, self._headers, orjson.dumps(await self._description(request, action, selector)))

    async def _description(self, request: RestRequest, action: str, selector: Selector) -> object:
        if action == "list":
            return {"models": self._service.catalog.names()}
        if action == "status":
            return json_replies.message_as_json(await self._service.status(selector))
        await self._service.catalog.reach(selector, None)
        servable = self._service.catalog.find(selector)
        maps = servable.model.metadata(FEATURES_HEADER.encode() in request.headers)
        return {
            "model_spec": {"name": servable.name, "signature_name": "", "version": str(servable.version)},
            "metadata": {field: json_replies.message_as_json(each) for field, each in maps.items()},
        }
