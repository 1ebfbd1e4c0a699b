"""Serialized replies of the prediction service."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from salver.wire.dtypes import Array
from salver.wire.labels import row_templates
from salver.wire.proto.fields import field, field_head, joined
from salver.wire.proto.messages import ModelSpec
from salver.wire.proto.tensors import tensor_map

_SCORE_TAG, _VALUE_TAG = b"\x15", b"\x0d"  # fields 2 and 1, of 32 bits


@lru_cache(maxsize=1024)
def model_spec(name: str, version: int, signature: str) -> bytes:
    return ModelSpec(name=name, version={"value": version}, signature_name=signature).SerializeToString()


def predict_response(outputs: Mapping[str, Array], spec: bytes, content: bool = False) -> bytes:
    return b"".join([*tensor_map(1, outputs, content=content), field(2, spec)])


def examples_response(result: bytes, spec: bytes) -> bytes:
    """A ClassificationResponse or a RegressionResponse."""
    return field(1, result) + field(2, spec)


def classification_result(labels: Array, scores: Array) -> bytes:
    return b"".join(row_templates(labels, _row_template)) % tuple(_four_bytes_each(scores))


def _row_template(labels: Sequence[bytes]) -> bytes:
    heads = list(map(_class_head, labels))
    start = field_head(1, sum(map(len, heads)) + 4 * len(heads))
    return start.replace(b"%", b"%%") + b"".join([head.replace(b"%", b"%%") + b"%b" for head in heads])


def regression_result(values: Array) -> bytes:
    head = field_head(1, 5) + _VALUE_TAG
    return joined([head + value for value in _four_bytes_each(values)])


def _class_head(label: bytes) -> bytes:
    # A client refuses the whole reply if a label is not UTF-8.
    inside = field(1, label.decode(errors="backslashreplace").encode()) + _SCORE_TAG
    return field_head(1, len(inside) + 4) + inside


def _four_bytes_each(floats: Array) -> list[bytes]:
    elements: list[bytes] = floats.ravel().view("V4").tolist()
    return elements
