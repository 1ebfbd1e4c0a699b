"""What a connection may hold and for how long, on connection objects whose clock is moved by hand."""

import asyncio
import functools
import json
import tracemalloc
from unittest.mock import patch

import hpack
import pytest

from fuzz.http2 import frames_in, request_headers
from fuzz.peers import ECHO, MAX_REQUEST_BYTES, Host, finish, run
from salver.api.grpc.health import HEALTH
from salver.transport import http1
from salver.transport.channel_arguments import ChannelArguments
from salver.transport.http2 import connection as http2
from salver.transport.http2 import frames as h2
from salver.transport.http2 import grpc as grpc_framing
from salver.transport.http2.frames import END_HEADERS, END_STREAM, frame
from salver.transport.http2.header_blocks import encode_headers

STALL = 3
PING = frame(h2.PING, 0, 0, bytes(8))
CHUNKED = b"POST /v1/m:predict HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


def in_process(test):
    return functools.wraps(test)(lambda **arguments: run(test(**arguments)))


def post(size, sent=None):
    return b"POST /v1/m:predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % size + bytes(size if sent is None else sent)


def rest_reply(heard):
    head, _, body = bytes(heard).rpartition(b"\r\n\r\n")
    status = int(head.rpartition(b"HTTP/1.1 ")[2][:3])
    return status, body if status == 200 else json.loads(body)["error"]


def channel(host, window=65535):
    peer = host.grpc()
    peer.send(h2.PREFACE + h2.settings_frame({h2.INITIAL_WINDOW_SIZE: window}))
    return peer


def opening(number, path=ECHO, headers=None):
    block = encode_headers((name.encode(), value.encode()) for name, value in headers or request_headers(path))
    return frame(h2.HEADERS, END_HEADERS, number, block)


def data(number, content, end=False):
    frames = [frame(h2.DATA, 0, number, content[at : at + 16384]) for at in range(0, len(content), 16384)]
    return b"".join(frames) + (frame(h2.DATA, END_STREAM, number) if end else b"")


def call(number, size, sent=None, path=ECHO):
    content = grpc_framing.PREFIX.pack(0, size) + bytes(size if sent is None else sent)
    return opening(number, path) + data(number, content, end=sent is None)


def statuses(heard):
    """The code and message of each call that has ended, by its stream."""
    decoder = hpack.Decoder()
    blocks = [(at, dict(decoder.decode(block))) for kind, _, at, block in frames_in(bytes(heard)) if kind == h2.HEADERS]
    return {
        at: (int(said["grpc-status"]), said.get("grpc-message", "")) for at, said in blocks if "grpc-status" in said
    }


def payloads(heard, wanted):
    return [payload for kind, _, _, payload in frames_in(bytes(heard)) if kind == wanted]


@pytest.mark.parametrize("cut", range(6))
@pytest.mark.parametrize(("path", "words"), [(ECHO, "--max_request_bytes"), (f"{HEALTH}Watch", "health check")])
@in_process
async def test_a_message_over_the_limit_is_refused_at_its_prefix(cut, path, words):
    peer, prefix = channel(Host()), grpc_framing.PREFIX.pack(0, MAX_REQUEST_BYTES + 1)
    peer.send(opening(1, path) + data(1, prefix[:cut]) + data(1, prefix[cut:]) + call(3, 1))
    ended = statuses(await peer.settle())
    assert (ended[1][0], words in ended[1][1], ended[3]) == (8, True, (0, ""))


@in_process
async def test_past_the_budget_the_largest_is_dropped_whichever_port_it_came_by():
    host = Host(buffered_bytes=1_000_000)
    rest, grpc = host.rest(), channel(host, window=1 << 20)
    grpc.send(h2.number_frame(h2.WINDOW_UPDATE, 0, 1 << 20))
    rest.send(post(900_000, sent=700_000))
    await rest.settle()
    grpc.send(call(1, 900_000, sent=600_000))
    await grpc.settle()
    assert rest_reply(rest.heard)[0] == 503
    assert "--max_buffered_bytes" in rest_reply(rest.heard)[1]
    grpc.send(call(3, 500_000, sent=450_000))
    await grpc.settle()
    grpc.send(data(3, bytes(50_000), end=True))
    ended = statuses(await grpc.settle())
    assert (ended[1][0], "--max_buffered_bytes" in ended[1][1], ended[3]) == (14, True, (0, ""))
    assert host.capacity.budget.used == 0


