"""A REST classify or regress request, to serialized `tf.Example`s.

Each feature is written straight to bytes: through message objects, a hundred examples cost more than their model.
Protobuf merges messages that are joined, so an example is simply its features, each written as an example of its own.
"""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

import numpy as np

from salver.errors import InvalidArgument, clip
from salver.wire.dtypes import FLOAT32, Array, DType, string_array
from salver.wire.json.document import is_b64, quoted, read_document, string_bytes
from salver.wire.json.feature_columns import Columns, as_columns
from salver.wire.json.tensors import as_floats
from salver.wire.limits import MAX_FILLED_BYTES
from salver.wire.proto.examples import check_context_size
from salver.wire.proto.fields import field, field_head, joined, packed_values, varint
from salver.wire.proto.messages import Int64List

_NO_KIND, _BYTES, _FLOATS, _INTEGERS = range(4)  # the field numbers in Feature
_KINDS = {str: _BYTES, float: _FLOATS, int: _INTEGERS, bool: _INTEGERS}
_INT64 = range(-(2**63), 2**63)
_UINT64_MASK = 2**64 - 1
_LONGEST_REMEMBERED_NAME = 200
_MANY_INTEGERS = 32  # protobuf writes more than this faster than Python does


class ExamplesBody:
    def __init__(self, body: bytes, max_filled_bytes: int = MAX_FILLED_BYTES) -> None:
        self._document, self._max_filled_bytes = read_document(body, max_filled_bytes), max_filled_bytes
        self.signature_name: str = self._document.get("signature_name", "")

    def columns(self, dtypes: Mapping[str, DType]) -> Columns | None:
        """For a model with just these features. None where only `examples` can say what the request means."""
        _, examples = self._checked({name for name, dtype in dtypes.items() if dtype is FLOAT32})
        return as_columns(examples, self._document.get("context", {}), dtypes)

    def examples(self, float_features: Collection[str] = ()) -> Array:
        """The string tensor to feed. A literal sets its feature's kind, but `float_features` take integers too."""
        context, examples = self._checked(float_features)
        return examples_tensor(examples, context, float_features)

    def _checked(self, float_features: Collection[str]) -> tuple[bytes, list[Any]]:
        """The context, serialized, and the examples."""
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
        check_context_size(context, len(examples), self._max_filled_bytes)
        return context, examples


def examples_tensor(examples: list[Any], context: bytes, float_features: Collection[str]) -> Array:
    columns = _columns(examples, float_features) if len(examples) > 1 else None
    if columns is None:
        return string_array([context + _example(example, float_features) for example in examples])
    return string_array(list(map(b"".join, zip(repeat(context, len(examples)), *columns, strict=False))))


def _columns(examples: list[Any], float_features: Collection[str]) -> list[Iterable[bytes]] | None:
    """The pieces of every example, feature by feature, which is far quicker. None unless all have the same names."""
    if set(map(type, examples)) != {dict} or len(set(map(len, examples))) != 1:
        return None
    try:
        by_name = {name: list(map(itemgetter(name), examples)) for name in examples[0]}
        return [pieces for name, values in by_name.items() for pieces in _column(name, values, name in float_features)]
    except (KeyError, InvalidArgument):  # example by example, the first fault is found first
        return None


def _column(name: str, values: list[Any], wants_floats: bool) -> list[Iterable[bytes]]:
    flat, types = values, set(map(type, values))
    if types == {list} and len(set(map(len, values))) == 1:
        flat = list(chain.from_iterable(values))
        types = set(map(type, flat))
    if _are_floats(types, wants_floats):
        size = 4 * len(flat) // len(values)
        return [repeat(_head(name, _FLOATS, size)), as_floats(flat, FLOAT32).view(np.dtype((np.void, size))).tolist()]
    # These are mostly categories, which repeat. As a key True is 1, though a float feature takes only 1 as a float.
    if flat is values and (types == {str} or (types <= {int, bool} and not wants_floats)):
        written = {value: _feature(name, value, wants_floats) for value in set(values)}
        return [map(written.__getitem__, values)]
    return [[_feature(name, value, wants_floats) for value in values]]


def _example(features: Any, float_features: Collection[str]) -> bytes:
    if type(features) is not dict:
        raise InvalidArgument(f"Example must be JSON object of features, but got {quoted(features)}.")
    return b"".join([_feature(name, value, name in float_features) for name, value in features.items()])


def _feature(name: str, value: Any, wants_floats: bool) -> bytes:
    kind, payload = _values(name, value if type(value) is list else [value], wants_floats)
    return (_remembered_head if len(name) < _LONGEST_REMEMBERED_NAME else _head)(name, kind, len(payload)) + payload


def _are_floats(types: set[type], wants_floats: bool) -> bool:
    return types == {float} or (wants_floats and bool(types) and types <= {float, int})


def _values(name: str, values: list[Any], wants_floats: bool) -> tuple[int, bytes]:
    types = set(map(type, values))
    if not types:
        return _NO_KIND, b""
    if _are_floats(types, wants_floats):
        return _FLOATS, as_floats(values, FLOAT32).tobytes()
    if types <= {int, bool}:
        if min(values) not in _INT64 or max(values) not in _INT64:
            raise InvalidArgument(f"Feature {clip(name)}: Only int64_t is supported. Add `.0` to send a float.")
        if len(values) > _MANY_INTEGERS:
            return _INTEGERS, packed_values(Int64List(value=map(int, values)).SerializeToString())
        return _INTEGERS, b"".join([varint(value & _UINT64_MASK) for value in values])
    if types == {str} or all(type(value) is str or is_b64(value) for value in values):
        return _BYTES, joined([field(1, string_bytes(value)) for value in values])
    raise _first_fault(name, values)


def _first_fault(name: str, values: list[Any]) -> InvalidArgument:
    kinds = set()
    for value in values:
        kind = _BYTES if is_b64(value) else _KINDS.get(type(value))
        if kind is None:
            return InvalidArgument(
                f"Feature: {clip(name)} has element with unexpected JSON type: {quoted(value)}. "
                "A feature is a number, a string, a b64 object, or a flat list of one of those."
            )
        kinds.add(kind)
        if len(kinds) > 1:
            break
    return InvalidArgument(
        f"Unexpected element type in feature: {clip(name)}. Its values must be all strings, all integers or all floats."
    )


def _head(name: str, kind: int, length: int) -> bytes:
    """All that comes before the values, in an example with this one feature. It is built from the inside out."""
    head = field_head(1, length) if kind in (_FLOATS, _INTEGERS) else b""
    if kind != _NO_KIND:
        head = field_head(kind, len(head) + length) + head
    key = string_bytes(name).decode(errors="replace").encode()  # no reader of a request log takes one that is not UTF-8
    head = field(1, key) + field_head(2, len(head) + length) + head
    head = field_head(1, len(head) + length) + head
    return field_head(1, len(head) + length) + head


_remembered_head = lru_cache(maxsize=4096)(_head)
