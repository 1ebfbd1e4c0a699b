"""TF Serving's REST API, under /v1."""

import asyncio
import sys
from collections.abc import Awaitable
from contextlib import ExitStack
from functools import partial
from operator import attrgetter
from time import monotonic

import orjson

from salver.api.access import Access
from salver.api.rest_messages import JSON, Reply, RestRequest, cors_headers
from salver.api.settings import ApiSettings
from salver.api.sizes import inflate_body
from salver.api.tf_serving.routes import route_for
from salver.errors import SalverError
from salver.savedmodel.signatures import DEFAULT_SIGNATURE
from salver.serving.catalog import Selector
from salver.serving.intake import ON_THE_LOOP
from salver.serving.servable import Servable
from salver.serving.service import Service
from salver.wire import json_replies
from salver.wire.dtypes import Array
from salver.wire.json_examples import ExamplesBody
from salver.wire.json_fast import read_predict_body
from salver.wire.json_limits import check_json
from salver.wire.json_predict import Expected
from salver.wire.limits import check_reply_size

# Larger bodies are read, and larger replies written, on a thread, so that small requests do not wait behind them.
_LARGE_BODY_BYTES = 1 << 20
_LARGE_REPLY_VALUES = 100_000
_size = attrgetter("size")


class TfServingRest:
    def __init__(self, service: Service, settings: ApiSettings) -> None:
        self._service, self._settings, self._timeout = service, settings, settings.rest_timeout
        self._headers = JSON + cors_headers(settings)
        self._max_filled = service.settings.engines.max_filled_bytes
        self._intake = service.intake

    def access_to(self, request: RestRequest) -> Access:
        return Access.CALLERS

    def answer(self, request: RestRequest) -> Awaitable[Reply]:
        action, selector = route_for(request.method, request.path)
        request.model = selector.name
        if request.method != "POST":
            return self._describe(action, selector)
        request.api, deadline = action, None if self._timeout is None else monotonic() + self._timeout
        small = len(request.body) <= _LARGE_BODY_BYTES and b"content-encoding" not in request.headers
        if small and action == "predict":
            return self._predict_small(request, selector, deadline)
        return self._infer(request, selector, deadline)

    async def _infer(self, request: RestRequest, selector: Selector, deadline: float | None) -> Reply:
        if b"gzip" in request.headers.get(b"content-encoding", b"").lower():
            await inflate_body(request, self._settings, self._intake, deadline)
        run = self._predict if request.api == "predict" else self._run_examples
        return Reply(200, self._headers, await run(request, selector, deadline))

    async def _predict_small(self, request: RestRequest, selector: Selector, deadline: float | None) -> Reply:
        """As `_predict`, with no step that could wait for a thread. Most requests are small, and those steps add up."""
        parsed = read_predict_body(request.body, self._max_filled)
        signature, in_rows = parsed.signature_name or DEFAULT_SIGNATURE, parsed.in_rows
        servable, expected = self._choose(request, selector, signature)
        with servable:
            inputs = parsed.tensors(expected)
            del parsed  # it holds several times the size of the body
            outputs = await servable.predict(signature, inputs, (), deadline)
        if sum(map(_size, outputs.values())) > _LARGE_REPLY_VALUES:
            return Reply(200, self._headers, await _large_reply(outputs, in_rows))
        return Reply(200, self._headers, json_replies.predict_reply(outputs, in_rows))

    async def _predict(self, request: RestRequest, selector: Selector, deadline: float | None) -> bytes:
        large = (size := len(request.body)) > _LARGE_BODY_BYTES
        with ExitStack() as borrowed:
            async with self._intake.turn("predict", size, deadline) if large else ON_THE_LOOP as call:
                parsed = await call(read_predict_body, request.body, self._max_filled)
                signature, in_rows = parsed.signature_name or DEFAULT_SIGNATURE, parsed.in_rows
                servable, expected = self._choose(request, selector, signature)
                borrowed.enter_context(servable)
                inputs = await call(parsed.tensors, expected)
                del parsed
                request.body = b""  # a queue counts only the inputs, which may be far smaller
            outputs = await servable.predict(signature, inputs, (), deadline)
        if sum(map(_size, outputs.values())) > _LARGE_REPLY_VALUES:
            return await _large_reply(outputs, in_rows)
        return json_replies.predict_reply(outputs, in_rows)

    def _choose(self, request: RestRequest, selector: Selector, signature: str) -> tuple[Servable, Expected]:
        try:
            servable = self._service.catalog.choose(selector)
            request.version = servable.version
            return servable, servable.expected_inputs(signature)
        except SalverError:
            check_json(request.body, sys.maxsize)  # depth comes first, and the fast reader has not yet looked at it
            raise

    async def _run_examples(self, request: RestRequest, selector: Selector, deadline: float | None) -> bytes:
        large = (size := len(request.body)) > _LARGE_BODY_BYTES // 16
        with ExitStack() as borrowed:
            async with self._intake.turn("examples", size, deadline) if large else ON_THE_LOOP as call:
                parsed = await call(ExamplesBody, request.body, self._max_filled)
                signature = parsed.signature_name or DEFAULT_SIGNATURE
                try:
                    servable = borrowed.enter_context(self._service.catalog.choose(selector))
                except SalverError:
                    await call(parsed.examples)  # a fault in the body is reported first
                    raise
                request.version = servable.version
                examples = await call(parsed.examples, servable.float_features(signature))
                del parsed
                request.body = b""
            if request.api == "classify":
                labels, scores = await servable.classify(signature, examples, deadline)
                write = partial(json_replies.classify_reply, labels, scores)
            else:
                scores = await servable.regress(signature, examples, deadline)
                write = partial(json_replies.regress_reply, scores)
        return await asyncio.to_thread(write) if scores.size > _LARGE_REPLY_VALUES else write()

    async def _describe(self, action: str, selector: Selector) -> Reply:
        return Reply(200, self._headers, orjson.dumps(await self._description(action, selector)))

    async def _description(self, action: str, selector: Selector) -> object:
        if action == "list":
            return {"models": self._service.catalog.names()}
        if action == "status":
            return json_replies.message_as_json(await self._service.status(selector))
        servable = self._service.catalog.find(selector)
        return {
            "model_spec": {"name": servable.name, "signature_name": "", "version": str(servable.version)},
            "metadata": {"signature_def": json_replies.message_as_json(servable.model.signature_map)},
        }


async def _large_reply(outputs: dict[str, Array], in_rows: bool) -> bytes:
    check_reply_size(outputs)
    return await asyncio.to_thread(json_replies.predict_reply, outputs, in_rows)
