import pytest
import tensorflow as tf

from salver.engines.loaded import open_model
from salver.engines.settings import EngineSettings
from tests.support.modules import floats, save_functions
from tests.support.paths import LEGACY, UPSTREAM, needs_upstream


@pytest.fixture(scope="module")
def facts(tmp_path_factory):
    total = tf.Variable(0.0)
    functions = {
        "reads": lambda x: x + total,
        "writes": lambda x: (total.assign_add(1.0), x + 1)[1],
        "writes_in_a_branch": lambda x: tf.cond(x > 0, lambda: total.assign(x) + 0, lambda: x),
        "draws": lambda x: x + tf.random.normal([]),
        "loops": lambda x: tf.while_loop(lambda left: left > 0, lambda left: [left - 1], [x])[0],
        "fills": lambda x: tf.fill([tf.cast(x, tf.int32)], 1.0),
    }
    signatures = {name: (function, floats()) for name, function in functions.items()}
    return open_model(save_functions(tmp_path_factory.mktemp("facts"), signatures, total=total), EngineSettings()).facts


def test_state_and_chance_are_told_apart(facts):
    assert {name for name in facts if not facts[name].pure} == {"writes", "writes_in_a_branch", "draws"}
    assert {name for name in facts if facts[name].writes_state} == {"writes", "writes_in_a_branch"}


def test_work_that_a_value_can_lengthen_is_not_bounded(facts):
    assert {name for name in facts if not facts[name].bounded} == {"loops", "fills"}


def test_decoding_is_not_bounded_and_an_unused_input_is_not_needed():
    facts = open_model(LEGACY / "models/automl_like/1", EngineSettings()).facts["serving_default"]
    assert (facts.bounded, facts.decodes_images) == (False, True)
    assert facts.needs == {"key": {"key"}, "labels": {"image_bytes"}, "scores": {"image_bytes"}}


def test_parsing_examples_is_bounded():
    assert open_model(LEGACY / "models/estimator_classifier/1", EngineSettings()).facts["serving_default"].bounded


@needs_upstream
def test_tf1_assignments_are_state():
    facts = open_model(UPSTREAM / "models/saved_model_counter/00000123", EngineSettings()).facts
    assert {name for name in facts if facts[name].pure} == {"get_counter"}