@in_process
async def test_a_request_larger_than_the_budget_fits_beside_small_ones():
    host = Host(buffered_bytes=1_000_000)
    large, small = host.rest(), host.rest()
    for peer, piece in (large, post(3_000_000, sent=2_999_999)), (small, post(9, 8)), (small, b"\0"), (large, b"\0"):
        peer.send(piece)
        await peer.settle()
    assert [rest_reply(large.heard), rest_reply(small.heard)] == [(200, bytes(3_000_000)), (200, bytes(9))]


@in_process
async def test_streams_that_send_only_headers_count_against_the_budget():
    host = Host(buffered_bytes=1_000_000)
    peer = channel(host)
    peer.send(b"".join(opening(number) for number in range(1, 1000, 2)))
    assert 300 < len(statuses(await peer.settle())) < 500
    assert host.capacity.budget.used <= 1_000_000


@pytest.mark.parametrize(
    "ending",
    [h2.number_frame(h2.RST_STREAM, 1, 8), data(1, b"", end=True), frame(h2.PING, 0, 1, bytes(8)), opening(1)],
    ids=["cancelled", "cut short", "violation", "opened twice"],
)
@in_process
async def test_the_budget_is_released_however_a_call_ends(ending):
    host = Host()
    peer = channel(host)
    peer.send(call(1, 50_000, sent=20_000))
    await peer.settle()
    assert host.capacity.budget.used > 20_000
    peer.send(ending)
    assert host.capacity.budget.used == 0


@pytest.mark.parametrize(("step", "status"), [(5000, 200), (1, 408), (0, 408)])
@in_process
async def test_a_slow_upload_goes_on_but_a_trickle_or_a_stall_is_ended(step, status):
    host = Host(stall_seconds=STALL)
    rest, grpc = host.rest(), channel(host)
    host.wait(100)  # which does not count against what follows
    rest.send(post(50_000, sent=0))
    grpc.send(call(1, 50_000, sent=0))
    for _ in range(10):
        host.wait(1)
        rest.send(bytes(step))
        grpc.send(data(1, bytes(step)))
    grpc.send(data(1, b"", end=True) + call(3, 1))
    ended, reply = statuses(await grpc.settle()), rest_reply(await rest.settle())
    assert (reply[0], ended[1][0], ended[3][0], host.capacity.budget.used) == (status, 0 if status == 200 else 4, 0, 0)
    assert status == 200 or ("--max_stall_seconds" in reply[1] and "--max_stall_seconds" in ended[1][1])


@in_process
async def test_a_stream_may_wait_behind_another_on_a_slow_link_but_not_for_ever():
    host = Host(stall_seconds=STALL)
    peer = channel(host)
    peer.send(call(1, 1_000_000, sent=0) + call(3, 1_000_000, sent=0))
    for expected in [], [3]:
        for _ in range(6 * STALL):
            peer.send(data(1, bytes(5000)))
            host.wait(1)
        assert list(statuses(peer.heard)) == expected


@in_process
async def test_a_reply_whose_window_never_opens_is_dropped_but_a_quiet_watch_is_kept():
    host = Host(stall_seconds=STALL)
    peer = channel(host, window=100)
    peer.send(call(1, 100_000) + call(3, 0, path=f"{HEALTH}Watch"))
    await peer.settle()
    assert host.capacity.budget.used > 100_000
    host.wait(1000)
    assert {number: code for number, (code, _) in statuses(peer.heard).items()} == {1: 4}
    assert (host.capacity.budget.used < 10_000, peer.closed) == (True, False)


@pytest.mark.parametrize("protocol", ["rest", "grpc"])
@pytest.mark.parametrize("relents", [True, False])
@in_process
async def test_a_peer_that_does_not_read_gets_no_more_answers_and_is_closed_in_the_end(protocol, relents):
    host = Host(stall_seconds=STALL)
    peer = host.rest() if protocol == "rest" else channel(host)
    host.wait(100)
    peer.stop_listening()
    peer.unread = 70_000
    for number in range(1, 200, 2):
        peer.send(post(1) if protocol == "rest" else call(number, 1))

    def answers():
        return peer.heard.count(b"200 OK") if protocol == "rest" else len(statuses(peer.heard))

    host.wait(STALL)
    await peer.settle()
    assert (answers() <= 1, peer.reading, peer.closed, host.capacity.budget.used >= 70_000) == (
        True,
        False,
        False,
        True,
    )
    if relents:
        peer.listen()
        await peer.settle()
    host.wait(10)
    assert (answers() == 100, peer.closed) == (relents, not relents)
    await finish(host, peer)


