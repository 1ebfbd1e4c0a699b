"""What `run` and `call` share: values from the command line in, JSON out."""

import argparse
import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from salver.cli.parsers import comma_list
from salver.errors import InvalidArgument, clip, listing

if TYPE_CHECKING:
    from salver.model.interface import Model
    from salver.savedmodel.signatures import Signature
    from salver.savedmodel.specs import TensorSpec
    from salver.wire.dtypes import Array

VALUES_HELP = """A VALUE is JSON, plain text for a string input, or @FILE: an image, a .npy or a .json file.
Repeat a name to make a batch. For a tf.Example input, pass JSON objects."""


def add_inference_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("values", nargs="*", metavar="name=VALUE", help="by alias or tensor name; a lone input needs no name")
    add("--signature", metavar="NAME", help="default: serving_default, or the only one")
    add("--outputs", metavar="NAMES", type=comma_list, help="only these, separated by commas")
    add("--version", type=int, metavar="N", help="default: the latest")


def print_prediction(model: "Model", options: argparse.Namespace) -> None:
    from salver.model.names import choose_signature

    name = choose_signature(model.signatures, options.signature)
    inputs = parse_values(options.values, model.signatures[name])
    print(outputs_json(model.predict(inputs, signature=name, outputs=options.outputs)))


def parse_values(arguments: Sequence[str], signature: "Signature") -> dict[str, Any]:
    given: dict[str, list[Any]] = {}
    if {argument.partition("=")[0] for argument in arguments} & (
        signature.flattened().inputs.keys() - signature.inputs.keys()
    ):
        signature = signature.flattened()
    for argument in arguments:
        alias, text = _split(argument, signature)
        given.setdefault(alias, []).append(_value(text, alias, signature.inputs[alias]))
    return {alias: values[0] if len(values) == 1 else values for alias, values in given.items()}


def _split(argument: str, signature: "Signature") -> tuple[str, str]:
    from salver.model.names import alias_of

    for alias in sorted(signature.inputs, key=len, reverse=True):  # an alias may itself hold "="
        if argument.startswith(f"{alias}="):
            return alias, argument[len(alias) + 1 :]
    name, equals, text = argument.partition("=")
    if equals and not argument.startswith(("@", "[", "{", '"')):
        return alias_of(name, signature.inputs, "input"), text
    if len(signature.inputs) != 1:
        raise InvalidArgument(
            f"Write '{clip(argument, 40)}' as name=VALUE. The inputs: {listing(signature.inputs) or 'none'}."
        )
    return next(iter(signature.inputs)), argument


def _value(text: str, alias: str, spec: "TensorSpec") -> Any:
    from salver.model.files import parse_json

    if text.startswith("@"):
        return Path(os.path.expanduser(text[1:]))  # noqa: PTH111 (Path's own raises for an unknown user)
    if spec.dtype == "string" and not text.startswith(("[", "{", '"')):
        return text
    try:
        return parse_json(text, f"The value of '{clip(alias)}'")
    except InvalidArgument as error:
        raise InvalidArgument(f"{error} Put JSON in single quotes, and @ before a file's name.") from None


def outputs_json(outputs: Mapping[str, "Array"]) -> str:
    """One output a line."""
    lines = [f"  {_text_json(name)}: {_array_json(array)}" for name, array in outputs.items()]
    return "{\n" + ",\n".join(lines) + "\n}"


def _array_json(array: "Array") -> str:
    import numpy as np

    from salver.client.protocols.json_values import numbers_json

    if array.dtype.kind == "O":
        return _objects_json(array.tolist())
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    return numbers_json(array).decode().replace(",", ", ")


def _objects_json(value: Any) -> str:
    from salver.wire.json.replies import b64_object

    if isinstance(value, list):
        return f"[{', '.join(map(_objects_json, value))}]"
    if not isinstance(value, bytes):  # a number of a ragged output
        return json.dumps(value)
    try:
        return _text_json(value.decode())
    except UnicodeDecodeError:
        return json.dumps(b64_object(value))


def _text_json(text: str) -> str:
    """Other scripts stay readable, unless the text could steer a terminal or the terminal lacks them."""
    readable = text.isprintable() and (sys.stdout.encoding or "").lower().startswith("utf")
    return json.dumps(text, ensure_ascii=not readable)
