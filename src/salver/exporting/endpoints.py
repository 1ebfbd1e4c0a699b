"""One form for every kind of source: named tensors in, named tensors out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any, TypeAlias

import tensorflow as tf

from salver.errors import FailedPrecondition, InvalidArgument, Unimplemented, clip
from salver.exporting.failures import blaming
from salver.exporting.names import described, new_names
from salver.exporting.options import Aliases
from salver.exporting.sources.keras_files import keras_of
from salver.savedmodel.signatures import PREDICT_METHOD
from salver.savedmodel.specs import TensorSpec

Tensors: TypeAlias = dict[str, Any]
Specs: TypeAlias = dict[str, Any]  # of tf.TensorSpec, in the model's own order

_WRAP_IT = "tf.function(lambda x: model(x), input_signature=[tf.TensorSpec([None, ...], tf.float32, name='x')])"


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A signature to be. Called eagerly, `call` runs the original model; traced, it builds the graph to save."""

    inputs: Specs
    outputs: Specs
    call: Callable[[Tensors], Tensors]
    method: str = PREDICT_METHOD
    owner: Any = None  # an object to save along, for resources that the graph finds by name


def from_live(model: Any) -> Endpoint:
    if keras := keras_of(model):
        return _from_keras(model, keras)
    if isinstance(model, tf.types.experimental.Callable):
        return _from_function(model)
    raise InvalidArgument(
        f"Cannot export a {type(model).__name__}. Pass a path, a Keras model, or a tf.function with an input_signature."
    )


def renamed(endpoint: Endpoint, inputs: Aliases, outputs: Aliases) -> Endpoint:
    new_in = new_names(plain_specs(endpoint.inputs), inputs, "input")
    new_out = new_names(plain_specs(endpoint.outputs), outputs, "output")

    def call(tensors: Tensors) -> Tensors:
        results = endpoint.call({old: tensors[new] for old, new in new_in.items()})
        return {new: results[old] for old, new in new_out.items()}

    return replace(
        endpoint,
        inputs={new: endpoint.inputs[old] for old, new in new_in.items()},
        outputs={new: endpoint.outputs[old] for old, new in new_out.items()},
        call=call,
    )


def plain_spec(spec: Any) -> TensorSpec:
    shape = None if spec.shape.rank is None else tuple(-1 if size is None else size for size in spec.shape)
    return TensorSpec("", spec.dtype.name, shape)


def plain_specs(specs: Specs) -> dict[str, TensorSpec]:
    return {name: plain_spec(spec) for name, spec in specs.items()}


def describe(specs: Specs) -> str:
    return described(plain_specs(specs))


def _from_keras(model: Any, keras: int) -> Endpoint:
    if keras == 3 and not isinstance(model, tf.__internal__.tracking.Trackable):
        raise FailedPrecondition("Keras is running on another backend. Set KERAS_BACKEND=tensorflow to export.")
    if not getattr(model, "inputs", None):
        raise FailedPrecondition(
            "The model does not declare its inputs, being subclassed or never built. Start it with keras.Input, or "
            f"export (or have --builder return) {_WRAP_IT}."
        )
    # A Sequential model of Keras 3 has neither `input` nor `output_names`.
    structure = getattr(model, "input", model.inputs[0])
    # The names of the Input layers, as `summary()` shows them. Keras 3 has no public way to ask.
    input_names = [tensor._keras_history[0].name for tensor in model.inputs]
    output_names = getattr(model, "output_names", None) or [model.layers[-1].name]
    specs = [_keras_spec(tensor) for tensor in model.inputs]

    def run(*tensors: Any) -> Any:
        return model(tf.nest.pack_sequence_as(structure, list(tensors)), training=False)

    return _traced(run, dict(zip(_names(structure, input_names, "input"), specs, strict=True)), output_names)


def _keras_spec(tensor: Any) -> Any:
    if getattr(tensor, "type_spec", None) is not None:
        return _nameless("input", getattr(tensor, "name", ""), tensor.type_spec)
    if getattr(tensor, "ragged", False):
        return tf.RaggedTensorSpec(tensor.shape, tensor.dtype, getattr(tensor, "ragged_rank", None))
    return (tf.SparseTensorSpec if getattr(tensor, "sparse", False) else tf.TensorSpec)(tensor.shape, tensor.dtype)


