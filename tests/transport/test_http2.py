"""Our HTTP/2, judged by the `h2` package's client, which raises at any breach of the protocol."""

import socket
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import grpc
import h2.config
import h2.connection
import h2.events
import h2.settings
import hpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salver.transport.http2 import frames
from salver.transport.http2.grpc import frame
from salver.wire.proto.messages import PredictRequest, PredictResponse
from salver.wire.proto.tensors import from_proto, to_proto
from tests.support.server import PATIENCE

PREDICT = "/tensorflow.serving.PredictionService/Predict"
HEADERS = [(":method", "POST"), (":scheme", "http"), (":path", PREDICT), (":authority", "x")]
HEADERS += [("content-type", "application/grpc"), ("te", "trailers")]
Setting = h2.settings.SettingCodes


def echo_request(values, model="assorted"):
    spec = {"name": model, "signature_name": "echo_float32"}
    return PredictRequest(model_spec=spec, inputs={"x": to_proto(np.float32(values))}).SerializeToString()


def echoed(message):
    return from_proto(PredictResponse.FromString(bytes(message)).outputs["y"]).tolist()


class Client:
    def __init__(self, server, window=65535, piece=1 << 20):
        self.socket, self._piece = socket.create_connection(("127.0.0.1", server.grpc_port), PATIENCE), piece
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration())
        self.h2.initiate_connection()
        self.h2.update_settings({Setting.INITIAL_WINDOW_SIZE: window, Setting.HEADER_TABLE_SIZE: 0})
        self.events = []
        self.until(lambda: sum(isinstance(event, h2.events.SettingsAcknowledged) for event in self.events) == 2)

    def flush(self):
        data = self.h2.data_to_send()
        for start in range(0, len(data), self._piece):
            self.socket.sendall(data[start : start + self._piece])

    def until(self, check):
        while self.flush() or not check():
            data = self.socket.recv(1 << 16)
            assert data, "the server hung up"
            for event in self.h2.receive_data(data):
                self.events.append(event)
                if isinstance(event, h2.events.DataReceived):
                    self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)

    def start(self, values, extra_headers=(), padding=None, model="assorted", **options):
        stream, body = self.h2.get_next_available_stream_id(), frame(echo_request(values, model))
        self.h2.send_headers(stream, [*HEADERS, *extra_headers], **options)
        for start in range(0, len(body), 16000):
            self.h2.send_data(stream, body[start : start + 16000], pad_length=padding)
        self.h2.end_stream(stream)
        return stream

    def answers(self, *streams):
        self.until(lambda: set(streams) <= {e.stream_id for e in self.events if isinstance(e, h2.events.StreamEnded)})
        bodies = defaultdict(bytearray)
        for event in self.events:
            if isinstance(event, h2.events.DataReceived):
                bodies[event.stream_id] += event.data
        return [echoed(bodies[stream][5:]) for stream in streams]


@pytest.mark.parametrize("window", [1000, 65535, 2**30])
def test_replies_keep_within_the_windows_and_do_not_mix(server, window):
    client, requests = Client(server, window), [list(range(size)) for size in (30_000, 1, 5000, 4090)]
    assert client.answers(*map(client.start, requests)) == requests


def test_a_window_that_opens_by_a_setting(server):
    client = Client(server, window=0)
    stream = client.start([1])
    client.until(lambda: any(isinstance(event, h2.events.ResponseReceived) for event in client.events))
    client.h2.update_settings({Setting.INITIAL_WINDOW_SIZE: 1000})
    assert client.answers(stream) == [[1]]


@pytest.mark.parametrize("piece", [1, 7, 1 << 20])
def test_padding_priority_and_continuation_in_any_pieces(server, piece):
    client = Client(server, piece=piece)
    long_header = [("trace", "~" * 12_000)] if piece > 1 else []
    streams = client.start([1], long_header, padding=9), client.start([2], priority_weight=5)
    assert client.answers(*streams) == [[1], [2]]


def test_a_thousand_cancelled_calls_do_not_harm_the_connection(server):
    client = Client(server)
    for _ in range(1000):
        client.h2.reset_stream(client.start([0]))
    client.h2.ping(b"12345678")
    assert client.answers(client.start([3])) == [[3]]
    assert any(isinstance(event, h2.events.PingAckReceived) for event in client.events)


def test_many_callers_on_one_channel_each_get_their_own_answer(server):
    call = server.channel.unary_unary(PREDICT)
    with ThreadPoolExecutor(16) as callers:
        replies = list(callers.map(lambda number: call(echo_request([number]), timeout=100 + number), range(500)))
    assert list(map(echoed, replies)) == [[number] for number in range(500)]


def test_expired_deadlines_do_not_fail_the_channels_other_calls(server):
    call = server.channel.unary_unary(PREDICT)
    hasty = [call.future(echo_request([0]), timeout=0.0005) for _ in range(1000)]
    assert echoed(call(echo_request([1]), timeout=PATIENCE)) == [1]
    assert {future.code() for future in hasty} <= {grpc.StatusCode.OK, grpc.StatusCode.DEADLINE_EXCEEDED}


def everything_said_to(server, data):
    with socket.create_connection(("127.0.0.1", server.grpc_port), PATIENCE) as raw:
        raw.sendall(frames.PREFACE + data)
        raw.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: raw.recv(1 << 16), b""))


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (frames.frame(frames.DATA, 0, 0, b"x"), b"stream 0 was never opened"),
        (frames.frame(frames.DATA, 0, 1, bytes(16385))[:100], b"a frame over 16384 bytes"),
        (frames.frame(frames.HEADERS, 4, 2, b"\x82"), b"odd numbers"),
        (frames.frame(frames.HEADERS, 4, 1, b"\xff\x7f"), b"malformed header block"),
        (frames.frame(frames.HEADERS, 12, 1, b"\x09\x82"), b"more padding than payload"),
        (frames.frame(frames.HEADERS, 0, 1, b"\x82") + frames.frame(frames.PING, 0, 0, bytes(8)), b"interrupted"),
        (frames.frame(frames.HEADERS, 4, 3, b"\x82") + frames.frame(frames.HEADERS, 4, 1, b"\x82"), b"1 is closed"),
        (frames.frame(frames.GOAWAY, 0, 0, b"short"), b"with 5 bytes"),
        (frames.frame(frames.PING, 0, 0, b"short"), b"with 5 bytes"),
        (frames.number_frame(frames.WINDOW_UPDATE, 0, 2**31 - 1), b"a window over"),
        (frames.settings_frame({frames.MAX_FRAME_SIZE: 1}), b"setting 5 cannot be 1"),
    ],
)
def test_a_breach_of_the_protocol_is_named_and_ends_the_connection(server, data, complaint):
    assert complaint in everything_said_to(server, data)


FRAMES = st.builds(
    frames.frame, st.integers(0, 10), st.sampled_from([0, 1, 4, 5, 8, 37]), st.integers(0, 3), st.binary(max_size=9)
)
OPENING = frames.frame(frames.HEADERS, 4, 1, hpack.Encoder().encode(HEADERS))


@settings(max_examples=200)
@given(st.lists(FRAMES, max_size=4))
def test_no_frames_cause_a_fault_in_the_server(server, sent):
    everything_said_to(server, OPENING + b"".join(sent))
    assert "Traceback" not in server.log