@pytest.mark.parametrize("protocol", ["rest", "grpc"])
@in_process
async def test_tiny_chunks_take_little_more_memory_than_their_bytes(protocol):
    peer = Host().rest() if protocol == "rest" else channel(Host())
    peer.send(CHUNKED if protocol == "rest" else call(1, 1_000_000, sent=0))
    chunks = (b"2\r\nab\r\n" if protocol == "rest" else frame(h2.DATA, 0, 1, b"ab")) * 10_000
    tracemalloc.start()
    try:
        peer.send(chunks)
        await peer.settle()
        assert 20_000 < tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()


@in_process
async def test_the_longest_idle_connection_gives_up_its_place_and_an_active_one_does_not():
    host = Host(connections=3, stall_seconds=60)
    active, oldest = host.rest(), channel(host)
    host.wait(5)
    stalled = host.rest()
    stalled.send(post(9, sent=1))
    host.wait(5)
    active.send(post(1))
    first = host.rest()
    assert (b"--max_connections" in payloads(oldest.heard, h2.GOAWAY)[0], stalled.heard) == (True, b"")
    second, third = host.rest(), host.rest()
    for peer in active, first, second, third:
        peer.send(post(1))
    assert [rest_reply(peer.heard)[0] for peer in (active, first, second, third, stalled)] == [200, 200, 200, 503, 503]


@in_process
async def test_refused_connections_cannot_pile_up():
    host = Host(connections=1)
    peers = [host.grpc() for _ in range(50)]
    assert [peer for peer in peers if not peer.closed] == [peers[0], *peers[-2:]]
    host.wait(6)
    assert [peer for peer in peers if not peer.closed] == [peers[0]]


@in_process
async def test_a_stream_past_the_limit_is_told_why():
    peer, last = channel(Host()), 2 * ChannelArguments().max_streams + 1
    peer.send(b"".join(opening(number) for number in range(1, last + 1, 2)))
    [(number, (code, message))] = statuses(await peer.settle()).items()
    assert (number, code, "this connection has 4096 calls, the limit" in message) == (last, 14, True)
    assert payloads(peer.heard, h2.RST_STREAM) == [h2.Reason.REFUSED_STREAM.to_bytes(4)]


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        (b"", PING),
        (b"", h2.settings_frame({})),
        (b"", frame(h2.PRIORITY, 0, 1, bytes(5))),
        (b"", frame(99, 0, 0)),
        (opening(1), frame(h2.DATA, 0, 1)),
        (frame(h2.HEADERS, 0, 1), frame(h2.CONTINUATION, 0, 1)),
    ],
    ids=["ping", "settings", "priority", "unknown", "empty data", "continuation"],
)
@in_process
async def test_a_flood_of_frames_that_carry_no_call_ends_the_connection(start, repeated):
    peer = channel(Host())
    peer.send(start + repeated * (http2.MAX_IDLE_FRAMES + 1))
    [goaway] = payloads(await peer.settle(), h2.GOAWAY)
    assert int.from_bytes(goaway[4:8]) == h2.Reason.ENHANCE_YOUR_CALM


@in_process
async def test_pings_over_a_long_life_and_bursts_of_cancelled_calls_are_no_flood():
    host = Host()
    peer = channel(host)
    for _ in range(3):
        peer.send(PING * 4000)
        await peer.settle()
        host.wait(1)
    peer.send(b"".join(opening(n) + h2.number_frame(h2.RST_STREAM, n, 8) + PING for n in range(1, 24_000, 2)))
    peer.send(call(24_001, 1))
    assert (statuses(await peer.settle()), payloads(peer.heard, h2.GOAWAY)) == ({24_001: (0, "")}, [])


@in_process
async def test_a_long_read_is_spread_over_several_turns_of_the_loop():
    host, clock = Host(), iter(range(10**6))
    rest, grpc = host.rest(), channel(host)

    def monotonic():
        return next(clock) / 1000

    with patch.object(http1, "monotonic", monotonic), patch.object(http2, "monotonic", monotonic):
        rest.send(CHUNKED + b"1\r\nx\r\n" * 40_000 + b"0\r\n\r\n")
        grpc.send(b"".join(call(number, 1) for number in range(1, 1000, 2)))
        assert (rest.heard, rest.reading, 0 < len(statuses(grpc.heard)) < 50) == (b"", False, True)
        assert (rest_reply(await rest.settle()), len(statuses(await grpc.settle()))) == ((200, b"x" * 40_000), 500)


