"""The HTTP/1 connection: no fault escapes, the replies do not depend on the pieces, and h11 can read them."""

from collections.abc import Iterable, Iterator

import h11

from fuzz.harness import fuzz
from fuzz.peers import Host, behave_badly, pieces, replies_to, run
from salver.transport.http2.header_blocks import MAX_HEADER_BYTES

_CHOICES = 6  # bytes at the start of an input, which choose the pieces and the mischief
_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_POST = b"POST /v1/m:predict HTTP/1.1\r\n"


def seeds() -> Iterator[bytes]:
    requests = [
        _POST + b"Authorization: a\r\nContent-Length: 4\r\n\r\nbody",
        _POST + b"Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nab\r\n1\r\nc\r\n0\r\nAuthorization: b\r\n\r\n",
        _POST + b"Expect: 100-continue\r\nContent-Length: 1\r\n\r\nx",
        _POST + b"Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\nup",
        b"GET http://proxied/v1/m?a=1 HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
        b"OPTIONS /v1/ HTTP/1.1\r\nOrigin: http://a\r\n\r\nGET /absent HTTP/1.1\r\nConnection: close\r\n\r\n",
    ]
    for choices in (b"\x0f\x1f\x2f\x08\x09\x0a", b"\x31\x20\x13\x32\x16\x14"):
        yield from (choices + request for request in (*requests, b"".join(requests)))


def check(data: bytes) -> None:
    choices, data = data[:_CHOICES], data[_CHOICES:MAX_HEADER_BYTES]  # that limit is only exact to within a piece
    whole = _replies([data])
    assert _replies(pieces(data, choices)) == whole
    disturbed = run(behave_badly(Host.rest, data, choices))
    if b"HEAD" not in data:  # a reader has to know which replies have no body
        _read(whole)
        _read(disturbed)


def _replies(parts: Iterable[bytes]) -> bytes:
    return run(replies_to(Host.rest, parts)).replace(_CONTINUE, b"")  # which is sent only if no request is ahead


def _read(replies: bytes) -> None:
    while replies:
        client = h11.Connection(h11.CLIENT)
        client.send(h11.Request(method="GET", target="/", headers=[("host", "x")]))
        client.receive_data(replies)
        while not isinstance(event := client.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                assert replies == _CONTINUE
                return
        replies = client.trailing_data[0]


if __name__ == "__main__":
    fuzz(check, seeds)
