"""`tf.Example`s in the form that a graph takes them: serialized."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from operator import add
from typing import Any, Literal, TypeAlias

from google.protobuf.message import DecodeError

from salver.errors import InvalidArgument
from salver.wire.dtypes import Array, string_array
from salver.wire.limits import MAX_FILLED_BYTES, Allowance
from salver.wire.proto.fields import DELIMITED, joined, read_field
from salver.wire.proto.messages import Example, InputView

FeatureKind: TypeAlias = Literal["bytes_list", "float_list", "int64_list"]
# A feature with no values has no kind.
Features: TypeAlias = Mapping[str, tuple[FeatureKind | None, Sequence[Any]]]
# A value's tag, then a length of 2 MiB or more: three bytes with their high bit set.
_CLASSES = bytes(ord("t" if byte == 0x0A else "h" if byte > 127 else ".") for byte in range(256))
_LONG_VALUE = b"thhh"
# The tags that lead inwards from an Example, its Features, an entry of their map, and a Feature.
_INWARDS = ((0x0A,), (0x0A,), (0x12,), (0x0A, 0x12))
_LARGEST_PARSED = 512 << 10


def serialize_example(features: Features) -> bytes:
    example = Example()
    by_name = example.features.feature
    for name, (kind, values) in features.items():
        feature = by_name[name]
        if kind is not None:
            getattr(feature, kind).value.extend(values)
    return example.SerializeToString()


def with_context(examples: Sequence[bytes], context: bytes = b"", max_filled_bytes: int = MAX_FILLED_BYTES) -> Array:
    """The string tensor to feed. Joined messages merge, and on a name clash the later one, the example, wins."""
    check_context_size(context, len(examples), max_filled_bytes)
    return string_array(list(map(add, repeat(context), examples)) if context else examples)


def check_context_size(context: bytes, examples: int, max_filled_bytes: int = MAX_FILLED_BYTES) -> None:
    if (size := len(context) * (examples - 1)) > max_filled_bytes:
        purpose = f"A context of {len(context):,} bytes, repeated for {examples:,} examples,"
        Allowance(max_filled_bytes).spend(size, purpose, "Send fewer examples at once.")


def from_input_view(view: InputView, max_filled_bytes: int = MAX_FILLED_BYTES) -> Array:
    """The string tensor for a request's `input`."""
    examples = getattr(view, view.WhichOneof("kind") or "example_list")
    return with_context(examples.examples[:], b"".join(view.example_list_with_context.context), max_filled_bytes)


def check_example_lengths(strings: Array) -> None:
    """Refuses the broken examples that TensorFlow's parser does not survive. Other strings, such as images, pass.

    It sizes a string or a list of floats by the length that the example states, before it looks whether that much
    follows (example_proto_fast_parsing.cc). A false length takes gigabytes, and one of 2 GiB or more kills the process.
    """
    elements = strings.ravel().tolist()
    try:
        if joined(elements).translate(_CLASSES).rfind(_LONG_VALUE) < 0:  # from the right, it looks for the rare byte
            return
    except TypeError:  # they are not bytes, which the engine will say
        return
    for index, element in enumerate(elements):
        if _LONG_VALUE in element.translate(_CLASSES) and not _parses(element) and _overstates(element, len(element)):
            raise InvalidArgument(
                f"Could not parse example input {index}: a value states a length that runs past the example's end."
            )


def _parses(data: bytes) -> bool:
    """The quick way to clear an example whose numbers only look like a length."""
    with suppress(DecodeError):
        return len(data) <= _LARGEST_PARSED and Example.FromString(data) is not None
    return False


def _overstates(data: bytes, end: int, position: int = 0, level: int = 0) -> bool:
    """It forgives all that TensorFlow does, which cuts each length to 32 bits, and each message to what holds it."""
    with suppress(LookupError):
        while position < end:
            first_byte = data[position]
            tag, start, position = read_field(data, position)
            if tag & 7 != DELIMITED:
                continue
            length, position = (position - start) & 0xFFFFFFFF, start
            if level == len(_INWARDS):
                if length > max(0, end - position):
                    return True
            elif (tag & 0xFFFFFFFF if level else first_byte) in _INWARDS[level]:
                if _overstates(data, min(end, position + length), position, level + 1):
                    return True
            elif length >= 2**31:  # it takes this for a negative length, and reads on from here
                continue
            position += length
    return False
