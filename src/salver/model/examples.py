"""Plain dicts, and `tf.train.Example`s, to serialized Examples."""

import warnings
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from salver.errors import InvalidArgument, clip, listing
from salver.model.casting import cast, is_message
from salver.model.files import read_value
from salver.model.spelling import meant
from salver.savedmodel.specs import TensorSpec
from salver.wire.dtypes import BY_NAME
from salver.wire.proto.examples import FeatureKind, serialize_example

# A dict of features, a `tf.train.Example`, or a serialized one.
ExampleLike: TypeAlias = Any
# The dtype that a model parses each feature as, where that is known.
FeatureTypes: TypeAlias = Mapping[str, str]

_KINDS: dict[str, FeatureKind] = {"string": "bytes_list", "float32": "float_list", "int64": "int64_list"}


class Features(dict[str, str]):
    """The dtypes of all the features that a signature parses. Empty for one that surely parses none."""


def is_example(value: Any) -> bool:
    return isinstance(value, Mapping) or is_message(value, "tensorflow.Example")


def example_list(examples: Iterable[ExampleLike]) -> list[ExampleLike]:
    """One example on its own is a list of one."""
    lone = is_example(examples) or isinstance(examples, bytes | str) or not isinstance(examples, Iterable)
    listed = [examples] if lone else list(examples)
    if not listed:
        raise InvalidArgument("Input is empty: pass at least one example.")
    return listed


def serialized(example: ExampleLike, types: FeatureTypes) -> bytes:
    if isinstance(example, bytes):
        return example
    if isinstance(example, Mapping):
        if isinstance(types, Features) and types and not example.keys() <= types.keys():
            _name_strangers(example, types)
        return serialize_example({name: _feature(name, value, types.get(name)) for name, value in example.items()})
    if is_example(example):
        return bytes(example.SerializeToString())
    raise InvalidArgument(f"An example is a dict of features or a tf.train.Example, not a {type(example).__name__}.")


def _name_strangers(example: Mapping[Any, Any], features: Features) -> None:
    """A parser ignores them. That is harmless for a label or an id, but not for a feature that was mistyped."""
    for name in map(str, example.keys() - features.keys()):
        if intended := meant(name, features.keys() - example.keys()):
            raise InvalidArgument(f"The model has no feature '{clip(name)}'. Did you mean '{clip(intended)}'?")
        warnings.warn(
            f"The model has no feature '{clip(name)}', and ignores it. It has: {listing(features)}.", stacklevel=1
        )


def _feature(name: Any, value: Any, dtype: str | None) -> tuple[FeatureKind | None, list[Any]]:
    if not isinstance(name, str):
        raise InvalidArgument(f"A feature's name is text, and {clip(repr(name))} is not.")
    try:
        value = _with_files_read(value, TensorSpec(name, dtype or "string", None))
        dtype = dtype or _natural_dtype(value)
        return (_KINDS[dtype], cast(value, BY_NAME[dtype]).ravel().tolist()) if dtype else (None, [])
    except InvalidArgument as error:
        raise InvalidArgument(f"Feature '{clip(name)}': {error}") from None


def _with_files_read(value: Any, spec: TensorSpec) -> Any:
    if isinstance(value, list | tuple) and value and isinstance(value[0], PathLike):
        return [_with_files_read(element, spec) for element in value]
    return read_value(Path(value), spec) if isinstance(value, PathLike) else value


def _natural_dtype(value: Any) -> str | None:
    try:
        kinds = set(map(type, np.asarray(value, object).ravel()))
    except ValueError:
        return "float32"  # ragged, which the cast will say
    if not kinds:
        return None
    if any(issubclass(kind, str | bytes) for kind in kinds):
        return "string"
    return "int64" if all(issubclass(kind, int | np.integer | np.bool_) for kind in kinds) else "float32"
