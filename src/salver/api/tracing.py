"""OpenTelemetry spans around each inference, and for its stages. They are all made once it has ended.

Attributes follow OpenTelemetry's conventions. Nothing here is imported while tracing is off.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from time import monotonic, time_ns
from typing import NamedTuple, TypeAlias, TypeVar

from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from salver.api.access import as_salver_error
from salver.api.grpc.call import GrpcCall, Method, status_text
from salver.api.rest.messages import INFERENCE_ROUTES, Reply, RestRequest, Section
from salver.errors import Cancelled, SalverError, clip
from salver.system.background import on_own_thread
from salver.telemetry.trace_context import Timeline, current_trace
from salver.telemetry.trace_export import OccasionalWarning, hushed, provider_for

Attributes: TypeAlias = dict[str, str | int]
_Reply = TypeVar("_Reply")
_FLUSH_SECONDS = 3


class _Description(NamedTuple):
    """How a protocol describes a call."""

    name: str
    attributes: Attributes
    outcome: Callable[[SalverError | None], Attributes]


class _Stage(NamedTuple):
    name: str
    started: float
    ended: float
    attributes: Attributes | None = None
    failed: bool = False


class Tracer:
    def __init__(self, url: str) -> None:
        self._provider, self._propagator = provider_for(url), TraceContextTextMapPropagator()
        self._tracer = self._provider.get_tracer("salver")
        self._dropping = OccasionalWarning("Spans are being dropped; sample fewer with OTEL_TRACES_SAMPLER")

    async def close(self) -> None:
        """Send the spans that are left, unless the collector keeps them waiting."""
        with suppress(TimeoutError):
            await asyncio.wait_for(on_own_thread(self._provider.shutdown), _FLUSH_SECONDS)

    async def trace(
        self, about: _Description, call: GrpcCall | RestRequest, answer: Callable[[], Awaitable[_Reply]]
    ) -> _Reply:
        started, started_ns = monotonic(), time_ns()
        span = self._tracer.start_span(
            about.name, self._parent(call.headers), SpanKind.SERVER, about.attributes, start_time=started_ns
        )
        if not span.is_recording():
            return await answer()
        timeline = Timeline()
        error: SalverError | None = Cancelled("The caller went away.")
        try:
            reply = await asyncio.create_task(_with_timeline(timeline, answer))
            error = None
            return reply
        except Exception as failure:
            error = as_salver_error(failure)
            raise error from None
        finally:
            span.set_attributes({**_call_attributes(call, timeline), **about.outcome(error)})
            self._finish(span, timeline, started, started_ns, error)
            del error  # its traceback holds this frame

    def _parent(self, headers: Mapping[bytes, bytes]) -> Context:
        if b"traceparent" not in headers:
            return Context()
        names = (name for name in ("traceparent", "tracestate") if name.encode() in headers)
        with hushed():
            return self._propagator.extract({name: headers[name.encode()].decode("latin-1") for name in names})

    def _finish(self, span: Span, timeline: Timeline, started: float, at_ns: int, error: SalverError | None) -> None:
        def ns(moment: float) -> int:
            return at_ns + round((moment - started) * 1e9)

        ended, context = monotonic(), set_span_in_context(span, Context())
        stages = list(_stages(timeline, started, ended))
        with hushed() as complaints:
            for stage in stages:
                child = self._tracer.start_span(
                    stage.name, context, attributes=stage.attributes, start_time=ns(stage.started)
                )
                if stage.failed or (error is not None and stage is stages[-1]):
                    child.set_status(StatusCode.ERROR)
                child.end(ns(stage.ended))
            if error is not None:
                span.set_attribute("error.type", error.code.name)
                span.set_status(StatusCode.ERROR, status_text(error))
            span.end(ns(ended))
        if complaints:
            self._dropping.give(complaints[0])


async def _with_timeline(timeline: Timeline, answer: Callable[[], Awaitable[_Reply]]) -> _Reply:
    current_trace.set(timeline)
    return await answer()


def _call_attributes(call: GrpcCall | RestRequest, timeline: Timeline) -> Attributes:
    known = {
        "client.address": call.peer,
        "salver.model.name": clip(call.model),
        "salver.model.version": call.version,
        "salver.signature": clip(timeline.signature),
    }
    return {key: value for key, value in known.items() if value is not None and value != ""}


def _stages(timeline: Timeline, started: float, ended: float) -> Iterator[_Stage]:
    """Those that the request reached."""
    yield _Stage("decode", started, timeline.queued or ended)
    if timeline.queued is None:
        return
    settled = timeline.settled or ended
    runs = [run for run in timeline.runs if run.started <= settled]
    yield _Stage("queue", timeline.queued, min((run.started for run in runs), default=settled))
    for run in runs:
        attributes: Attributes = {"salver.engine": run.engine, "salver.batch.requests": run.requests}
        attributes |= {"salver.batch.size": run.rows} if run.rows else {}
        attributes |= {"salver.called_model": run.model} if run.model else {}
        yield _Stage("run", run.started, min(run.ended or settled, settled), attributes, run.failed)
    if timeline.answered:
        yield _Stage("encode", settled, ended)


def traced_method(path: str, method: Method, tracer: Tracer) -> Method:
    about = _Description(path[1:], {"rpc.system.name": "grpc", "rpc.method": path[1:]}, _grpc_outcome)

    def handler(data: bytes, call: GrpcCall) -> Awaitable[bytes]:
        return tracer.trace(about, call, partial(method.handler, data, call))

    return method._replace(handler=handler) if method.inference else method


class TracedSection:
    def __init__(self, section: Section, tracer: Tracer) -> None:
        self._section, self._tracer, self.access_to = section, tracer, section.access_to

    async def answer(self, request: RestRequest) -> Reply:
        route = next((route for ending, route in INFERENCE_ROUTES.items() if request.path.endswith(ending)), None)
        if route is None or request.method != "POST":
            return await self._section.answer(request)
        path = clip(request.path.decode(errors="replace"), 300)
        attributes: Attributes = {"http.request.method": "POST", "http.route": route, "url.path": path}
        about = _Description(f"POST {route}", attributes, _http_outcome)
        return await self._tracer.trace(about, request, partial(self._section.answer, request))


def _grpc_outcome(error: SalverError | None) -> Attributes:
    return {"rpc.status_code": "OK" if error is None else error.code.name}


def _http_outcome(error: SalverError | None) -> Attributes:
    return {"http.response.status_code": 200 if error is None else error.http_status}
