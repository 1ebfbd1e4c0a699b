"""What is wrong with an example that the graph's parser has refused, in its sender's terms."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice

from google.protobuf.message import DecodeError

from salver.errors import clip
from salver.graph.features import FeatureSpec
from salver.wire.dtypes import Array
from salver.wire.proto.messages import Example

_MOST_SEARCHED = 1000  # examples
_NOUNS = {"float32": "number", "int64": "whole number", "string": "string"}


def wrong_count(error: str, features: Mapping[str, FeatureSpec], inputs: Iterable[Array]) -> str | None:
    """A sentence, if the feature that the parser names has too many values or too few."""
    named = {
        key: math.prod(spec.shape)
        for key, spec in features.items()
        if spec.shape is not None and f"Key: {key}" in error
    }
    serialized = (each for array in inputs if array.dtype.hasobject for each in array.flat)
    for index, data in enumerate(islice(serialized, _MOST_SEARCHED if named else 0)):
        with suppress(DecodeError):
            sent = Example.FromString(data).features.feature
            for key, wanted in named.items():
                kind = sent[key].WhichOneof("kind") if key in sent else None
                if kind and (count := len(getattr(sent[key], kind).value)) != wanted:
                    noun = _NOUNS[features[key].dtype] + "s" * (wanted != 1)
                    return f"Feature '{clip(key)}' has {count} in example {index}. It takes {wanted} {noun}."
    return None
