"""A REST body as Python values, read as TF Serving reads it."""

import base64
import binascii
import json
import re
from typing import Any

import orjson

from salver.errors import InvalidArgument, clip
from salver.wire.json.limits import check_json
from salver.wire.limits import MAX_FILLED_BYTES
from salver.wire.text import as_text

_LEADING_SPACE = re.compile(r"[ \t\r\n]*")
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_SHORT_INFINITY = re.compile(rf"({_STRING})|Inf\b")
_KEYS = {key: f'"{key}"'.encode() for key in ("signature_name", "instances", "inputs", "examples", "context")}
_ESCAPED_LETTER = re.compile(rb"\\u00[5-7]")
_URL_SAFE = str.maketrans("-_", "+/")
_ADVICE = 'Send a JSON object such as {"instances": [...]}.'


def read_document(body: bytes, max_filled_bytes: int = MAX_FILLED_BYTES) -> dict[str, Any]:
    """Of two keys alike at the top level, the first counts."""
    check_json(body, max_filled_bytes)
    document = _strict_document(body)
    if document is None:
        text = as_text(body)  # a string's bytes reach the model as they were sent
        start = _LEADING_SPACE.match(text).end()  # type: ignore[union-attr]
        if start == len(text):
            raise InvalidArgument(f"JSON Parse error: The document is empty. {_ADVICE}")
        document = _first_value(text, start)
    if not isinstance(document, dict):
        raise InvalidArgument(f"JSON Value: {quoted(document)} Is not object. {_ADVICE}")
    if not isinstance(document.get("signature_name", ""), str):
        raise InvalidArgument("'signature_name' key must be a string value. Leave it out for serving_default.")
    return document


def _strict_document(body: bytes) -> Any:
    """By orjson, which is five times as fast. None where it refuses the body, or may have kept a second key."""
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        return None
    if type(document) is not dict or (b"\\" in body and _ESCAPED_LETTER.search(body)):
        return None
    return None if any(body.count(quoted) > 1 for key, quoted in _KEYS.items() if key in document) else document


def _first_value(text: str, start: int) -> Any:
    """By Python's own reader, the one that takes bare NaN and Infinity, and stops after the first value."""
    outermost: list[tuple[str, Any]] = []

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        outermost[:] = pairs  # it is the last to be closed
        return dict(pairs)

    try:
        value, _ = json.JSONDecoder(object_pairs_hook=as_object).raw_decode(text, start)
        return value | dict(reversed(outermost)) if isinstance(value, dict) else value
    except json.JSONDecodeError as error:
        if re.match(r"-?Inf\b", text[error.pos : error.pos + 5]):
            spelled_out = _SHORT_INFINITY.sub(lambda found: found[1] or "Infinity", text)
            if len(spelled_out) > len(text):
                return _first_value(spelled_out, start)
        hint = " The body looks like UTF-16; send it as UTF-8." if "\0" in text[:4] else ""
        raise InvalidArgument(
            f"JSON Parse error: {error.msg.removesuffix(' at')} at offset {error.pos}, "
            f"near `{clip(text[max(0, error.pos - 10) : error.pos + 20])}`.{hint}"
        ) from None
    except ValueError:
        raise InvalidArgument("JSON Parse error: an integer has thousands of digits.") from None


def quoted(value: Any) -> str:
    """A JSON value for a message. Never more than its beginning."""
    if isinstance(value, list):
        return f"a list of {len(value)}"
    if isinstance(value, dict):
        return f"an object with keys [{clip(', '.join(key[:40] for key in list(value)[:5]))}]"
    return clip(json.dumps(value[:60] if isinstance(value, str) else value, ensure_ascii=False), 40)


def is_b64(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and type(value.get("b64")) is str


def string_bytes(value: str | dict[str, str]) -> bytes:
    """The bytes of a JSON string or a b64 object."""
    if isinstance(value, str):
        try:
            return value.encode("utf-8", "surrogateescape")
        except UnicodeEncodeError:
            raise InvalidArgument("JSON Parse error: a string holds half of a surrogate pair.") from None
    text = value["b64"]
    if any(char in text for char in "-_\n\r \t"):
        text = "".join(text.translate(_URL_SAFE).split())
    text = text.rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except (binascii.Error, ValueError):
        hint = " Leave out the `data:...;base64,` prefix." if text.startswith("data:") else ""
        raise InvalidArgument(f"Unable to base64 decode {quoted(value['b64'])}.{hint}") from None
