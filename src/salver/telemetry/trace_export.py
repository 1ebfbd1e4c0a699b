"""Spans on their way to the collector. Whatever becomes of them, no request waits and the log stays short."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import version
from time import monotonic
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from salver.errors import InvalidArgument, clip
from salver.log import log

_SECONDS_BETWEEN_WARNINGS = 600
_QUEUED_SPANS = 16_384  # the library's own 2,048 is a fraction of a second's traffic
_complaints: ContextVar[list[str] | None] = ContextVar("complaints", default=None)


def provider_for(url: str) -> TracerProvider:
    """Never made the global one, which belongs to the application that Salver may be mounted in."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("opentelemetry."):
            logging.getLogger(name).addFilter(_is_not_hushed)
    resource = Resource.create({"service.name": "salver", "service.version": version("salver")})
    queued = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _QUEUED_SPANS
    try:
        provider = TracerProvider(resource=resource.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(_Exporter(url), max_queue_size=queued))
    except ValueError as error:
        raise InvalidArgument(f"Tracing cannot start. Check the OTEL_ variables: {clip(str(error), 300)}") from None
    return provider


@contextmanager
def hushed() -> Iterator[list[str]]:
    """Collect what the library would log, which is a line for each bad header and several for each lost batch."""
    complaints: list[str] = []
    token = _complaints.set(complaints)
    try:
        yield complaints
    finally:
        _complaints.reset(token)


def _is_not_hushed(record: logging.LogRecord) -> bool:
    if (complaints := _complaints.get()) is not None:
        complaints.append(record.getMessage())
    return complaints is None


class OccasionalWarning:
    def __init__(self, text: str) -> None:
        self._text, self._next = text, -float("inf")

    def give(self, reason: str) -> None:
        if monotonic() >= self._next:
            self._next = monotonic() + _SECONDS_BETWEEN_WARNINGS
            log.warning("%s: %s", self._text, clip(reason, 300))


class _Exporter(SpanExporter):
    def __init__(self, url: str) -> None:
        self._otlp = OTLPSpanExporter(endpoint=url)
        self._warning = OccasionalWarning(f"Spans are not reaching {urlsplit(url).netloc} (--trace_endpoint)")

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        with hushed() as complaints:
            try:
                result = self._otlp.export(spans)
            except OSError as error:  # older releases let the connection's errors through
                result = SpanExportResult.FAILURE
                complaints.append(str(error))
        if result is not SpanExportResult.SUCCESS:
            self._warning.give(complaints[0] if complaints else "the collector refused them")
        return result

    def shutdown(self) -> None:
        self._otlp.shutdown()  # type: ignore[no-untyped-call]
