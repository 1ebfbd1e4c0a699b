"""A JSON body's depth and number of objects, checked before a reader builds any of them."""

from collections.abc import Iterator

import numpy as np

from salver.errors import InvalidArgument
from salver.wire.limits import MAX_FILLED_BYTES, MAX_JSON_DEPTH, OBJECT_BYTES, too_many

_BLOCK_BYTES = 256 << 10
_NOT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = bytes.maketrans(b'[{]}"', b"\x01\x01\xff\xff\x00")  # what each mark adds to the depth, as an int8


def check_json(body: bytes, max_filled_bytes: int = MAX_FILLED_BYTES) -> None:
    """Only the first value counts, as the readers stop after it. The body need not be valid."""
    room = max_filled_bytes // OBJECT_BYTES
    if len(body) <= room and body.count(b"[") + body.count(b"{") <= MAX_JSON_DEPTH:
        return
    depth, in_string = 0, False
    for marks in _marks(body):
        steps = np.frombuffer(marks.translate(_STEPS), np.int8)
        quotes = steps == 0
        inside = np.logical_xor.accumulate(quotes) ^ in_string  # true from an opening quote, up to its closing one
        steps = steps * ~inside
        depths = steps.cumsum(dtype=np.int32) + depth
        closed = np.flatnonzero(depths <= 0)
        end = closed[0] + 1 if closed.size else None
        if depths[:end].max() > MAX_JSON_DEPTH:
            raise InvalidArgument(
                f"JSON Parse error: past the limit on depth, which is {MAX_JSON_DEPTH} levels of lists and objects."
            )
        room -= int(np.count_nonzero(((steps > 0) | (quotes & inside))[:end]))
        if room < 0:
            raise too_many("lists, objects and strings", max_filled_bytes)
        if closed.size:
            return
        depth, in_string = int(depths[-1]), bool(inside[-1])


def _marks(body: bytes) -> Iterator[bytes]:
    """The brackets, braces and unescaped quotes, a block at a time."""
    escaped = False  # the last block ended with a backslash, which takes the first byte of this one
    for start in range(0, len(body), _BLOCK_BYTES):
        block, escaped = body[start + escaped : start + _BLOCK_BYTES], False
        if b"\\" in block:
            block = block.replace(b"\\\\", b"")
            block, escaped = block.replace(b'\\"', b""), block.endswith(b"\\")
        if marks := block.translate(None, _NOT_MARKS):
            yield marks
