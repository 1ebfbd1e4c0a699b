"""A flood on a model so small that it runs on the event loop. The server is stopped while each flood is sent."""

import socket
from collections import Counter
from contextlib import ExitStack, contextmanager

import h2.events
import psutil
import pytest

from salver.transport import capacity as pacing
from salver.transport.http2.grpc import frame
from tests.support.paths import ASSORTED
from tests.support.server import PATIENCE, Server, eventually
from tests.transport.test_http2 import HEADERS, Client

QUEUE = 50
BODY = b'{"signature_name": "echo_float32", "inputs": [1.5]}'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    for name in "assorted", "bystander":
        (models / name).symlink_to(ASSORTED)
    with Server(models, "--engine=tensorflow", f"--max_waiting_requests={QUEUE}") as running:
        client = Client(running)
        for _ in range(20):
            client.answers(client.start([1.5]))
        yield running
        assert "Traceback" not in running.log


@contextmanager
def stopped(server):
    process = psutil.Process(server.process.pid)
    process.suspend()
    try:
        eventually(lambda: process.status() == psutil.STATUS_STOPPED)
        yield
    finally:
        process.resume()


def endings(client, streams):
    client.until(lambda: sum(isinstance(event, h2.events.StreamEnded) for event in client.events) == len(streams))
    headed = [
        event for event in client.events if isinstance(event, h2.events.TrailersReceived | h2.events.ResponseReceived)
    ]
    last = {event.stream_id: dict(event.headers) for event in headed}
    return [(int(last[stream][b"grpc-status"]), last[stream].get(b"grpc-message", b"")) for stream in streams]


def test_the_excess_on_one_channel_is_refused_unread_but_not_its_health_check_nor_another_channel(server):
    flooder, other = Client(server), Client(server)
    before = server.metrics().get("salver_shed_requests{}", 0)
    with stopped(server):
        streams = [flooder.start([1.5]) for _ in range(500)]
        streams.append(flooder.h2.get_next_available_stream_id())
        flooder.h2.send_headers(streams[-1], (dict(HEADERS) | {":path": "/grpc.health.v1.Health/Check"}).items())
        flooder.h2.send_data(streams[-1], frame(b""), end_stream=True)
        flooder.flush()
        lone = other.start([2.5], model="bystander")
        other.flush()
    *calls, health = endings(flooder, streams)
    refusals = [message for code, message in calls if code == 14]
    assert {code for code, _ in calls} == {0, 14}
    assert refusals[0].startswith(b"The server is overloaded: ") and b"--max_waiting_requests" in refusals[0]
    assert 200 < server.metrics()["salver_shed_requests{}"] - before <= len(refusals)
    assert (health[0], endings(other, [lone])[0][0]) == (0, 0)
    assert flooder.answers(flooder.start([3.5])) == [[3.5]]


def test_a_burst_within_the_limit_is_answered_whole(server):
    client = Client(server)
    with stopped(server):
        streams = [client.start([number] * 100) for number in range(QUEUE)]
        client.flush()
    assert client.answers(*streams) == [[number] * 100 for number in range(QUEUE)]


def test_the_excess_over_many_channels_is_refused(server):
    clients = [Client(server) for _ in range(20)]
    with stopped(server):
        streams = [[client.start([1.5]) for _ in range(10)] for client in clients]
        for client in clients:
            client.flush()
    codes = Counter(code for each in map(endings, clients, streams) for code, _ in each)
    assert codes.keys() == {0, 14} and codes[0] >= QUEUE


def test_the_excess_over_many_rest_connections_is_refused(server):
    request = b"POST /v1/models/assorted:predict HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b" % (len(BODY), BODY)
    with ExitStack() as held:
        address = ("127.0.0.1", server.rest_port)
        callers = [held.enter_context(socket.create_connection(address, PATIENCE)) for _ in range(4 * QUEUE)]
        for caller in callers:
            caller.sendall(request)
            assert caller.recv(4096).split()[1] == b"200"
        with stopped(server):
            for caller in callers:
                caller.sendall(request)
        statuses = Counter(caller.recv(4096).split()[1] for caller in callers)
    assert statuses.keys() == {b"200", b"503"} and statuses[b"200"] >= QUEUE


def test_refusals_are_kept_back_only_while_they_come_thick_and_fast(monkeypatch):
    def pauses(count, interval):
        nonlocal now
        return [(now := now + interval, pacer.pause_for(0.001))[1] for _ in range(count)]

    now, pacer = 100.0, pacing.Pacer()
    monkeypatch.setattr(pacing, "monotonic", lambda: now)
    assert max(pauses(900, 0) + pauses(5000, 0.0011)) == 0
    assert max(pauses(5000, 0.0001)) == pytest.approx(1)
    assert pauses(1, 1.1) == [0]
