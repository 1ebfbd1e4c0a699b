"""Ragged and sparse tensors as plain ones named NAME.values and so on, which any server and client can carry."""

from dataclasses import replace
from itertools import islice
from typing import Any

import tensorflow as tf

from salver.exporting.endpoints import Endpoint, Specs, Tensors
from salver.savedmodel.composites import roles
from salver.savedmodel.specs import RAGGED, SPARSE


def in_parts(endpoint: Endpoint) -> Endpoint:
    def call(tensors: Tensors) -> Tensors:
        inputs = {
            name: _whole(spec, [tensors[alias] for alias in _specs(name, spec)])
            for name, spec in endpoint.inputs.items()
        }
        results = endpoint.call(inputs)
        return {
            alias: part
            for name, spec in endpoint.outputs.items()
            for alias, part in zip(
                _specs(name, spec), tf.nest.flatten(results[name], expand_composites=True), strict=True
            )
        }

    inputs, outputs = (
        {alias: part for name, spec in specs.items() for alias, part in _specs(name, spec).items()}
        for specs in (endpoint.inputs, endpoint.outputs)
    )
    return replace(endpoint, inputs=inputs, outputs=outputs, call=call)


def _specs(name: str, spec: Any) -> Specs:
    if isinstance(spec, tf.TensorSpec):
        return {name: spec}
    parts = tf.nest.flatten(spec, expand_composites=True)
    names = islice(roles(SPARSE if isinstance(spec, tf.SparseTensorSpec) else RAGGED), len(parts))
    return {f"{name}.{role}": part for role, part in zip(names, parts, strict=True)}


def _whole(spec: Any, parts: list[Any]) -> Any:
    if isinstance(spec, tf.SparseTensorSpec) and spec.shape.rank:  # a caller's lists do not show a fixed width
        indices, values, sent = parts
        sizes = [sent[axis] if size is None else tf.constant(size, tf.int64) for axis, size in enumerate(spec.shape)]
        return tf.SparseTensor(indices, values, tf.stack(sizes))
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.RaggedTensor.from_nested_row_splits(parts[0], parts[1:])
    return parts[0] if isinstance(spec, tf.TensorSpec) else tf.SparseTensor(*parts)
