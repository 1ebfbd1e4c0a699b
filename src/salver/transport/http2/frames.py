"""HTTP/2's frames (RFC 9113, sections 4 to 7)."""

import struct
from enum import IntEnum

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HEAD = struct.Struct(">IBI")  # length and type in one number, flags, stream
HEAD_BYTES = HEAD.size
MAX_FRAME_BYTES = 16384  # the size that every peer accepts, and all that we do
MAX_WINDOW = STREAM_MASK = 2**31 - 1
DEFAULT_WINDOW = 65535

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(10)
END_STREAM, ACK, END_HEADERS, PADDED, PRIORITISED = 0x1, 0x1, 0x4, 0x8, 0x20
ENABLE_PUSH, MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE, MAX_HEADER_LIST_SIZE = range(2, 7)
SETTING = struct.Struct(">HI")
FIXED_SIZES = {PRIORITY: 5, RST_STREAM: 4, PING: 8, WINDOW_UPDATE: 4}
ON_THE_CONNECTION = (SETTINGS, PING, GOAWAY)


class Reason(IntEnum):
    NO_ERROR = 0
    PROTOCOL_ERROR = 1
    INTERNAL_ERROR = 2
    FLOW_CONTROL_ERROR = 3
    STREAM_CLOSED = 5
    FRAME_SIZE_ERROR = 6
    REFUSED_STREAM = 7
    CANCEL = 8
    COMPRESSION_ERROR = 9
    ENHANCE_YOUR_CALM = 11


class Violation(Exception):
    """The peer broke the protocol, so the connection ends."""

    def __init__(self, what: str, reason: Reason = Reason.PROTOCOL_ERROR) -> None:
        super().__init__(what)
        self.reason = reason


def frame(kind: int, flags: int, stream: int, payload: bytes | memoryview = b"") -> bytes:
    return HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


def number_frame(kind: int, stream: int, number: int) -> bytes:
    """A WINDOW_UPDATE or a RST_STREAM."""
    return frame(kind, 0, stream, number.to_bytes(4))


def settings_frame(settings: dict[int, int]) -> bytes:
    return frame(SETTINGS, 0, 0, b"".join(SETTING.pack(*setting) for setting in settings.items()))


def goaway_frame(last_stream: int, reason: Reason, text: str = "") -> bytes:
    return frame(GOAWAY, 0, 0, struct.pack(">II", last_stream, reason) + text.encode())


def content_of(kind: int, flags: int, payload: bytes) -> bytes:
    """What a DATA or HEADERS frame holds, without its padding and priority."""
    padded = bool(flags & PADDED)
    start = padded + (5 if kind == HEADERS and flags & PRIORITISED else 0)
    end = len(payload) - (payload[0] if padded and payload else 0)
    if start > end:
        raise Violation("more padding than payload")
    return payload[start:end]


def check_control_frame(kind: int, flags: int, stream: int, size: int) -> None:
    if (kind in ON_THE_CONNECTION and stream) or (kind in (PRIORITY, RST_STREAM) and not stream):
        raise Violation(f"a frame of type {kind} on stream {stream}")
    if kind in (PUSH_PROMISE, CONTINUATION):
        raise Violation(f"an unexpected frame of type {kind}")
    bad_settings = kind == SETTINGS and (size % SETTING.size or (size and flags & ACK))
    if size != FIXED_SIZES.get(kind, size) or bad_settings or (kind == GOAWAY and size < 8):
        raise Violation(f"a frame of type {kind} with {size} bytes", Reason.FRAME_SIZE_ERROR)


def initial_window_in(settings: bytes) -> int | None:
    """Checks the payload of a SETTINGS frame, and gives the one setting in it that matters to a server of ours."""
    window = None
    for key, value in SETTING.iter_unpack(settings):
        if (key == ENABLE_PUSH and value > 1) or (key == MAX_FRAME_SIZE and not 2**14 <= value < 2**24):
            raise Violation(f"setting {key} cannot be {value}")
        if key == INITIAL_WINDOW_SIZE and (window := value) > MAX_WINDOW:
            raise Violation("a window over 2^31 - 1", Reason.FLOW_CONTROL_ERROR)
    return window