def _from_function(original: Any) -> Endpoint:
    function = original
    if not isinstance(function, tf.types.experimental.ConcreteFunction):
        fix = "Give it an input_signature, or export its get_concrete_function(...)."
        with blaming("The tf.function cannot be traced without arguments", fix):
            function = original.get_concrete_function()
    structure = function.structured_input_signature
    leaves = tf.nest.flatten(structure)
    # A ragged or sparse spec has no name, so it takes its argument's.
    parameters = zip(function.function_type.parameters, structure[0], strict=False)
    arguments = chain((name for name, each in parameters for _ in tf.nest.flatten(each)), repeat(None))
    names = _names(
        structure, [getattr(leaf, "name", name) for leaf, name in zip(leaves, arguments, strict=False)], "input"
    )
    # The other leaves are Python values, fixed when the function was traced.
    specs = {name: leaf for name, leaf in zip(names, leaves, strict=True) if isinstance(leaf, tf.TypeSpec)}
    if not specs:
        raise InvalidArgument("The tf.function takes no tensors, and a server needs at least one input.")

    def run(*tensors: Any) -> Any:
        given = dict(zip(specs, tensors, strict=True))
        values = [given.get(name, leaf) for name, leaf in zip(names, leaves, strict=True)]
        args, kwargs = tf.nest.pack_sequence_as(structure, values)
        return functions[0](*args, **kwargs)

    functions = (
        function,
        original,
    )  # a concrete function refers only weakly to variables that the original may alone hold

    return _traced(run, {name: _nameless("input", name, spec) for name, spec in specs.items()}, [])


def _traced(run: Callable[..., Any], inputs: Specs, output_names: Sequence[str]) -> Endpoint:
    with blaming("TensorFlow cannot turn the model into a graph", "Its layers must use only TensorFlow operations."):
        graph = tf.function(run).get_concrete_function(*inputs.values())
    results = graph.structured_outputs
    names = _names(results, output_names, "output")
    specs = (tf.type_spec_from_value(each) if tf.is_tensor(each) else None for each in tf.nest.flatten(results))
    outputs = {name: _nameless("output", name, spec) for name, spec in zip(names, specs, strict=True)}

    def call(tensors: Tensors) -> Tensors:
        results = (run if tf.executing_eagerly() else graph)(*(tensors[name] for name in inputs))
        return dict(zip(names, tf.nest.flatten(results), strict=True))

    return Endpoint(inputs, outputs, call)


def _names(structure: Any, own_names: Sequence[str | None], kind: str) -> list[str]:
    """A distinct name for each leaf: its key in a dict, else its own name, else its position."""
    names: list[str] = []
    for position, key in enumerate(_keys(structure)):
        name = stem = key or (own_names[position] if position < len(own_names) else None) or f"{kind}_{position}"
        repeats = 0
        while name in names:
            repeats += 1
            name = f"{stem}_{repeats}"
        names.append(name)
    return names


def _keys(structure: Any, key: str | None = None) -> Iterator[str | None]:
    """The nearest key above each leaf, in the order of `tf.nest.flatten`."""
    if isinstance(structure, Mapping):
        for name in sorted(structure):
            yield from _keys(structure[name], str(name))
    elif isinstance(structure, list | tuple):
        for name, item in zip(getattr(structure, "_fields", [key] * len(structure)), structure, strict=True):
            yield from _keys(item, name)
    else:
        yield from [key] * len(tf.nest.flatten(structure))


def _nameless(kind: str, name: str, spec: Any) -> Any:
    if isinstance(spec, tf.TensorSpec):
        return tf.TensorSpec(spec.shape, spec.dtype)
    if not isinstance(spec, tf.RaggedTensorSpec | tf.SparseTensorSpec):
        raise Unimplemented(
            f"The {kind} {clip(name)} is not a dense, ragged or sparse tensor. Export a tf.function that converts it."
        )
    return spec