@pytest.mark.parametrize(("calls", "at_once"), [(30, True), (40, False)])
@in_process
async def test_many_calls_in_one_read_give_way_to_other_connections(calls, at_once):
    peer = channel(Host())
    with patch.object(http2, "TURN_SECONDS", 3600):
        peer.send(call(1, 1))
        peer.send(b"".join(call(3 + 2 * number, 300) for number in range(calls)))
    assert (len(statuses(peer.heard)) == 1 + calls) is at_once
    assert (len(statuses(await peer.settle())), peer.reading) == (1 + calls, True)


@in_process
async def test_reading_ahead_stops_at_a_quarter_of_the_budget_and_drops_no_call():
    host = Host(buffered_bytes=400_000)
    peer = channel(host, window=1 << 20)
    peer.send(h2.number_frame(h2.WINDOW_UPDATE, 0, 1 << 20))
    for first in range(1, 2000, 200):
        peer.send(b"".join(call(number, 300) for number in range(first, first + 200, 2)))
    assert (peer.reading, 100_000 < host.capacity.read_ahead_bytes < 150_000) == (False, True)
    assert list(statuses(await finish(host, peer)).values()) == [(0, "")] * 1000


@in_process
async def test_a_short_queue_is_not_shed_however_many_lone_callers_pass_it():
    host = Host(connections=400)
    busy, lone = channel(host, window=1 << 20), [channel(host) for _ in range(300)]
    busy.send(h2.number_frame(h2.WINDOW_UPDATE, 0, 1 << 20) + b"".join(call(n, 300) for n in range(1, 600, 2)))
    for number in range(1, 12, 2):
        for peer in lone:
            peer.send(call(number, 1))
        await asyncio.sleep(0)
    assert list(statuses(await busy.settle()).values()) == [(0, "")] * 300


@pytest.mark.parametrize(
    "headers",
    [
        request_headers(ECHO)[1:],
        request_headers(ECHO)[::-1],
        request_headers(""),
        [(":path", "/other"), *request_headers(ECHO)],
        *([*request_headers(ECHO), more] for more in [("Upper", "x"), ("connection", "close"), ("te", "gzip")]),
    ],
)
@in_process
async def test_malformed_headers_end_only_their_own_stream(headers):
    peer = channel(Host())
    peer.send(opening(1, headers=headers) + data(1, bytes(5), end=True) + call(3, 1))
    assert (statuses(peer.heard), payloads(peer.heard, h2.RST_STREAM)) == ({3: (0, "")}, [(1).to_bytes(4)])


@in_process
async def test_a_trailer_cannot_replace_a_header():
    peer = Host().rest()
    peer.send(CHUNKED[:-2] + b"Authorization: checked\r\n\r\n0\r\nAuthorization: unchecked\r\n\r\n")
    assert rest_reply(peer.heard) == (200, b"checked")


@pytest.mark.parametrize(
    ("sent", "phrase"),
    [
        (b"GET /v1/ HTTP/1.1\r\nLong: " + b"x" * 90_000 + b"\r\n\r\n", "headers are over the limit"),
        (b"GET /v1/ HTTP/1.1\r\n" + b"".join(b"h%d: x\r\n" % n for n in range(257)) + b"\r\n", "256 names"),
        (CHUNKED + b"0\r\nLong: " + b"x" * 90_000, "headers are over the limit"),
        (CHUNKED + b"1;" + b"x" * 90_000, "headers are over the limit"),
        (b"GET /" + b"x" * 8192 + b" HTTP/1.1\r\n\r\n", "path is over the limit"),
        (b"POST /v1/ HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nxx", "Duplicate Content-Length"),
    ],
    ids=["header", "header count", "trailer", "chunk extension", "path", "two lengths"],
)
@in_process
async def test_no_part_of_a_request_is_unbounded_or_ambiguous(sent, phrase):
    peer = Host().rest()
    peer.send(sent)
    status, message = rest_reply(await peer.settle())
    assert (status, phrase in message, peer.shut) == (400, True, True)


@in_process
async def test_a_peer_may_leave_between_two_pipelined_requests():
    host = Host()
    peer = host.rest()
    peer.close()  # the news of it is queued before the second request's turn
    peer.connection.data_received(post(1) * 3)
    assert await finish(host, peer) == b""
