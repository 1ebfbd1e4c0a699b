"""REST classify bodies: protobuf reads what is written, and column by column gives what example by example does."""

from collections.abc import Iterator
from unittest.mock import patch

from fuzz.harness import fuzz
from salver.errors import SalverError
from salver.wire.json import examples as json_examples
from salver.wire.proto.messages import Example


def seeds() -> Iterator[bytes]:
    yield b'{"examples": [{"f": 1, "g": 2.5, "s": "x"}, {"f": 2.0, "g": NaN, "s": "\\u00e9"}], "context": {"c": [1]}}'
    yield b'{"examples": [{"f": [1, 2], "i": true}, {"f": [3, 4.5], "i": -9223372036854775808}]}'
    yield b'{"signature_name": "s", "examples": [{"b": [{"b64": "YQ"}, "a"], "e": []}, {"b": [], "e": [[]]}, {}]}'


def check(data: bytes) -> None:
    outcome = _outcome(data)
    with patch.object(json_examples, "_columns", lambda *_: None):
        assert outcome == _outcome(data)


def _outcome(body: bytes) -> object:
    try:
        examples = json_examples.ExamplesBody(body).examples({"f"})
    except SalverError as error:
        assert len(str(error)) < 2000
        return type(error), str(error)
    return [Example.FromString(example).SerializeToString(deterministic=True) for example in examples]


if __name__ == "__main__":
    fuzz(check, seeds)
