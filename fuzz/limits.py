"""The checks that come before parsing: they count what a parser would find, and raise only SalverErrors."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fuzz.harness import fuzz
from salver.errors import SalverError, TooLarge
from salver.wire.json.limits import check_json
from salver.wire.limits import OBJECT_BYTES
from salver.wire.proto.fields import field
from salver.wire.proto.limits import check_fields
from salver.wire.proto.messages import PredictRequest


def seeds() -> Iterator[bytes]:
    yield rb'{"a": [[1, "]\\", "\"[{"], {}, {"\u005c": null}]} ['
    yield field(1, field(1, b"m")) + field(2, field(1, b"x") + field(2, b"\x08\x07" + b"\x42\x01s" * 600))


def check(data: bytes) -> None:
    with suppress(SalverError):
        check_fields(data, PredictRequest, len(data) * 256)
    try:
        value, _ = json.JSONDecoder(object_pairs_hook=_keys_and_values).raw_decode(data.decode("latin-1"))
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, list) and data.count(b"[") + data.count(b"{") <= 200:
        count = _objects_in(value)
        assert (_fits(data, count), _fits(data, count - 1)) == (True, False)
    else:
        with suppress(SalverError):
            check_json(data, OBJECT_BYTES * 10)


def _keys_and_values(pairs: list[tuple[str, Any]]) -> list[Any]:
    return [each for pair in pairs for each in pair]


def _objects_in(value: Any) -> int:
    return 1 + sum(map(_objects_in, value)) if isinstance(value, list) else isinstance(value, str)


def _fits(body: bytes, objects: int) -> bool:
    try:
        check_json(body, objects * OBJECT_BYTES)
    except TooLarge:
        return False
    return True


if __name__ == "__main__":
    fuzz(check, seeds)
