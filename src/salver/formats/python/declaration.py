"""What a `model.py` says of its inputs and outputs, as in `{"age": "float32[-1]"}`."""

import ast
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from salver.errors import InvalidArgument, clip, listing
from salver.savedmodel.reader import unreadable
from salver.savedmodel.signatures import Signature
from salver.savedmodel.specs import TensorSpec
from salver.wire.dtypes import BY_NAME

_SPEC = re.compile(r"(\w+)(?:\[((?:-1|[0-9]{1,18})(?:,(?:-1|[0-9]{1,18}))*)?,?\])?")
_EXAMPLE = 'as in {"age": "float32[-1]"}'


class Declaration(NamedTuple):
    inputs: Any
    outputs: Any
    stateful: bool = False  # a call changes something, so none is replayed or batched

    def signature(self) -> Signature:
        return Signature(_specs("inputs", self.inputs), _specs("outputs", self.outputs))


def _specs(attribute: str, declared: Any) -> dict[str, TensorSpec]:
    if not isinstance(declared, Mapping) or not all(isinstance(name, str) and name for name in declared):
        raise InvalidArgument(f"In model.py, Model.{attribute} must be a dict of names to types, {_EXAMPLE}.")
    if attribute == "outputs" and not declared:
        raise InvalidArgument(f"In model.py, Model.outputs is empty. Name at least one, {_EXAMPLE}.")
    return {name: _spec(name, declared[name]) for name in sorted(declared)}


def _spec(name: str, text: object) -> TensorSpec:
    """With no brackets it has any shape, and with empty ones it is a scalar."""
    compact = "".join(text.split()).lower() if isinstance(text, str) else ""
    if (found := _SPEC.fullmatch(compact)) is None or found[1] not in BY_NAME:
        raise InvalidArgument(
            f"In model.py, '{clip(name)}' is {clip(repr(text))}. Write a dtype and a shape, with -1 for any size, "
            f"{_EXAMPLE}. The dtypes are: {listing(BY_NAME, limit=40)}."
        )
    sizes = tuple(map(int, found[2].split(","))) if found[2] else ()
    return TensorSpec(name, found[1], sizes if "[" in compact else None)


def read_declaration(path: Path) -> Declaration:
    """Without running any of it."""
    try:
        classes = [each for each in ast.parse(path.read_bytes()).body if isinstance(each, ast.ClassDef)]
        [body] = (each.body for each in classes if each.name == "Model")
        values = {
            target.id: statement.value
            for statement in body
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value
            for target in (statement.targets if isinstance(statement, ast.Assign) else [statement.target])
            if isinstance(target, ast.Name)
        }
        return Declaration(ast.literal_eval(values["inputs"]), ast.literal_eval(values["outputs"]))
    except OSError as error:
        raise unreadable(error) from None
    except SyntaxError as error:
        raise InvalidArgument(f"{path} is not valid Python: {error.msg}, on line {error.lineno}.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InvalidArgument(
            f"{path} has no class Model whose inputs and outputs are written out, {_EXAMPLE}, and it is not run to "
            "find them. Serve it, and give `salver show` the server's address."
        ) from None
