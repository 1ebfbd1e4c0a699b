"""Versions of `y = x * factor`, each with a fault of its own."""

import numpy as np

from tests.support.tiny_models import FLOAT, constant, dims, op, placeholder, signature, write_model

TOKEN = "dummy-admin-token"
ADMIN = {"SALVER_ADMIN_TOKEN": TOKEN}


def write_version(folder, factor=2.0, *more_nodes, output="y", signatures=None):
    nodes = [placeholder("x"), constant("factor", np.float32(factor)), op("y", "Mul", "x", "factor", T=FLOAT)]
    return write_model(folder, [*nodes, *more_nodes], signatures or {"serving_default": signature(output)})


def tensor(node, dtype=1):
    return {"name": f"{node}:0", "dtype": dtype, "tensor_shape": dims([-1])}


def with_tensors(inputs, outputs):
    return {"serving_default": signature() | {"inputs": inputs, "outputs": outputs}}


def reshaped(*shape):
    """Nodes that give `y` this shape, as `z`."""
    return constant("shape", np.int32(shape)), op("z", "Reshape", "y", "shape", T=FLOAT)
