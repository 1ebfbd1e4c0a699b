"""Classify and regress: the signatures that can serve them, and the outputs that those must give."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from salver.errors import InvalidArgument, listing
from salver.savedmodel.signatures import CLASSIFY_METHOD, REGRESS_METHOD, Signature
from salver.wire.dtypes import FLOAT32, STRING, Array, describe

EXAMPLES_INPUT = "inputs"


class Classes(NamedTuple):
    labels: Array  # bytes, [N, K], in the model's order
    scores: Array  # float32, [N, K]


def classify_outputs(signature: Signature, check_method: bool = False) -> list[str]:
    """The outputs to ask for. Raises if the signature cannot classify."""
    _check_inputs(signature, "classification", CLASSIFY_METHOD if check_method else None, (1, 2))
    aliases = [alias for alias in ("classes", "scores") if alias in signature.outputs]
    if not aliases:
        raise _unfit("Expected classification signature outputs to contain at least one of classes, scores", signature)
    return aliases


def regress_outputs(signature: Signature, check_method: bool = False) -> list[str]:
    """The outputs to ask for. Raises if the signature cannot regress."""
    _check_inputs(signature, "regression", REGRESS_METHOD if check_method else None, (1,))
    if "outputs" not in signature.outputs:
        raise _unfit("No regression outputs found: the output must be named 'outputs'", signature)
    return ["outputs"]


def _check_inputs(signature: Signature, kind: str, method: str | None, output_counts: tuple[int, ...]) -> None:
    if method and signature.method_name != method:
        raise _unfit(f"Expected {kind} signature method_name to be {method}. Was: {signature.method_name}", signature)
    if len(signature.inputs) != 1:
        raise _unfit("Expected one input Tensor", signature)
    if len(signature.outputs) not in output_counts:
        raise _unfit(f"Expected one {'or two output Tensors' if 2 in output_counts else 'output Tensor'}", signature)
    if EXAMPLES_INPUT not in signature.inputs:
        raise _unfit(f"No {kind} inputs found: the input must be named '{EXAMPLES_INPUT}'", signature)


def _unfit(problem: str, signature: Signature) -> InvalidArgument:
    return InvalidArgument(
        f"{problem}. This signature takes ({listing(signature.inputs)}) and gives ({listing(signature.outputs)}): "
        "name another, or call it through predict."
    )


def read_classes(outputs: Mapping[str, Array], count: int) -> Classes:
    """The answer for `count` examples. Without `classes` the labels are empty; without `scores` they are 0."""
    labels, scores = outputs.get("classes"), outputs.get("scores")
    for alias, array, dtype, name in (("classes", labels, STRING, "STRING"), ("scores", scores, FLOAT32, "FLOAT")):
        if array is None:
            continue
        if array.ndim != 2:
            raise _misshapen("Expected Tensor shape: [batch_size num_classes]", alias, array)
        if array.dtype != dtype.numpy:
            raise _misshapen(f"Expected {alias} Tensor of DT_{name}", alias, array)
        if len(array) != count:
            raise _misshapen(f"Expected {alias} output batch size of {count}", alias, array)
    if labels is None:
        return Classes(np.full(outputs["scores"].shape, b"", object), outputs["scores"])
    if scores is None:
        return Classes(labels, np.zeros(labels.shape, np.float32))
    if labels.shape != scores.shape:
        raise _misshapen(
            f"Tensors classes ({describe(labels)}) and scores should match in dim_size(1)", "scores", scores
        )
    return Classes(labels, scores)


def read_values(outputs: Mapping[str, Array], count: int) -> Array:
    """The answer for `count` examples: float32, of shape [count]."""
    values = outputs["outputs"]
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise _misshapen("Expected output Tensor shape to be either [batch_size] or [batch_size, 1]", "outputs", values)
    if values.dtype != FLOAT32.numpy:
        raise _misshapen("Expected output Tensor of DT_FLOAT", "outputs", values)
    if len(values) != count:
        raise _misshapen(f"Input batch size did not match output batch size ({count} examples)", "outputs", values)
    return values.reshape(count)


def _misshapen(problem: str, alias: str, array: Array) -> InvalidArgument:
    return InvalidArgument(f"{problem}, but the model's '{alias}' is {describe(array)}. Call it through predict.")
