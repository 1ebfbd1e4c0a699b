"""Versions of `y = x * factor`, each with a fault of its own."""

import numpy as np

from tests.support.tiny_models import FLOAT, constant, dims, op, placeholder, signature, write_model

TOKEN = "dummy-admin-token"
ADMIN = {"SALVER_ADMIN_TOKEN": TOKEN}


def write_version(folder, factor=2.0, *more_nodes, output="y", signatures=None):
    """The factor is a variable, so that versions share a graph, which a server tries in a child process only once."""
    nodes = [placeholder("x"), op("y", "Mul", "x", "factor", T=FLOAT), *more_nodes]
    signatures = signatures or {"serving_default": signature(output)}
    return write_model(folder, nodes, signatures, variables={"factor": np.array(factor, np.float32)})


def tensor(node, dtype=1):
    return {"name": f"{node}:0", "dtype": dtype, "tensor_shape": dims([-1])}


def with_tensors(inputs, outputs):
    return {"serving_default": signature() | {"inputs": inputs, "outputs": outputs}}


def reshaped(*shape):
    """Nodes that give `y` this shape, as `z`."""
    return constant("shape", np.int32(shape)), op("z", "Reshape", "y", "shape", T=FLOAT)
