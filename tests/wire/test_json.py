import json
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from salver.errors import InvalidArgument, SalverError
from salver.wire.dtypes import BY_NAME, string_array
from salver.wire.json import examples as json_examples
from salver.wire.json import fast as json_fast
from salver.wire.json.examples import ExamplesBody
from salver.wire.json.fast import HAS_SIMDJSON, read_predict_body
from salver.wire.json.predict import Expected, PlainPredictBody
from salver.wire.json.replies import classify_reply, predict_reply
from salver.wire.proto.examples import serialize_example
from salver.wire.proto.messages import ClassificationResponse, Example
from salver.wire.proto.results import classification_result, examples_response

DTYPES = st.sampled_from(["float16", "float32", "float64", "int8", "int32", "int64", "uint16", "uint64", "bool"])
SHAPES = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
EDGES = st.sampled_from([2**53 + 1, 2**63 - 1, 2**63, -(2**63), 2**64 - 1, 2**64, 1e39, -0.0, 5e-324, 300])
NUMBERS = st.integers(-3, 3) | st.floats() | EDGES
LEAVES = NUMBERS | NUMBERS | st.sampled_from([None, True, "1", "[,]", {"b64": "YQ"}])
REGULAR = st.tuples(st.sampled_from([st.integers(0, 9), NUMBERS]), SHAPES).flatmap(
    lambda pair: arrays(object, pair[1], elements=pair[0]).map(np.ndarray.tolist)
)
TENSORS = REGULAR | st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3), max_leaves=8)
NAMED = st.dictionaries(st.sampled_from(["a", "b", "a]", "b64"]), TENSORS, max_size=2)
VALUES = (
    TENSORS
    | NAMED
    | st.lists(NAMED, max_size=3)
    | st.builds(lambda row, count: [row] * count, NAMED, st.integers(1, 3))
)


@st.composite
def bodies(draw):
    members = [(draw(st.sampled_from(["instances", "inputs"])), draw(VALUES))]
    extra = st.tuples(st.just("signature_name"), st.sampled_from(["s", '":[', 1])) | st.tuples(
        st.just("inputs"), TENSORS
    )
    members = draw(st.permutations(members + draw(st.lists(extra, max_size=1))))
    text = "{" + ",".join(f'"{key}": {json.dumps(value)}' for key, value in members) + "}"
    return draw(
        st.sampled_from([text, text, text, text + "]", text[:-2], "\ufeff" + text, text.replace("0", "-0")])
    ).encode()


def outcome(reader, body, expected):
    try:
        parsed = reader(body)
        tensors = {
            alias: (array.dtype, array.shape, array.tobytes()) for alias, array in parsed.tensors(expected).items()
        }
        return parsed.signature_name, parsed.in_rows, tensors
    except SalverError as error:
        return type(error), str(error)


def expecting(**dtypes):
    return Expected({alias: BY_NAME[name] for alias, name in dtypes.items()}, ["a"])


@settings(max_examples=1000)
@given(bodies(), DTYPES, st.none() | DTYPES)
def test_the_fast_path_gives_the_plain_paths_results_and_errors(body, first, second):
    expected = expecting(a=first) if second is None else expecting(a=first, b=second)
    assert outcome(read_predict_body, body, expected) == outcome(PlainPredictBody, body, expected)


@pytest.mark.parametrize(
    "ragged",
    [
        "[[1,[2],3]]",
        "[[1,[],[2,3]]]",
        "[[1,2],[3],[4,5,6]]",
        "[[1,2],3,4]",
        "[[1],[]]",
        "[[1],2]",
        "[1,[2]]",
        "[[[1,2]],[[3],[4]]]",
        "[[1],[[2]]]",
    ],
)
def test_lists_that_flatten_to_the_right_count_are_still_ragged(ragged):
    with pytest.raises(InvalidArgument, match=r"unexpected size|unexpected level|incorrect level"):
        read_predict_body(b'{"inputs": %b}' % ragged.encode()).tensors(expecting(a="float32"))


@pytest.mark.skipif(not HAS_SIMDJSON, reason="pysimdjson has no wheel for this Python")
@pytest.mark.parametrize(
    "body",
    [
        {"instances": [[2**53 + 1]]},
        {"signature_name": "s", "inputs": {"a": [[2**53 + 1]]}},
        {"instances": [{"a": [2**53 + 1]}]},
    ],
)
def test_plain_numbers_take_the_fast_path_and_stay_exact(body, monkeypatch):
    monkeypatch.delattr(json_fast, "PlainPredictBody")
    assert read_predict_body(json.dumps(body, indent=1).encode()).tensors(expecting(a="int64"))["a"].tolist() == [
        [2**53 + 1]
    ]


@given(DTYPES.flatmap(lambda dtype: arrays(dtype, SHAPES.filter(lambda shape: 0 not in shape[:-1]))))
def test_a_reply_reads_back_as_the_same_tensor(array):
    body = predict_reply({"y": array}, in_rows=False).replace(b'"outputs"', b'"inputs"')
    np.testing.assert_array_equal(
        PlainPredictBody(body).tensors(expecting(a=array.dtype.name))["a"], array, strict=True
    )


def test_floats_are_short_and_never_look_like_integers():
    values = np.float32([0.2, 3, 1e20, np.nan, np.inf, -np.inf])
    assert (
        predict_reply({"y": values}, True).replace(b"e+", b"e")
        == b'{"predictions":[0.2,3.0,1e20,NaN,Infinity,-Infinity]}'
    )


