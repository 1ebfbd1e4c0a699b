"""A REST classify or regress request, to serialized `tf.Example`s.

Each feature is written straight to bytes: through message objects, a hundred examples cost more than their model.
"""

import struct
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np

from salver.errors import InvalidArgument, clip
from salver.wire.dtypes import FLOAT32, Array
from salver.wire.examples import with_context
from salver.wire.fields import field, field_head, varint
from salver.wire.json_document import is_b64, quoted, read_document, string_bytes
from salver.wire.json_tensors import narrowed

_NO_KIND, _BYTES, _FLOATS, _INTEGERS = range(4)  # the field numbers in Feature
_INT64 = range(-(2**63), 2**63)
_UINT64_MASK = 2**64 - 1


class ExamplesBody:
    def __init__(self, body: bytes) -> None:
        self._document = read_document(body)
        self.signature_name: str = self._document.get("signature_name", "")

    def examples(self, float_features: Collection[str] = ()) -> Array:
        """The string tensor to feed. A literal sets its feature's kind, but `float_features` take integers too."""
        document = self._document
        context = _example(document["context"], float_features) if "context" in document else b""
        if "examples" not in document:
            raise InvalidArgument(
                """'examples' is expected and was not found. Send {"examples": [{"FEATURE": VALUE}, ...]}."""
            )
        examples = document["examples"]
        if type(examples) is not list:
            raise InvalidArgument(f"Expecting 'examples' to be an list/array of objects, but it is {quoted(examples)}.")
        if not examples:
            raise InvalidArgument("'examples' value is an empty array. Send at least one example.")
        return with_context([_example(example, float_features) for example in examples], context)


def _example(features: Any, float_features: Collection[str]) -> bytes:
    if type(features) is not dict:
        raise InvalidArgument(f"Example must be JSON object of features, but got {quoted(features)}.")
    entries: list[bytes] = []
    for name, value in features.items():
        kind, payload = _values(name, value if type(value) is list else [value], name in float_features)
        entries += (
            _entry_head(name, kind, len(payload)) if len(name) < 200 else _head(name, kind, len(payload)),
            payload,
        )
    return field(1, b"".join(entries))


def _values(name: str, values: list[Any], wants_floats: bool) -> tuple[int, bytes]:
    types = set(map(type, values))
    if not types:
        return _NO_KIND, b""
    if types == {float} or (wants_floats and types <= {float, int}):
        return _FLOATS, _packed_floats(values)
    if types <= {int, bool}:
        if min(values) not in _INT64 or max(values) not in _INT64:
            raise InvalidArgument(f"Feature {clip(name)}: Only int64_t is supported. Add `.0` to send a float.")
        return _INTEGERS, b"".join([varint(value & _UINT64_MASK) for value in values])
    if types == {str} or all(type(value) is str or is_b64(value) for value in values):
        return _BYTES, b"".join([field(1, string_bytes(value)) for value in values])
    raise _first_fault(name, values)


def _packed_floats(values: list[float]) -> bytes:
    try:
        return struct.pack(f"<{len(values)}f", *values)
    except (OverflowError, struct.error):  # too large for float32, so infinite
        return narrowed(
            np.array([max(-1e300, min(value, 1e300)) if value == value else value for value in values]), FLOAT32
        ).tobytes()


def _first_fault(name: str, values: list[Any]) -> InvalidArgument:
    kinds = set()
    for value in values:
        kind = (
            _BYTES if is_b64(value) else {str: _BYTES, float: _FLOATS, int: _INTEGERS, bool: _INTEGERS}.get(type(value))
        )
        kinds.add(kind)
        if kind is None:
            return InvalidArgument(
                f"Feature: {clip(name)} has element with unexpected JSON type: {quoted(value)}. "
                "A feature is a number, a string, a b64 object, or a flat list of one of those."
            )
        if len(kinds) > 1:
            break
    return InvalidArgument(
        f"Unexpected element type in feature: {clip(name)}. Its values must be all strings, all integers or all floats."
    )


def _head(name: str, kind: int, length: int) -> bytes:
    """All that comes before the values in one entry of the feature map."""
    head = field_head(1, length) if kind in (_FLOATS, _INTEGERS) else b""
    if kind != _NO_KIND:
        head = field_head(kind, len(head) + length) + head
    head = field(1, string_bytes(name)) + field_head(2, len(head) + length) + head
    return field_head(1, len(head) + length) + head


_entry_head = lru_cache(maxsize=4096)(_head)
