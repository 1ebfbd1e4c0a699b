"""An OpenTelemetry collector on loopback, and a caller's side of a trace."""

import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.support.server import eventually

STAGES = ["decode", "queue", "run", "encode"]


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.url, self.spans, self.posts = f"http://127.0.0.1:{self.server_port}", [], []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        export = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
        for group in export.resource_spans:
            self.server.posts.append((self.path, self.headers, attributes(group.resource)))
            self.server.spans += [span for scope in group.scope_spans for span in scope.spans]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def attributes(holder):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


class Trace:
    """A caller's side of one."""

    def __init__(self, collector, flags="01"):
        self.collector, self.id, self.parent = collector, secrets.token_bytes(16), secrets.token_bytes(8)
        self.headers = {"traceparent": f"00-{self.id.hex()}-{self.parent.hex()}-{flags}", "tracestate": "a=b"}
        self.metadata = list(self.headers.items())

    def arrived(self):
        return [span for span in self.collector.spans if span.trace_id == self.id]

    def spans(self):
        """The server span and its children, once checked to follow one another within it."""
        eventually(lambda: any(span.kind == Span.SPAN_KIND_SERVER for span in self.arrived()))
        *children, root = self.arrived()
        assert (root.parent_span_id, root.trace_state) == (self.parent, "a=b")
        assert {child.parent_span_id for child in children} == {root.span_id}
        moments = [moment for child in children for moment in (child.start_time_unix_nano, child.end_time_unix_nano)]
        moments = [root.start_time_unix_nano, *moments, root.end_time_unix_nano]
        assert moments == sorted(moments)
        return root, children

    def stages(self):
        return [child.name + "!" * (child.status.code == Status.STATUS_CODE_ERROR) for child in self.spans()[1]]

    def run(self):
        return next(attributes(child) for child in self.spans()[1] if child.name == "run")
