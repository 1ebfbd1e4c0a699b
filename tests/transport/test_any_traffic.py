"""The fuzzers' checks, on traffic that is put together from meaningful parts."""

from hypothesis import given
from hypothesis import strategies as st

from fuzz import http1, http2
from fuzz.peers import ECHO, SLOW_ECHO
from salver.api.grpc.health import HEALTH
from salver.api.grpc.reflection import REFLECTION_PATHS
from salver.transport.http2 import frames as h2
from tests.transport.test_limits import PING, call, data, opening

CHOICES = st.binary(min_size=6, max_size=6)
STREAMS = st.sampled_from([1, 1, 3, 5])
PATHS = st.sampled_from([ECHO, SLOW_ECHO, f"{HEALTH}Watch", min(REFLECTION_PATHS), "/absent"])
FRAMES = st.one_of(
    st.builds(data, STREAMS, st.sampled_from([bytes(5), b"\0\0\0\0\3\x3a\1*", b"\1\0", bytes(900)]), st.booleans()),
    st.builds(h2.number_frame, st.just(h2.WINDOW_UPDATE), STREAMS | st.just(0), st.sampled_from([1, 99, 2**31 - 1])),
    st.builds(h2.number_frame, st.just(h2.RST_STREAM), STREAMS, st.just(8)),
    st.sampled_from([0, 2, 70_000]).map(lambda size: h2.settings_frame({h2.INITIAL_WINDOW_SIZE: size})),
    st.builds(call, st.sampled_from([7, 9]), st.integers(0, 300), path=PATHS),
    st.sampled_from([PING, h2.frame(h2.PING, h2.ACK, 0, b"farewell"), h2.frame(h2.HEADERS, 5, 1), opening(11, "")]),
)
LINES = [b"POST /v1/m:predict HTTP/1.1", b"GET /v1/ HTTP/1.0", b"PUT /v1/ HTTP/1.1", b"CONNECT a:1 HTTP/1.1"]
HEADERS = [b"Connection: " + value for value in (b"close", b"upgrade", b"keep-alive")]
HEADERS += [b"Upgrade: h2c", b"Upgrade:", b"Expect: 100-continue", b"Authorization:", b"Authorization: a b "]
BODIES = [b"\r\n", b"Content-Length: 2\r\n\r\nab", b"Content-Length: 3\r\n\r\nab"]
BODIES += [b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n%b\r\n\r\n" % trailer for trailer in HEADERS[:4]]
REQUESTS = st.builds(
    lambda line, headers, body: b"\r\n".join([line, *headers, body]),
    st.sampled_from(LINES),
    st.lists(st.sampled_from(HEADERS), max_size=3),
    st.sampled_from(BODIES),
)


@given(CHOICES, st.tuples(PATHS, PATHS, PATHS), st.lists(FRAMES, max_size=12))
def test_any_frames(choices, paths, frames):
    http2.check(choices + b"".join([*map(opening, (1, 3, 5), paths), *frames]))


@given(CHOICES, st.lists(REQUESTS, min_size=1, max_size=5))
def test_any_requests(choices, requests):
    http1.check(choices + b"".join(requests))
