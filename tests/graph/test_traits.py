import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.framework.function import Defun

from salver.engines.settings import EngineSettings
from salver.formats.loaded import open_model
from tests.support.modules import floats, noise, save_functions
from tests.support.paths import LEGACY, UPSTREAM, needs_upstream


def negated_as_jax_would(x):
    """jax2tf exports a model as this one op, around a StableHLO program."""
    module = """module { func.func public @main(%x: tensor<f32>) -> tensor<f32> {
        %y = stablehlo.negate %x : tensor<f32>
        return %y : tensor<f32> } }"""
    return xla.call_module([x], version=9, module=module, Tout=[x.dtype], Sout=[x.shape], platforms=["CPU"])[0]


@pytest.fixture(scope="module")
def traits(tmp_path_factory):
    total = tf.Variable(0.0)
    functions = {
        "reads": lambda x: x + total,
        "writes": lambda x: (total.assign_add(1.0), x + 1)[1],
        "writes_in_a_branch": lambda x: tf.cond(x > 0, lambda: total.assign(x) + 0, lambda: x),
        "draws": lambda x: x + tf.random.normal([]),
        "loops": lambda x: tf.while_loop(lambda left: left > 0, lambda left: [left - 1], [x])[0],
        "fills": lambda x: tf.fill([tf.cast(x, tf.int32)], 1.0),
        "fills_in_a_branch": lambda x: tf.cond(x > 0, lambda: tf.fill([tf.cast(x, tf.int32)], 1.0), lambda: x[None]),
        "segments": lambda x: tf.math.segment_sum([x], [tf.cast(x, tf.int32)]),
        "counted_segments": lambda x: tf.math.unsorted_segment_sum([x], [tf.cast(x, tf.int32)], 3),
        "transforms": lambda x: tf.abs(tf.signal.rfft([x], [tf.cast(x, tf.int32)])),
        "reshapes": lambda x: tf.reshape(x, [tf.cast(x, tf.int32)]),
        "pools_by_chance": lambda x: tf.nn.fractional_max_pool(tf.fill([1, 9, 9, 1], x), [1, 1.4, 1.4, 1])[0],
        "promises": lambda x: tf.guarantee_const(x),
        "from_jax": negated_as_jax_would,
    }
    signatures = {name: (function, floats()) for name, function in functions.items()}
    return open_model(
        save_functions(tmp_path_factory.mktemp("facts"), signatures, total=total), EngineSettings()
    ).traits


def test_state_and_chance_are_told_apart(traits):
    impure = {name for name in traits if not traits[name].pure}
    assert impure == {"writes", "writes_in_a_branch", "draws", "pools_by_chance", "from_jax"}
    assert {name for name in traits if traits[name].writes_state} == {"writes", "writes_in_a_branch"}


def test_work_that_a_value_can_lengthen_is_not_bounded(traits):
    unbounded = {name for name in traits if not traits[name].bounded}
    assert unbounded == {"loops", "fills", "fills_in_a_branch", "segments", "transforms", "from_jax"}


@pytest.fixture(scope="module")
def tf1(tmp_path_factory):
    v1, folder = tf.compat.v1, tmp_path_factory.mktemp("tf1") / "1"
    with tf.Graph().as_default(), v1.Session() as session:
        shaped, unshaped, x = v1.placeholder(tf.float32), v1.placeholder(tf.float32), v1.placeholder(tf.float32, [None])
        shaped.set_shape([None, 4])
        claimed = unshaped * 2
        claimed.set_shape([None, 4])
        total = v1.get_variable("total", initializer=0.0, use_resource=True)
        ends = {
            "input_shaped": (shaped, tf.nn.softmax(shaped * 2)),
            "rank_claimed": (unshaped, tf.nn.softmax(claimed)),
            "rank_checked": (unshaped, tf.nn.softmax(tf.raw_ops.MatMul(a=unshaped, b=noise(4, 4)))),
            "counts": (x, Defun(tf.float32, func_name="count")(lambda x: (total.assign_add(1.0), x + 1)[1])(x)),
            "total": (x, total + 0),
        }
        session.run(total.initializer)
        signatures = {name: v1.saved_model.predict_signature_def({"x": x}, {"y": y}) for name, (x, y) in ends.items()}
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    return open_model(folder, EngineSettings())


def test_a_rank_that_nothing_checks_proves_nothing(tf1):
    """Sent as vectors and merged, several requests would share one softmax."""
    shapes = {name: tf1.traits[name].row_shapes for name in ("input_shaped", "rank_claimed", "rank_checked")}
    assert shapes == {"input_shaped": {"x": (-1, 4)}, "rank_claimed": None, "rank_checked": {"x": None}}


def test_a_tf1_function_writes_state_that_no_output_needs(tf1):
    tf1.predict("counts", {"x": noise(1)})
    assert tf1.predict("total", {"x": noise(1)})["y"] == 1
    assert tf1.traits["counts"].writes_state


def test_a_malformed_function_harms_no_other_signature(tmp_path):
    functions = {"sound": lambda x: x + 1, "malformed": lambda x: tf.cond(x[0, 0] > 0, lambda: tf.sinh(x), lambda: x)}
    file = save_functions(tmp_path, {name: (each, floats(None, 4)) for name, each in functions.items()})
    file /= "saved_model.pb"
    file.write_bytes(file.read_bytes().replace(b"Sinh:y:0", b"Sinh:q:0"))
    model = open_model(tmp_path, EngineSettings())
    assert model.predict("sound", {"x": noise(1, 4)})["output_0"].shape == (1, 4)
    assert (model.traits["sound"].pure, model.traits["malformed"].pure) == (True, False)


def test_decoding_is_not_bounded_and_an_unused_input_is_not_needed():
    traits = open_model(LEGACY / "models/automl_like/1", EngineSettings()).traits["serving_default"]
    assert (traits.bounded, traits.decodes_images) == (False, True)
    assert traits.needs == {"key": {"key"}, "labels": {"image_bytes"}, "scores": {"image_bytes"}}


def test_parsing_examples_is_bounded():
    assert open_model(LEGACY / "models/estimator_classifier/1", EngineSettings()).traits["serving_default"].bounded


@needs_upstream
def test_tf1_assignments_are_state():
    traits = open_model(UPSTREAM / "models/saved_model_counter/00000123", EngineSettings()).traits
    assert {name for name in traits if traits[name].pure} == {"get_counter"}
