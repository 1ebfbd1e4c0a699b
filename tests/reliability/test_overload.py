"""A real server whose threads for one model are all held."""

import json
import socket
from collections import Counter

import grpc
import psutil
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from salver.wire.proto import messages
from tests.server.holding import FLAGS, OpenEndedGate, held, start
from tests.server.support import PREDICT, call, echo_request, echoed
from tests.support.paths import ASSORTED
from tests.support.server import Server, eventually

QUEUE = 1000
LATE, UNAVAILABLE = grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = tmp_path_factory.mktemp("overload")
    OpenEndedGate.write_model(models)
    (models / "assorted").symlink_to(ASSORTED)
    limits = [f"--max_waiting_requests={QUEUE}", "--max_waiting_bytes=2500000", "--max_waiting_seconds=0"]
    with Server(models, *FLAGS, *limits) as running:
        yield running


def writing(path, padding=0):
    """A request that leaves a file if it is run. With padding, it is large, and then fails."""
    names = {"first": bytes(path), "second": bytes(path) + b"x" * padding}
    tensors = {name: {"dtype": "DT_STRING", "string_val": [value]} for name, value in names.items()}
    return messages.PredictRequest(model_spec={"name": "gate"}, inputs=tensors)


def ended(server, *codes):
    series = ':tensorflow:serving:request_count{{model_name="gate",status="{}"}}'.format
    metrics = server.metrics()
    return sum(metrics.get(series(code), 0) for code in codes)


def fill_with_megabytes(server, path):
    """The two calls that wait. It returns once the server has refused a third."""
    calls = [start(server, writing(path, 1_000_000)) for _ in range(3)]
    (refused,) = eventually(lambda: [each for each in calls if each.done()])
    assert refused.code() is UNAVAILABLE and "--max_waiting_bytes" in refused.details()
    return [each for each in calls if each is not refused]


def cancel(server, calls):
    before = ended(server, "CANCELLED")
    for each in calls:
        each.cancel()
    eventually(lambda: ended(server, "CANCELLED") == before + len(calls))


@pytest.mark.slow
def test_a_full_queue_sheds_the_rest_while_all_else_answers_and_then_recovers(server, tmp_path):
    with held(server, tmp_path):
        calls = []
        while len(calls) < QUEUE + 100:
            calls += [start(server, writing(tmp_path / "ran")) for _ in range(100)]
            assert echoed(call(server.channel, PREDICT, echo_request([1.5]))) == [1.5]
        eventually(lambda: sum(each.done() for each in calls) == 100)
        reply = server.predict("gate", inputs=dict.fromkeys(["first", "second"], str(tmp_path / "ran")))
        assert reply.status_code == 503 and "--max_waiting_requests" in reply.json()["error"]
        assert HealthStub(server.channel).Check(HealthCheckRequest()).status == HealthCheckResponse.SERVING
        assert server.http.get("/v1/models/gate").status_code == 200
    assert Counter(each.code() for each in calls) == {grpc.StatusCode.OK: QUEUE, UNAVAILABLE: 100}
    assert start(server, writing(tmp_path / "ran")).code() is grpc.StatusCode.OK


def test_a_thousand_expiring_deadlines_fail_no_other_call_on_their_channel(server, tmp_path):
    with held(server, tmp_path):
        burst, others = [], []
        untimed = writing(tmp_path / "ran", 1000)  # of a size that has never run, so none is refused for its deadline
        for number in range(1000):
            burst.append(start(server, untimed, timeout=0.5))
            if number % 20 == 0:
                others.append(start(server, echo_request([number])))
        assert {each.code() for each in burst} == {LATE}
        assert [echoed(each.result()) for each in others] == [[number] for number in range(0, 1000, 20)]
    assert start(server, writing(tmp_path / "after")).code() is grpc.StatusCode.OK


def test_callers_that_leave_give_up_their_places_and_are_not_run(server, tmp_path):
    path = tmp_path / "ran"
    with held(server, tmp_path):
        cancel(server, fill_with_megabytes(server, path))
        body = json.dumps({"inputs": {"first": str(path), "second": "x" * 1_000_000}}).encode()
        before, refusals = ended(server, "CANCELLED"), ended(server, "UNAVAILABLE")
        callers = [socket.create_connection(("127.0.0.1", server.rest_port)) for _ in range(3)]
        for caller in callers:
            caller.sendall(b"POST /v1/models/gate:predict HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
        eventually(lambda: ended(server, "UNAVAILABLE") == refusals + 1)
        for caller in callers:
            caller.close()
        eventually(lambda: ended(server, "CANCELLED") == before + 2)
        cancel(server, fill_with_megabytes(server, path))
    assert start(server, writing(tmp_path / "after")).code() is grpc.StatusCode.OK
    assert not path.exists()


@pytest.mark.parametrize("protocol", ["grpc", "rest"])
def test_refused_requests_leave_no_memory_behind(server, tmp_path, protocol):
    request = writing(tmp_path / "ran", 1_000_000)
    body = json.dumps({"inputs": {"first": "x", "second": "x" * 1_000_000}})

    def resident_after(refusals):
        for _ in range(refusals):
            if protocol == "grpc":
                assert call(server.channel, PREDICT, request) is UNAVAILABLE
            else:
                assert server.http.post("/v1/models/gate:predict", content=body).status_code == 503
        return psutil.Process(server.process.pid).memory_info().rss

    with held(server, tmp_path):
        waiting = fill_with_megabytes(server, tmp_path / "ran")
        before, after = resident_after(10), resident_after(120)
        cancel(server, waiting)
    assert after - before < 50e6
