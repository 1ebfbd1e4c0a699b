"""What the export tests share. TensorFlow's own loader is the judge of what an export answers."""

import base64
import io
import json

import numpy as np
import tensorflow as tf
from PIL import Image

from salver.savedmodel.reader import read_meta_graph
from salver.savedmodel.signatures import callable_signatures
from tests.support.paths import LEGACY

H5 = LEGACY / "h5"


def run(folder, inputs, signature="serving_default"):
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        found = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def[signature]
    fetches = {alias: info.name for alias, info in found.outputs.items()}
    return session.run(fetches, {found.inputs[alias].name: value for alias, value in inputs.items()})


def signatures(folder):
    return callable_signatures(read_meta_graph(folder).signature_def)


def interface(folder, name="serving_default"):
    """Such as `({"x": "float32[-1,2]"}, {"y": "float32[-1,1]"})`."""
    signature = signatures(folder)[name]
    return tuple({alias: str(spec) for alias, spec in specs.items()} for specs in (signature.inputs, signature.outputs))


def recorded(name):
    """The inputs and outputs of each case that the runtime which wrote a legacy file recorded."""
    cases = json.loads((LEGACY / "expected" / f"{name}.json").read_bytes(), object_hook=_decoded)["cases"]
    return [(case["inputs"], case["outputs"]) for case in cases]


def _decoded(item):
    if item.keys() == {"b64"}:
        return base64.b64decode(item["b64"])
    if item.keys() == {"dtype", "shape", "values"}:
        return np.array(item["values"], object if item["dtype"] == "string" else item["dtype"]).reshape(item["shape"])
    return item


def assert_answers(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        if array.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], array, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(actual[name], array, strict=True)


def function(body, **inputs):
    """A tf.function of float inputs, given as name=shape, or of any given as name=tf.TensorSpec."""
    specs = [spec if isinstance(spec, tf.TensorSpec) else tf.TensorSpec(spec) for spec in inputs.values()]
    named = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in zip(inputs, specs, strict=True)]
    return tf.function(body, input_signature=named, autograph=False)


def doubler():
    return function(lambda x: {"y": 2 * x}, x=[None, 3])


def encoded(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(file, kind)
    return file.getvalue()
