"""Our HTTP/1, judged by the standard library's reader."""

import http.client
import json
import socket
from types import SimpleNamespace

import pytest

from tests.support.server import PATIENCE

TARGET = "/v1/models/assorted:predict"


def request(value, *headers, target=TARGET, version="1.1"):
    body = json.dumps({"signature_name": "echo_int32", "inputs": value})
    return "\r\n".join([f"POST {target} HTTP/{version}", f"Content-Length: {len(body)}", *headers, "", body]).encode()


class Connection:
    def __init__(self, server):
        self.socket = socket.create_connection(("127.0.0.1", server.rest_port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")

    def reply(self, method="POST"):
        kept_open = SimpleNamespace(read=self.file.read, readline=self.file.readline, close=bool, flush=bool)
        response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda mode: kept_open), method=method)
        response.begin()
        self.headers = response.headers
        return response.status, json.loads(response.read() or "null")


@pytest.fixture
def connection(server):
    opened = Connection(server)
    yield opened
    opened.file.close()
    opened.socket.close()
    assert "Traceback" not in server.log


def test_pipelined_requests_are_answered_in_order_until_one_is_malformed(connection):
    values = [[1] * 400_000, *([number] for number in range(50))]
    connection.socket.sendall(b"".join(map(request, values)) + b"nonsense\r\n\r\n")
    assert [connection.reply() for _ in values] == [(200, {"outputs": value}) for value in values]
    assert connection.reply()[0] == 400
    assert connection.file.read() == b""


def test_a_request_that_comes_a_byte_at_a_time(connection):
    for byte in request([7]):
        connection.socket.sendall(bytes([byte]))
    assert connection.reply() == (200, {"outputs": [7]})


@pytest.mark.parametrize("split", [False, True])
def test_an_offer_to_upgrade_is_declined_and_the_body_still_read(connection, split):
    data = request([1], "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEAAEAA")
    for _ in range(2):
        for piece in (data[:-10], data[-10:]) if split else [data]:
            connection.socket.sendall(piece)
        assert connection.reply() == (200, {"outputs": [1]})


def test_a_caller_that_expects_100_continue_gets_it(connection):
    head, gap, body = request([1], "Expect: 100-continue").partition(b"\r\n\r\n")
    connection.socket.sendall(head + gap)
    assert connection.file.readline() + connection.file.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.socket.sendall(body)
    assert connection.reply() == (200, {"outputs": [1]})


def test_http_1_0_is_kept_alive_only_on_request_and_may_shut_its_side(connection):
    connection.socket.sendall(request([1], "Connection: keep-alive", version="1.0"))
    assert (connection.reply()[0], connection.headers["connection"]) == (200, "keep-alive")
    connection.socket.sendall(request([[[2]]], version="1.0", target=f"http://proxied{TARGET}?a=1"))
    connection.socket.shutdown(socket.SHUT_WR)
    assert connection.reply() == (200, {"outputs": [[[2]]]})
    assert connection.file.read() == b""


def test_head_has_no_body(connection):
    connection.socket.sendall(b"HEAD /v1/models/assorted HTTP/1.1\r\n\r\n" + request([1]))
    assert [connection.reply("HEAD"), connection.reply()] == [(400, None), (200, {"outputs": [1]})]


@pytest.mark.parametrize(
    ("data", "status", "phrase"),
    [
        (b"GET /v1/models HTTP/1.1\r\nLong: " + b"x" * 2_000_000, 400, "headers are over the limit"),
        (b"POST /v1/models/m:predict HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n" + bytes(2_000_000), 413, "limit"),
        (request([1], "Transfer-Encoding: chunked"), 400, "Malformed request"),
        (b"CONNECT host:443 HTTP/1.1\r\n\r\n", 400, "not a proxy"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400, "gRPC has its own"),
    ],
    ids=["long headers", "long body", "two lengths", "tunnel", "HTTP/2"],
)
def test_a_refusal_reaches_a_caller_that_is_still_sending(connection, data, status, phrase):
    connection.socket.sendall(data)
    code, body = connection.reply()
    assert (code, phrase in body["error"]) == (status, True)
