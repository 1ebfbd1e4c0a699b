"""A version on which no call can succeed stays out, and one that only looks so does not."""

import numpy as np
import pytest
import tensorflow as tf

from salver.savedmodel.reader import graph_nodes, read_saved_model
from tests.reliability.faults_support import checked_traffic, over_rest, status, write_good_model
from tests.support.modules import floats, save_functions
from tests.support.server import Server, eventually
from tests.support.tiny_models import FLOAT, constant, op, placeholder, write_model, write_scaler

v1 = tf.compat.v1


def tf2(*functions):
    names = ("serving_default", "other")
    signatures = {name: (function, floats(None)) for name, function in zip(names, functions, strict=False)}
    return lambda folder: save_functions(folder, signatures)


def tf1(build):
    def write(folder):
        with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(allow_soft_placement=True)) as session:
            x = v1.placeholder(tf.float32, [None])
            outputs = build(x)
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, str(folder), {"x": x}, outputs)

    return write


def python(x):
    return tf.py_function(abs, [x], tf.float32)


def unset(x):
    return x * tf.raw_ops.ReadVariableOp(resource=tf.raw_ops.VarHandleOp(dtype=x.dtype, shape=[]), dtype=x.dtype)


def at_least_100(x):
    with tf.control_dependencies([tf.debugging.assert_greater_equal(x, 100.0)]):
        return tf.identity(x)


def looked_up(x):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(np.int64([1]), [2.0]), 0.0)
    return table.lookup(tf.cast(x, tf.int64))


def pinned(x):
    with tf.device("/device:GPU:0"):
        return x * v1.Variable(1.0)


def unset_in_a_tf1_branch(folder):
    nodes = [
        *(placeholder("x"), constant("limit", np.float32(100)), constant("axis", np.int32(0))),
        op("largest", "Max", "x", "axis", T=FLOAT),
        op("small", "Less", "largest", "limit", T=FLOAT),
        op("switch", "Switch", "x", "small", T=FLOAT),
        op("unset", "VariableV2", dtype=FLOAT, shape={"shape": {}}),
        op("product", "Mul", "switch:1", "unset", T=FLOAT),
        op("y", "Merge", "switch", "product", T=FLOAT, N={"i": 2}),
    ]
    write_model(folder, nodes)


def python_in_a_branch_that_is_not_inlined(folder):
    tf2(lambda x: tf.cond(x[0] < 100, lambda: python(x), lambda: x))(folder)
    saved = read_saved_model(folder)
    for node in graph_nodes(saved.meta_graphs[0].graph_def):
        if node.op == "If":
            node.attr["_lower_using_switch_merge"].b = False
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())


CALLS_PYTHON = "tf.py_function or tf.numpy_function"
UNUSABLE = {
    "py_function": (tf2(python), CALLS_PYTHON),
    "numpy_function": (tf2(lambda x: tf.numpy_function(abs, [at_least_100(x)], tf.float32)), CALLS_PYTHON),
    "py_func": (tf1(lambda x: {"y": v1.py_func(abs, [x], tf.float32)}), CALLS_PYTHON),
    "python_for_each_row": (tf2(lambda x: tf.map_fn(python, x)), CALLS_PYTHON),
    # TensorFlow refuses this graph whole, whichever branch a call would take.
    "python_in_an_inlined_branch": (tf2(lambda x: tf.cond(x[0] < 0, lambda: python(x), lambda: x)), CALLS_PYTHON),
    "python_and_a_file": (tf2(lambda x: [tf.io.write_file("", ""), python(x)][1]), CALLS_PYTHON),
    "no_kernel": (tf2(lambda x: tf.math.lgamma(tf.cast(x, tf.bfloat16))), "no kernel for its op Lgamma"),
    "channels_first": (tf2(lambda x: tf.nn.max_pool2d(x[None, None, None], 1, 1, "SAME", "NCHW")), "channels last"),
    "table": (tf1(lambda x: {"y": looked_up(x)}), "main_op=tf.tables_initializer()"),
    "variable": (tf2(unset, lambda x: tf.map_fn(unset, x)), "is never initialized"),
    "variable_after_a_choice": (tf2(lambda x: unset(tf.cond(x[0] < 0, lambda: -x, lambda: x))), "never initialized"),
    "unfed": (tf1(lambda x: {"y": x * v1.placeholder(tf.float32, name="keep")}), "needs the placeholder keep"),
    "no_tensor": (lambda folder: write_model(folder, [placeholder("x")]), "no tensor 'y'"),
    "no_signature": (lambda folder: tf.saved_model.save(tf.Module(), str(folder)), "has no signature"),
}
USABLE = {
    "refuses_made_up_input": tf2(at_least_100),
    "one_signature_works": tf2(python, tf.identity),
    "one_output_works": tf1(lambda x: {"y": x + 0, "z": looked_up(x)}),
    "unset_in_a_branch": tf2(lambda x: tf.cond(x[0] < 100, lambda: unset(x), lambda: x)),
    "unset_in_a_tf1_branch": unset_in_a_tf1_branch,
    "python_in_a_branch": python_in_a_branch_that_is_not_inlined,
    "pinned_to_a_gpu": tf1(lambda x: {"y": pinned(x)}),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    models = write_good_model(tmp_path_factory.mktemp("models")).parent
    for name, write in USABLE.items():
        write(models / name / "1")
    # Trials are quickest at start-up, so most are there from the first, beside a version that works.
    for name, (write, _) in UNUSABLE.items():
        write_scaler(models / "unusable" / name / "1", 1)
        write(models / "unusable" / name / "2")
    return models


@pytest.fixture(scope="module")
def server(models):
    policies = dict.fromkeys(map(models.joinpath, ("good", *USABLE)), "latest {}")
    policies |= dict.fromkeys((models / "unusable").iterdir(), "all {}")
    entries = (
        f'config {{ name: "{path.name}" base_path: "{path}" model_platform: "tensorflow" '
        f"model_version_policy {{ {policy} }} }}"
        for path, policy in policies.items()
    )
    (config := models / "models.config").write_text(f"model_config_list {{ {' '.join(entries)} }}")
    flags = (f"--model_config_file={config}", "--enable_model_warmup=false", "--engine=tensorflow")
    with Server(*flags) as server, checked_traffic(server):
        yield server


@pytest.mark.parametrize("name", UNUSABLE)
def test_it_fails_to_load_and_says_why(server, name):
    eventually(lambda: status(server, name, 2)[0] in ("END", "AVAILABLE"))
    assert UNUSABLE[name][1] in status(server, name, 2)[1]
    assert over_rest(server, name) == 1


def test_it_does_not_replace_a_good_version(server, models):
    tf2(python)(models / "draft").rename(models / "good/2")
    eventually(lambda: status(server, "good", 2)[0] in ("END", "AVAILABLE"))
    assert CALLS_PYTHON in status(server, "good", 2)[1]


@pytest.mark.parametrize("name", USABLE)
def test_a_version_on_which_some_call_succeeds_is_served(server, name):
    assert status(server, name, 1) == ("AVAILABLE", "")
    if name != "one_output_works":  # which REST cannot ask for
        signature_name = "other" if name == "one_signature_works" else ""
        assert server.predict(name, signature_name=signature_name, inputs=[200.0]).json() == {"outputs": [200.0]}
