"""JSON examples that skip the graph's parser get just what the parser would have given them."""

import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import event, given, settings
from hypothesis import strategies as st

from salver.engines.settings import EngineSettings
from salver.errors import SalverError
from salver.formats.loaded import open_model
from salver.servables.servable import Servable
from salver.wire.json.examples import ExamplesBody
from salver.wire.json.feature_columns import Columns

tf1 = tf.compat.v1
FEATURES = {
    "age": tf.io.FixedLenFeature([], tf.float32),
    "grid": tf.io.FixedLenFeature([2, 1], tf.int64, [[7], [8]]),
    "city": tf.io.FixedLenFeature([1], tf.string, ["nowhere"]),
    "tags": tf.io.VarLenFeature(tf.string),
    "clicks": tf.io.VarLenFeature(tf.int64),
}
TEXT = st.text("aé\0", max_size=30)
GOOD = {
    "age": st.floats(allow_nan=False) | st.integers(-(2**70), 2**70),
    "grid": st.lists(st.integers(-(2**63), 2**63 - 1) | st.booleans(), min_size=2, max_size=2),
    "city": TEXT,
    "tags": st.lists(TEXT, min_size=2, max_size=2),
    "clicks": st.integers(0, 9),
}
ODD = st.sampled_from([None, [], [[1]], 1.5, True, "x", 2**63, [1, "x"], [1, 2, 3], {"b64": "YQ=="}])


@pytest.fixture(scope="module")
def servable(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parser") / "1"
    with tf.Graph().as_default(), tf1.Session() as session:
        parsed = tf.io.parse_example(examples := tf1.placeholder(tf.string, [None]), FEATURES)
        parts = tf.nest.flatten(parsed, expand_composites=True)
        outputs = {str(number): tf.identity(part) for number, part in enumerate(parts)}
        tf1.saved_model.simple_save(session, str(folder), {"inputs": examples}, outputs)
    return Servable("m", 1, open_model(folder, EngineSettings()), None, None)


@st.composite
def requests(draw):
    places = {
        name: draw(st.sampled_from(["examples", "context", "both"] + ["nowhere"] * (name != "age"))) for name in GOOD
    }
    context, *examples = (
        {name: draw(GOOD[name]) for name in GOOD if places[name] in (place, "both")}
        for place in ["context"] + ["examples"] * draw(st.integers(1, 3))
    )
    if draw(st.booleans()):
        draw(st.sampled_from([context, *examples]))[draw(st.sampled_from([*GOOD, "other"]))] = draw(ODD)
    return json.dumps({"context": context, "examples": examples}).encode()


def outcome(model, read):
    try:
        examples = read()
        if isinstance(examples, Columns):
            event("as columns")
            outputs = model.column_plan("serving_default", examples.arrays, ()).run(examples.arrays)
        else:
            outputs = model.predict("serving_default", {"inputs": examples})
    except SalverError as error:
        return str(error)
    return {alias: (array.dtype, array.shape, array.tolist()) for alias, array in outputs.items()}


@settings(max_examples=400)
@given(requests())
def test_columns_give_the_parsers_tensors_and_errors(servable, body):
    expected = outcome(servable.model, lambda: ExamplesBody(body).examples({"age"}))
    assert outcome(servable.model, lambda: servable.read_examples("serving_default", ExamplesBody(body))) == expected


def test_ordinary_examples_go_as_columns_unless_they_are_to_be_logged(servable, monkeypatch):
    body = ExamplesBody(b'{"context": {"tags": ["a", "b"]}, "examples": [{"age": 4}, {"age": 4.5}]}')
    columns = servable.read_examples("serving_default", body).arrays
    assert {name: each.tolist() for name, each in columns.items()} == {"age": [[4], [4.5]], "tags": [[b"a", b"b"]] * 2}
    monkeypatch.setattr(servable, "observers", [print])
    assert isinstance(servable.read_examples("serving_default", body), np.ndarray)
