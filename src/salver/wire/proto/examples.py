"""`tf.Example`s in the form that a graph takes them: serialized."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from operator import add
from typing import Any, Literal, TypeAlias

from salver.wire.dtypes import Array, string_array
from salver.wire.limits import MAX_FILLED_BYTES, Allowance
from salver.wire.proto.messages import Example, Message

FeatureKind: TypeAlias = Literal["bytes_list", "float_list", "int64_list"]
# A feature with no values has no kind.
Features: TypeAlias = Mapping[str, tuple[FeatureKind | None, Sequence[Any]]]


def serialize_example(features: Features) -> bytes:
    example = Example()
    by_name = example.features.feature
    for name, (kind, values) in features.items():
        feature = by_name[name]
        if kind is not None:
            getattr(feature, kind).value.extend(values)
    serialized: bytes = example.SerializeToString()
    return serialized


def with_context(examples: Sequence[bytes], context: bytes = b"", max_filled_bytes: int = MAX_FILLED_BYTES) -> Array:
    """The string tensor to feed. Joined messages merge, and on a name clash the later one, the example, wins."""
    check_context_size(context, len(examples), max_filled_bytes)
    return string_array(list(map(add, repeat(context), examples)) if context else examples)


def check_context_size(context: bytes, examples: int, max_filled_bytes: int = MAX_FILLED_BYTES) -> None:
    if (size := len(context) * (examples - 1)) > max_filled_bytes:
        purpose = f"A context of {len(context):,} bytes, repeated for {examples:,} examples,"
        Allowance(max_filled_bytes).spend(size, purpose, "Send fewer examples at once.")


def from_input_view(view: Message, max_filled_bytes: int = MAX_FILLED_BYTES) -> Array:
    """The string tensor for a request's `input`, read as `salver.views.Input`."""
    examples = getattr(view, view.WhichOneof("kind") or "example_list")
    return with_context(examples.examples[:], b"".join(view.example_list_with_context.context), max_filled_bytes)
