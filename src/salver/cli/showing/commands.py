"""A curl line and a Python call that work as printed.

Names come from a model's file, which anyone may have written. They enter Python only through `repr`, JSON only through
`json.dumps`, and the shell only through `shlex.quote`.
"""

import base64
import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from salver.cli.showing.report import SignatureReport
from salver.cli.showing.samples import Filled, sample_example, sample_inputs
from salver.model.examples import serialized
from salver.savedmodel.signatures import CLASSIFY_METHOD, DEFAULT_SIGNATURE, REGRESS_METHOD
from salver.wire.dtypes import BY_NAME

_VERBS = {CLASSIFY_METHOD: "classify", REGRESS_METHOD: "regress"}
_MOST_WRITTEN_OUT = 32  # elements; a larger tensor is written as the Python that makes it
_LARGEST_FEATURE = 1_000_000  # elements; a serialized Example is always written out


@dataclass(frozen=True, slots=True)
class Source:
    """Python that stands as it is."""

    text: str


class SampleCall:
    def __init__(self, name: str, report: SignatureReport, graph_is_known: bool) -> None:
        signature = report.signature
        self._name, self._signature = name, signature
        takes_examples = report.example_inputs if graph_is_known else _dtypes(report) == {"string"}
        fits = list(signature.inputs) == ["inputs"] and takes_examples
        self.verb = _VERBS.get(signature.method_name, "predict") if fits else "predict"
        self._values: Any = (
            sample_inputs(report, graph_is_known) if self.verb == "predict" else [sample_example(report)]
        )
        sendable = all((spec.name or spec.parts) and spec.dtype in BY_NAME for spec in signature.inputs.values())
        self.possible = sendable and all(filled.size <= _LARGEST_FEATURE for filled in sample_example(report).values())

    def curl(self, model_url: str, flags: Sequence[str] = ()) -> str | None:
        """`flags` are quoted already. None for a signature that JSON cannot carry."""
        specs = [*self._signature.inputs.values(), *self._signature.outputs.values()]
        if any("complex" in spec.dtype for spec in specs):
            return None
        body = {} if self._name == DEFAULT_SIGNATURE else {"signature_name": self._name}
        body["inputs" if self.verb == "predict" else "examples"] = _for_rest(self._values)
        command = " ".join(["curl", *flags, shlex.quote(f"{model_url}:{self.verb}")])
        if _is_small(body):
            return f"{command} -d {shlex.quote(json.dumps(_written_out(body)))}"
        program = f"import json; print(json.dumps({python_source(body)}))"
        return f"python3 -c {shlex.quote(program)} | {command} -d @-"

    def python(self, opening: str) -> str:
        """`opening` is an expression for the model."""
        options = {} if self._name == DEFAULT_SIGNATURE else {"signature": self._name}
        return f"import salver\nmodel = {opening}\nprint({python_call(f'model.{self.verb}', self._values, **options)})"


def _dtypes(report: SignatureReport) -> set[str]:
    return {spec.dtype for spec in report.signature.inputs.values()}


def python_call(function: str, argument: Any, **options: Any) -> str:
    arguments = [python_source(argument), *(f"{name}={python_source(value)}" for name, value in options.items())]
    return f"{function}({', '.join(arguments)})"


def python_source(value: Any) -> str:
    if isinstance(value, Source):
        return value.text
    if isinstance(value, Filled):
        text = python_source(value.element)
        for size in reversed(value.shape):
            text = f"[{text}]" if size == 1 else f"[{text}] * {size}"
        return text
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{python_source(key)}: {python_source(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(python_source, value))}]"
    text = repr(value)
    # Double quotes read better inside the shell's single ones.
    return f'"{text[1:-1]}"' if isinstance(value, str) and not {"'", '"'} & set(value) else text


def _for_rest(value: Any) -> Any:
    """REST takes bytes as b64 objects, and an Example inside a tensor only serialized."""
    if isinstance(value, Filled):
        element = value.element
        return Filled(
            _for_rest(serialized(_written_out(element), {}) if isinstance(element, dict) else element), value.shape
        )
    if isinstance(value, dict):
        return {key: _for_rest(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_for_rest(each) for each in value]
    return {"b64": base64.b64encode(value).decode()} if isinstance(value, bytes) else value


def _is_small(value: Any) -> bool:
    if isinstance(value, Filled):
        return value.size <= _MOST_WRITTEN_OUT and max(value.shape, default=0) <= _MOST_WRITTEN_OUT
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return all(map(_is_small, members))


def _written_out(value: Any) -> Any:
    if isinstance(value, Filled):
        nested = value.element
        for size in reversed(value.shape):
            nested = [nested] * size
        return nested
    if isinstance(value, dict):
        return {key: _written_out(each) for key, each in value.items()}
    return [_written_out(each) for each in value] if isinstance(value, list) else value