def test_the_word_null_in_a_string_and_bytes_that_are_not_text():
    outputs = {"y": np.float32([np.nan, 1]), "word": string_array([b"null", b"\xff"])}
    assert predict_reply(outputs, True) == b'{"predictions":[{"y":NaN,"word":"null"},{"y":1.0,"word":{"b64":"/w=="}}]}'


def test_classes_are_pairs():
    reply = classify_reply(string_array([b'a,"', b"null"], (1, 2)), np.float32([[0.1, np.nan]]))
    assert reply == b'{"results":[[["a,\\"",0.1],["null",NaN]]]}'


FEATURES = (
    st.tuples(st.just("float_list"), st.lists(st.floats(allow_nan=False, width=32), min_size=1, max_size=40))
    | st.tuples(st.just("int64_list"), st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1))
    | st.tuples(st.just("bytes_list"), st.lists(st.text(max_size=200), min_size=1, max_size=3))
    | st.just((None, []))
)


@given(
    st.lists(st.dictionaries(st.sampled_from(["a", "b", "é" * 150]), FEATURES), min_size=1, max_size=4),
    st.integers(1, 20),
)
def test_examples_are_written_as_protobuf_writes_them(examples, copies):
    examples *= copies
    body = {"examples": [{name: values for name, (_, values) in example.items()} for example in examples]}
    for serialized, example in zip(ExamplesBody(json.dumps(body).encode()).examples(), examples, strict=True):
        encoded = {
            name: (kind, [value.encode() for value in values] if kind == "bytes_list" else values)
            for name, (kind, values) in example.items()
        }
        assert Example.FromString(serialized).features == Example.FromString(serialize_example(encoded)).features


CELLS = [st.integers(-2, 2), NUMBERS, st.floats(), st.booleans() | st.integers(0, 1), st.sampled_from("ab"), LEAVES]
COLUMNS = st.sampled_from([*CELLS, *(st.lists(cell, min_size=2, max_size=2) for cell in CELLS), TENSORS])


@settings(max_examples=200)
@given(
    st.dictionaries(st.sampled_from("fgh"), COLUMNS).flatmap(
        lambda columns: st.lists(st.fixed_dictionaries(columns), min_size=2, max_size=4)
    )
)
def test_examples_written_by_column_are_those_written_one_by_one(examples):
    def written():
        try:
            fed = ExamplesBody(json.dumps({"examples": examples}).encode()).examples({"f"})
        except InvalidArgument as error:
            return str(error)
        return [Example.FromString(each).SerializeToString(deterministic=True) for each in fed]

    by_column = written()
    with patch.object(json_examples, "_columns", return_value=None):
        assert by_column == written()


def test_false_in_one_example_does_not_change_0_in_the_next():
    _, second = ExamplesBody(b'{"examples": [{"f": false}, {"f": 0}]}').examples({"f"})
    assert Example.FromString(second).features.feature["f"].float_list.value == [0]


@given(st.sampled_from(["float32", "float64", "int32", "int64"]).flatmap(lambda dtype: arrays(dtype, SHAPES)))
def test_a_reply_of_one_output_is_written_as_one_of_several_is(array):
    alone = predict_reply({"y": array}, in_rows=False).removeprefix(b'{"outputs":').removesuffix(b"}")
    assert predict_reply({"y": array, "z": array}, in_rows=False) == b'{"outputs":{"y":%b,"z":%b}}' % (alone, alone)


@given(st.binary(max_size=30) | bodies())
def test_any_body_parses_or_is_refused_in_words(body):
    try:
        ExamplesBody(body.replace(b"inputs", b"examples")).examples()
    except InvalidArgument as error:
        assert 0 < len(str(error)) < 400


@pytest.mark.parametrize("tail", ["", ', "other": NaN'])
@pytest.mark.parametrize("second", ["inputs", r"\u0069nputs"])
def test_of_two_keys_the_first_counts(second, tail):
    body = f'{{"inputs": [1], "{second}": [2]{tail}}}'.encode()
    assert read_predict_body(body).tensors(expecting(a="int32"))["a"].tolist() == [1]


@given(st.lists(st.lists(st.sampled_from(["", "%b", "100%", "é" * 37, "x" * 28]), min_size=2, max_size=2), min_size=1))
def test_labels_stay_text_in_both_kinds_of_reply(rows):
    labels = string_array([label.encode() for row in rows for label in row], (-1, 2))
    scores = np.arange(labels.size, dtype=np.float32).reshape(-1, 2)
    pairs = [[list(pair) for pair in zip(*row, strict=True)] for row in zip(rows, scores.tolist(), strict=True)]
    assert json.loads(classify_reply(labels, scores)) == {"results": pairs}
    result = ClassificationResponse.FromString(examples_response(classification_result(labels, scores), b"")).result
    assert [[[each.label, each.score] for each in row.classes] for row in result.classifications] == pairs


@given(st.lists(st.sampled_from(["arrives", "is read", "is broken"])))
def test_requests_that_overlap_keep_their_own_numbers(events):
    """They may be given the same parser."""
    waiting = []
    for number, event in enumerate([*events, *["is read"] * len(events)]):
        if event == "arrives":
            waiting.append((number, read_predict_body(b'{"inputs": [%d, %d]}' % (number, -number))))
        elif event == "is broken":
            with pytest.raises(InvalidArgument):
                read_predict_body(b'{"inputs": [1000, 1000,')
        elif waiting:
            sent = waiting[0][0]
            assert waiting.pop(0)[1].tensors(expecting(a="int64"))["a"].tolist() == [sent, -sent]
