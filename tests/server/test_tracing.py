"""Real servers, sending their spans to a collector on loopback."""

import re
import shlex
import sys

import grpc
import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from salver.errors import FailedPrecondition, InvalidArgument
from salver.telemetry.trace_endpoint import traces_url
from salver.wire.proto import messages
from tests.server import holding
from tests.server.support import PREDICT, call, echo_request, echoed, run
from tests.support.paths import ASSORTED, CONFORMANCE, ROOT
from tests.support.server import PATIENCE, SALVER_SERVE, Server, eventually, free_port
from tests.support.tiny_models import write_scaler
from tests.support.tracing import STAGES, Collector, Trace, attributes

PROMPTLY = {"OTEL_BSP_SCHEDULE_DELAY": "20", "NO_PROXY": "127.0.0.1"}
ECHO = {"signature_name": "echo_float32", "inputs": [1.5, 2.5]}


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traced")
    holding.OpenEndedGate.write_model(folder)
    write_scaler(folder / "double/1", 2)
    (folder / "assorted").symlink_to(ASSORTED)
    (folder / "heads").symlink_to(CONFORMANCE.parent / "legacy/models/estimator_classifier")
    return folder


@pytest.fixture(scope="module")
def server(models, collector):
    env = PROMPTLY | {"OTEL_SERVICE_NAME": "digits", "OTEL_EXPORTER_OTLP_HEADERS": "x-key=dummy"}
    env["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{collector.url}/elsewhere"
    with Server(models, *holding.FLAGS, f"--trace_endpoint={collector.url}", env=env) as running:
        yield running


@pytest.fixture(scope="module")
def batching_server(models, collector, tmp_path_factory):
    """It runs a batch only once that has four rows, and samples only what its callers sample."""
    rules = tmp_path_factory.mktemp("rules") / "batching.config"
    rules.write_text("max_batch_size { value: 4 } batch_timeout_micros { value: 3600000000 }")
    flags = ["--enable_batching", f"--batching_parameters_file={rules}"]
    env = PROMPTLY | {"OTEL_TRACES_SAMPLER": "parentbased_always_off"}
    with Server(models / "double", *flags, f"--trace_endpoint={collector.url}", env=env) as running:
        yield running


def doubling(*values):
    request = echo_request(values, "double")
    request.model_spec.signature_name = ""
    return request


def start(server, request, trace=None, timeout=PATIENCE):
    return holding.start(server, request, timeout, trace and trace.metadata)


def test_a_predict_on_a_thread_and_on_the_event_loop(server, collector):
    traces = [Trace(collector) for _ in range(30)]  # by the last, it is known to be quick and alone
    for trace in traces:
        assert echoed(start(server, echo_request([1.5, 2.5]), trace).result()) == [1.5, 2.5]
    for trace in traces:
        assert trace.stages() == STAGES
        assert trace.run() == {"salver.engine": "tensorflow", "salver.batch.size": 2, "salver.batch.requests": 1}
    root, _ = traces[0].spans()
    assert (root.name, root.status.code) == (PREDICT[1:], Status.STATUS_CODE_UNSET)
    assert attributes(root) == {
        "rpc.system.name": "grpc", "rpc.method": PREDICT[1:], "rpc.status_code": "OK", "client.address": "127.0.0.1",
        "salver.model.name": "assorted", "salver.model.version": 1, "salver.signature": "echo_float32",
    }  # fmt: skip
    path, headers, resource = next(post for post in collector.posts if post[2]["service.name"] == "digits")
    assert (path, headers["x-key"], resource["telemetry.sdk.language"]) == ("/v1/traces", "dummy", "python")


EXAMPLE = {"feature_name1": "a", "feature_name2": [1.5, 2.5], "feature_name3": 1, "feature_name4": [0.1, 0.2]}
TENSOR = {"name": "x", "datatype": "FP32", "shape": [1]}


@pytest.mark.parametrize(
    ("route", "model", "body"),
    [
        ("/v1/models/{model}:predict", "assorted", ECHO),
        ("/v1/models/{model}:predict", "double", {"inputs": [0.5] * 300_000}),
        ("/v1/models/{model}:classify", "heads", {"examples": [EXAMPLE]}),
        ("/v2/models/{model}/infer", "double", {"inputs": [TENSOR | {"data": [1]}]}),
    ],
    ids=["predict", "large", "classify", "infer"],
)
def test_rest(server, collector, route, model, body):
    trace = Trace(collector)
    assert server.http.post(route.format(model=model), json=body, headers=trace.headers).status_code == 200
    root, _ = trace.spans()
    assert (root.name, trace.stages()) == (f"POST {route}", STAGES)
    expected = {"url.path": route.format(model=model), "http.response.status_code": 200, "salver.model.name": model}
    assert expected.items() <= attributes(root).items()


def test_the_other_grpc_inferences(server, collector):
    infer = messages.ModelInferRequest
    task = {"model_spec": {"name": "heads"}, "method_name": "tensorflow/serving/classify"}
    lists = [{"bytes_list": {"value": [b"a"]}}, {"float_list": {"value": [1, 2]}}, {"int64_list": {"value": [1]}}]
    example = {"features": {"feature": dict(zip(EXAMPLE, [*lists, lists[1]], strict=True))}}
    requests = {
        "/inference.GRPCInferenceService/ModelInfer": infer(
            model_name="double", inputs=[TENSOR], raw_input_contents=[bytes(4)]
        ),
        "/tensorflow.serving.PredictionService/MultiInference": messages.MultiInferenceRequest(
            tasks=[task], input={"example_list": {"examples": [example]}}
        ),
    }
    for method, request in requests.items():
        trace = Trace(collector)
        assert isinstance(call(server.channel, method, request, metadata=trace.metadata), bytes)
        assert (trace.spans()[0].name, trace.stages()) == (method[1:], STAGES)


@pytest.mark.parametrize(
    ("model", "body", "code", "stages"),
    [
        ("absent", ECHO, "NOT_FOUND", ["decode!"]),
        ("assorted", {"signature_name": "lookup", "inputs": [99]}, "INVALID_ARGUMENT", ["decode", "queue", "run!"]),
    ],
)
def test_a_failure_marks_its_stage(server, collector, model, body, code, stages):
    trace = Trace(collector)
    reply = server.http.post(f"/v1/models/{model}:predict", json=body, headers=trace.headers)
    root, _ = trace.spans()
    assert (root.status.code, root.status.message) == (Status.STATUS_CODE_ERROR, reply.json()["error"].strip())
    assert {"error.type": code, "http.response.status_code": reply.status_code}.items() <= attributes(root).items()
    assert trace.stages() == stages


def test_requests_that_end_while_queued_or_running(server, collector, tmp_path):
    leaving, late = Trace(collector), Trace(collector)
    with holding.held(server, tmp_path, leaving.metadata) as calls:
        request = holding.OpenEndedGate(tmp_path / "late").request
        assert start(server, request, late, timeout=1).code() is grpc.StatusCode.DEADLINE_EXCEEDED
        calls[0].cancel()
        assert (late.stages(), leaving.stages()) == (["decode", "queue!"], ["decode", "queue", "run!"])
    assert attributes(leaving.spans()[0])["error.type"] == "CANCELLED"


def test_merged_requests_each_keep_their_own_trace(server, collector):
    def largest_concurrency():
        traces = [Trace(collector) for _ in range(40)]
        calls = [start(server, doubling(1, 2), trace) for trace in traces]
        assert [echoed(each.result()) for each in calls] == [[2, 4]] * 40
        for trace in traces:
            assert trace.stages() == STAGES
            assert trace.run()["salver.batch.size"] == 2 * trace.run()["salver.batch.requests"]
        return max(trace.run()["salver.batch.requests"] for trace in traces)

    eventually(lambda: largest_concurrency() > 1)


def test_a_batch_of_traced_and_untraced_requests(batching_server, collector):
    late = Trace(collector)
    assert start(batching_server, doubling(1), late, timeout=1).code() is grpc.StatusCode.DEADLINE_EXCEEDED
    assert late.stages() == ["decode", "queue!"]
    before = len(collector.spans)
    for _ in range(2):
        traces = [Trace(collector), Trace(collector), None, Trace(collector, flags="00")]
        calls = [start(batching_server, doubling(3), trace) for trace in traces]
        assert [echoed(each.result()) for each in calls] == [[6]] * 4
        for trace in traces[:2]:
            assert trace.stages() == STAGES
            assert (trace.run()["salver.batch.size"], trace.run()["salver.batch.requests"]) == (4, 4)
    mine = [span for span in collector.spans[before:] if attributes(span).get("salver.model.name") == "double"]
    assert len(mine) == 4


def test_bad_headers_start_a_new_trace_and_other_calls_have_none(server, collector):
    log, probe, before = server.log, Trace(collector), len(collector.spans)
    assert server.http.get("/v1/models/double", headers=probe.headers).status_code == 200
    for headers in ({"traceparent": b"\xff"}, {"traceparent": "0" * 600}, Trace(None).headers | {"tracestate": "=,="}):
        assert server.http.post("/v1/models/assorted:predict", json=ECHO, headers=headers).status_code == 200

    def roots():
        return [span for span in collector.spans[before:] if span.name.startswith("POST")]

    eventually(lambda: len(roots()) == 3)
    assert [bool(span.parent_span_id) for span in roots()] == [False, False, True]
    assert not probe.arrived() and server.log == log


def test_the_manual_s_command_with_a_dead_collector(tmp_path):
    write_scaler(tmp_path / "models/digits/1", 2)
    (command,) = re.findall(r"```sh\nsalver serve (.*?)\n```", (ROOT / "docs/tracing.md").read_text("utf-8"))
    arguments = shlex.split(command.replace("localhost:4318", f"127.0.0.1:{free_port()}"))
    env = PROMPTLY | {"OTEL_EXPORTER_OTLP_TIMEOUT": "0.05"}
    with Server(*arguments, env=env, cwd=tmp_path) as server:
        for _ in range(2):
            replies = [server.predict("digits", inputs=[x]).json()["outputs"] for x in range(100)]
            assert replies == [[2 * x] for x in range(100)]
            eventually(lambda: "Spans are not reaching 127.0.0.1" in server.log)
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        assert len(re.findall("WARNING|ERROR|Traceback", server.log)) == 1, server.log


def test_spans_are_sent_at_shutdown(models, collector):
    trace, env = Trace(collector), PROMPTLY | {"OTEL_BSP_SCHEDULE_DELAY": "3600000"}
    with Server(models / "double", f"--trace_endpoint={collector.url}", env=env) as server:
        assert echoed(start(server, doubling(1), trace).result()) == [2]
        assert not trace.arrived()
    assert len(trace.arrived()) == 1 + len(STAGES)


def test_with_tracing_off_opentelemetry_is_not_imported(models, collector):
    env = {"PYTHONPROFILEIMPORTTIME": "1", "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    with Server(models / "double", env=env) as server:
        assert server.predict("double", inputs=[1]).status_code == 200
        assert "salver.server.protocols" in server.log and "opentelemetry" not in server.log


def test_a_bad_endpoint_stops_the_server(models):
    ports = [f"--port={free_port()}", "--rest_api_port=0"]
    done = run(*SALVER_SERVE, models / "double", *ports, "--trace_endpoint=localhost:4317")
    assert done.returncode and "OTLP/HTTP collector's URL" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "endpoint", ["host", "grpc://host", "http://", "http://host:port", "http://[::1", "http://a b", "http://u:secret@h"]
)
def test_endpoints_that_are_refused(endpoint):
    with pytest.raises(InvalidArgument, match="--trace_endpoint") as refusal:
        traces_url(endpoint)
    assert "secret" not in str(refusal.value)


def test_a_path_is_added_only_where_there_is_none():
    assert traces_url("https://[::1]:4318/") == "https://[::1]:4318/v1/traces"
    assert traces_url("http://host/otlp/v1/traces") == "http://host/otlp/v1/traces"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk", None)
    with pytest.raises(FailedPrecondition, match=r"salver\[tracing\]"):
        traces_url("http://host")
