"""`--grpc_channel_arguments`, on real servers."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import h2.events
import pytest

from fuzz.http2 import frames_in
from salver.transport.http2 import frames
from tests.server.support import PREDICT, Gate, call, echo_request, echoed, settings_for
from tests.support.paths import ASSORTED
from tests.support.server import PATIENCE, Server
from tests.transport.test_http2 import HEADERS, Client


def server_with(folder, *flags, **arguments):
    Gate.write_model(folder)
    (folder / "assorted").symlink_to(ASSORTED)
    text = ",".join(f"grpc.{name}={value}" for name, value in arguments.items())
    return Server(folder, f"--grpc_channel_arguments={text}", "--engine=tensorflow", *flags)


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    sizes = {"max_receive_message_length": 8000, "max_send_message_length": 4000, "max_concurrent_streams": 2}
    times = {"max_connection_idle_ms": 1000, "keepalive_time_ms": 200, "keepalive_timeout_ms": 2000}
    with server_with(tmp_path_factory.mktemp("limited"), "--max_inflated_bytes=50000", **sizes, **times) as server:
        yield server
        assert "Traceback" not in server.log


def until_closed(client):
    """The frames that it hears, without answering any."""
    heard = b""
    with suppress(ConnectionResetError):
        while piece := client.socket.recv(4096):
            heard += piece
    return [(kind, payload) for kind, _, _, payload in frames_in(heard)]


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
@pytest.mark.parametrize(("floats", "argument"), [(1500, "max_send_message"), (2500, "max_receive_message")])
def test_message_sizes_hold_for_grpc_alone(limited, compression, floats, argument):
    request = echo_request([1.5] * floats).SerializeToString()
    refused = limited.channel.unary_unary(PREDICT).future(request, PATIENCE, compression=compression)
    assert (refused.code(), argument in refused.details()) == (grpc.StatusCode.RESOURCE_EXHAUSTED, True)
    assert echoed(call(limited.channel, PREDICT, echo_request([1.5] * 900), compression=compression)) == [1.5] * 900
    assert limited.predict("assorted", signature_name="echo_float32", inputs=[1.5] * floats).status_code == 200


def test_clients_are_told_the_limit_on_streams_and_queue_the_rest(limited):
    assert Client(limited).h2.remote_settings.max_concurrent_streams == 2
    predict = limited.channel.unary_unary(PREDICT)
    calls = [predict.future(echo_request([number]).SerializeToString(), PATIENCE) for number in range(50)]
    assert [echoed(each.result()) for each in calls] == [[number] for number in range(50)]


def test_an_idle_connection_is_sent_away_without_a_keepalive_ping(limited):
    heard = until_closed(Client(limited))
    assert [kind for kind, _ in heard] == [frames.GOAWAY, frames.PING, frames.GOAWAY]
    assert heard[-1][1][4:] == frames.Reason.NO_ERROR.to_bytes(4)


def test_a_call_keeps_its_connection_for_as_long_as_it_answers_pings(limited):
    client = Client(limited)
    client.h2.send_headers(1, HEADERS)
    client.until(lambda: sum(isinstance(event, h2.events.PingReceived) for event in client.events) >= 8)
    assert client.answers(client.start([1.5])) == [[1.5]]
    assert {kind for kind, _ in until_closed(client)} <= {frames.PING}


def test_old_connections_are_replaced_and_only_a_call_that_outlasts_the_grace_fails(tmp_path):
    gate, ages = Gate(tmp_path / "pipes"), {"max_connection_age_ms": 200, "max_connection_age_grace_ms": 3000}
    with server_with(tmp_path, "--tensorflow_session_parallelism=4", **ages) as server, ThreadPoolExecutor() as pool:
        stuck = pool.submit(server.channel.unary_unary(PREDICT), gate.request.SerializeToString(), PATIENCE)
        gate.wait_until_begun()
        try:
            while not stuck.done():
                assert echoed(call(server.channel, PREDICT, echo_request([1.5]))) == [1.5]
        finally:
            gate.let_end()
        assert "grpc.max_connection_age_grace_ms" in stuck.exception().details()


def test_only_an_argument_that_is_not_honoured_gets_a_warning(caplog):
    with caplog.at_level(logging.WARNING, "salver"):
        settings_for("--grpc_channel_arguments=grpc.census=x,grpc.http2.max_ping_strikes=0,grpc.keepalive_time_ms=9")
    assert [message.split()[0] for message in caplog.messages] == ["grpc.census"]
