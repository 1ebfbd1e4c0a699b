"""The HTTP/2 connection: no fault escapes, the replies do not depend on the pieces, and `h2` accepts them."""

import gzip
import math
from collections.abc import Iterator
from unittest.mock import patch

import hpack
from h2.connection import H2Connection
from h2.settings import SettingCodes

from fuzz.harness import fuzz
from fuzz.peers import ECHO, SLOW_ECHO, Host, behave_badly, pieces, replies_to, run
from salver.api.grpc.health import HEALTH
from salver.api.grpc.reflection import REFLECTION_PATHS
from salver.transport.http2 import connection as http2
from salver.transport.http2 import frames as h2
from salver.transport.http2 import grpc as grpc_framing
from salver.transport.http2.frames import END_HEADERS, END_STREAM, frame

_CHOICES = 6  # bytes at the start of an input, which choose the pieces and the mischief


def request_headers(path: str) -> list[tuple[str, str]]:
    target = [(":method", "POST"), (":scheme", "http"), (":path", path), (":authority", "x")]
    return [*target, ("content-type", "application/grpc")]


def seeds() -> Iterator[bytes]:
    def opening(path: str, number: int, *more: tuple[str, str]) -> bytes:
        return frame(h2.HEADERS, END_HEADERS, number, hpack.Encoder().encode([*request_headers(path), *more], False))

    message, packed = grpc_framing.frame(b"\x3a\x01*"), gzip.compress(b"packed", mtime=0)
    block = hpack.Encoder().encode(request_headers(ECHO))
    narrow = h2.settings_frame({h2.INITIAL_WINDOW_SIZE: 3})
    updates = b"".join(h2.number_frame(h2.WINDOW_UPDATE, number, 900) for number in (0, 1))
    paths = (ECHO, SLOW_ECHO, f"{HEALTH}Check", f"{HEALTH}Watch", min(REFLECTION_PATHS))
    calls = [opening(path, 1) + frame(h2.DATA, END_STREAM, 1, message) for path in paths]
    traffic = [
        *(h2.settings_frame({}) + call for call in calls),
        *(narrow + call + opening(ECHO, 3) + updates for call in calls),
        opening(paths[-1], 1) + frame(h2.DATA, 0, 1, message * 3) + h2.number_frame(h2.RST_STREAM, 1, 8),
        opening(ECHO, 1, ("grpc-encoding", "gzip"), ("grpc-timeout", "9S"))
        + frame(h2.DATA, h2.PADDED, 1, b"\x01" + grpc_framing.PREFIX.pack(1, len(packed)) + packed + b"\0")
        + frame(h2.HEADERS, END_HEADERS | END_STREAM, 1, b"\x00\x01a\x01b"),
        frame(h2.HEADERS, END_STREAM, 1, block[:9])
        + frame(h2.CONTINUATION, END_HEADERS, 1, block[9:])
        + frame(h2.PING, 0, 0, b"12345678")
        + frame(h2.PING, h2.ACK, 0, b"farewell"),
    ]
    for choices in (b"\x0f\x1f\x2f\x08\x09\x0a", b"\x31\x20\x13\x32\x16\x14"):
        yield from (choices + frames for frames in traffic)


def check(data: bytes) -> None:
    choices, data = data[:_CHOICES], h2.PREFACE + data[_CHOICES:]
    # So that in both runs, tasks begin after the last piece.
    with patch.multiple(http2, TURN_SECONDS=math.inf, LOOKS_A_TURN=math.inf):
        whole = run(replies_to(Host.grpc, [data]))
        assert run(replies_to(Host.grpc, pieces(data, choices))) == whole
    _read(whole)
    if (disturbed := run(behave_badly(Host.grpc, data, choices))) != whole:
        _read(disturbed)


def frames_in(data: bytes) -> Iterator[tuple[int, int, int, bytes]]:
    """The type, flags, stream and payload of each."""
    position = 0
    while position < len(data):
        word, flags, number = h2.HEAD.unpack_from(data, position)
        start = position + h2.HEAD_BYTES
        position = start + (word >> 8)
        assert position <= len(data)
        yield word & 255, flags, number, data[start:position]


def _read(replies: bytes) -> None:
    """As a client with wide windows that opened each stream that is answered. `h2` takes nothing after a GOAWAY."""
    frames = [each for each in frames_in(replies) if each[0] != h2.GOAWAY]
    client = H2Connection()
    client.initiate_connection()
    client.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 1 << 30})
    client.increment_flow_control_window(1 << 30)
    for number in sorted({number for _, _, number, _ in frames} - {0}):
        client.send_headers(number, request_headers("/"))
    for event in client.receive_data(b"".join(frame(*each) for each in frames)):
        assert getattr(event, "remote_reset", True), "h2 reset a stream"


if __name__ == "__main__":
    fuzz(check, seeds)
