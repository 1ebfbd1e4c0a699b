"""Classify requests over gRPC: the tf.Examples that are fed, still serialized, are those that protobuf finds."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from fuzz.harness import fuzz
from salver.errors import SalverError
from salver.wire.proto.examples import from_input_view, serialize_example
from salver.wire.proto.fields import field
from salver.wire.proto.messages import ClassificationRequest, Example, ExamplesRequestView, Message


def seeds() -> Iterator[bytes]:
    example = field(1, serialize_example({"a": ("float_list", [1.5]), "b": ("bytes_list", [b"x"]), "c": (None, [])}))
    context = field(2, serialize_example({"a": ("int64_list", [-1]), "d": ("int64_list", [1, 2])}))
    yield field(2, field(1, example * 2))
    yield field(1, field(1, b"m")) + field(2, field(2, example * 2 + context))
    yield field(2, field(2, example + context + field(2, serialize_example({"e": ("int64_list", [3])}))))


def check(data: bytes) -> None:
    try:
        fed = from_input_view(ExamplesRequestView.FromString(data).input)
        given = ClassificationRequest.FromString(data).input
    except (DecodeError, SalverError):  # the graph's own parser refuses a broken example
        return
    examples = getattr(given, given.WhichOneof("kind") or "example_list").examples
    context = _features(given.example_list_with_context.context)
    assert [_features(Example.FromString(each)) for each in fed] == [context | _features(each) for each in examples]


def _features(example: Message) -> dict[str, bytes]:
    return {name: feature.SerializeToString() for name, feature in example.features.feature.items()}


if __name__ == "__main__":
    fuzz(check, seeds)
