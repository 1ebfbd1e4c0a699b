"""TF Serving's REST API, under /v1."""

import asyncio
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
from salver.serving.service import Service
from salver.wire import json_replies
from salver.wire.json_examples import ExamplesBody
from salver.wire.json_fast import read_predict_body

# Larger bodies are read, and larger replies written, on a thread, so that small requests do not wait behind them.
_LARGE_BODY_BYTES = 1 << 20
_LARGE_REPLY_VALUES = 100_000
_size = attrgetter("size")


class TfServingRest:
    def __init__(self, service: Service, settings: ApiSettings) -> None:
        self._service, self._settings, self._timeout = service, settings, settings.rest_timeout
        self._headers = JSON + cors_headers(settings)

    def access_to(self, request: RestRequest) -> Access:
        return Access.CALLERS

    async def answer(self, request: RestRequest) -> Reply:
        action, selector = route_for(request.method, request.path)
        request.model = selector.name
        if request.method != "POST":
            return Reply(200, self._headers, orjson.dumps(await self._describe(action, selector)))
        request.api, deadline = action, None if self._timeout is None else monotonic() + self._timeout
        if b"content-encoding" in request.headers:
            await inflate_body(request, self._settings)
        run = self._predict if action == "predict" else self._run_examples
        return Reply(200, self._headers, await run(request, selector, deadline))

    async def _predict(self, request: RestRequest, selector: Selector, deadline: float | None) -> bytes:
        body = request.body
        large = len(body) > _LARGE_BODY_BYTES
        parsed = await asyncio.to_thread(read_predict_body, body) if large else read_predict_body(body)
        signature, in_rows = parsed.signature_name or DEFAULT_SIGNATURE, parsed.in_rows
        with self._service.catalog.choose(selector) as servable:
            request.version = servable.version
            expected = servable.expected_inputs(signature)
            inputs = await asyncio.to_thread(parsed.tensors, expected) if large else parsed.tensors(expected)
            del parsed  # it holds several times the size of the body
            outputs = await servable.predict(signature, inputs, (), deadline)
        if sum(map(_size, outputs.values())) > _LARGE_REPLY_VALUES:
            return await asyncio.to_thread(json_replies.predict_reply, outputs, in_rows)
        return json_replies.predict_reply(outputs, in_rows)

    async def _run_examples(self, request: RestRequest, selector: Selector, deadline: float | None) -> bytes:
        body = request.body
        large = len(body) > _LARGE_BODY_BYTES // 16
        parsed = await asyncio.to_thread(ExamplesBody, body) if large else ExamplesBody(body)
        signature = parsed.signature_name or DEFAULT_SIGNATURE
        try:
            servable = self._service.catalog.choose(selector)
        except SalverError:
            await asyncio.to_thread(parsed.examples)  # a fault in the body is reported first
            raise
        with servable:
            request.version = servable.version
            floats = servable.float_features(signature)
            examples = await asyncio.to_thread(parsed.examples, floats) if large else parsed.examples(floats)
            if request.api == "classify":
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
