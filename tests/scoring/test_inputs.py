import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import salver
from salver.model.examples import serialized
from salver.wire.tfrecord import frame_record
from tests.support.paths import DIGITS, LEGACY

CLASSIFIER = LEGACY / "models/estimator_classifier"
EXAMPLES = [
    {"feature_name1": ["a", "b"], "feature_name2": [0.5, 1.0], "feature_name3": 2, "feature_name4": [1.0, 3.0]},
    {"feature_name2": [2.0, -1.0], "feature_name3": 1, "feature_name4": [0.0, 0.5]},
]


def parquet(**columns):
    stream = io.BytesIO()
    pq.write_table(pa.table(columns), stream, row_group_size=1)
    return stream.getvalue()


def records(*examples):
    return b"".join(frame_record(serialized(example, {})) for example in examples)


SAME_ROWS = {
    "plain.csv": "id,x\n甲,1.5\n007,-2\n",
    "from Excel.CSV": '\ufeff"id", X \r\n"甲", 1.5\r\n\r\n  \r\n007,-2e0',
    "old mac.csv": "id,x\r甲,1.5\r007,-2\r",
    "tabs.tsv": "id\tx\n甲\t1.5\n007\t-2\n",
    "packed.csv.gz": gzip.compress("id,x\n甲,1.5\n007,-2\n".encode()),
    "rows.jsonl": '\ufeff{"id": "甲", "x": 1.5}\r\n\r\n{"x": [-2], "id": "007", "unused": {}}',
    "groups.parquet": parquet(id=["甲", "007"], x=[1.5, -2], unused=pa.array([2**62, 0], pa.timestamp("us"))),
    "train.tfrecord-00000-of-00001": records({"id": "甲", "x": 1.5}, {"id": "007", "x": -2}),
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_every_format_gives_the_same_rows(score, doubler, name):
    assert score.rows(doubler, score.file(name, SAME_ROWS[name]), "--key=id") == [
        {"row": 1, "id": "甲", "y": 3.0, "error": None},
        {"row": 2, "id": "007", "y": -4.0, "error": None},
    ]


def test_a_folder_of_shards_is_read_in_order_and_each_row_names_its_file(score, doubler):
    for name, content in {"b/2.csv": "x\n3", "a.csv": "x\n1\n2", "_SUCCESS": "", "._a.csv": "junk"}.items():
        score.file(f"shards/{name}", content)
    rows = score.rows(doubler, "shards")
    assert [(row["file"], row["row"], row["y"]) for row in rows] == [
        ("a.csv", 1, 2),
        ("a.csv", 2, 4),
        ("b/2.csv", 1, 6),
    ]


def test_images_are_keyed_by_name_and_a_bad_one_is_reported(score):
    pixels = np.random.default_rng(0).integers(0, 255, (28, 28), np.uint8)
    Image.fromarray(pixels).save(score.file("photos/à b.PNG", b""))
    Image.new("L", (5, 5)).save(score.file("photos/small.png", b""))
    score.file("photos/cut.jpg", b"\xff\xd8")
    score.file("photos/notes.txt", "not an image")
    cut, small, good = score.rows(DIGITS, "photos")
    assert (cut["file"], cut["logits"], good["file"]) == ("cut.jpg", None, "à b.PNG")
    assert "not a whole image" in cut["error"]
    assert "Resize" in small["error"]
    np.testing.assert_allclose(good["logits"], salver.load(DIGITS).predict(pixels.ravel())["logits"][0], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("e.tfrecord", records(*EXAMPLES)),
        ("e.parquet", parquet(**{key: [example.get(key) for example in EXAMPLES] for key in EXAMPLES[0]})),
        ("e.csv", f'{",".join(EXAMPLES[0])}\n"[""a"", ""b""]","[0.5, 1]",2,"[1, 3]"\n,"[2, -1]",1,"[0, 0.5]"'),
    ],
    ids=["tfrecord", "parquet", "csv"],
)
def test_columns_become_the_features_of_examples(score, name, content):
    rows = score.rows(CLASSIFIER, score.file(name, content), "--outputs=scores")
    expected = salver.load(CLASSIFIER).predict(EXAMPLES)["scores"]
    np.testing.assert_allclose([row["scores"] for row in rows], expected, rtol=1e-5)


def test_several_columns_fill_one_input_in_the_order_given(score, squarer):
    source = score.file("wide.csv", "p2,p10,label,last,p1\n1,2,cat,4,3\n1,,cat,4,3")
    good, gap = score.rows(squarer, source, "--input", "x=p*,last")
    assert good["y"] == [[1, 4], [9, 16]]
    assert "no value for p10" in gap["error"]


@pytest.mark.parametrize(
    ("name", "line", "reason"),
    [
        ("a.csv", b"b,1_0", "not a number"),
        ("a.csv", b"b,1,5", "3 cells"),
        ("a.csv", b"b,", "no value for x"),
        ("a.csv", b"b,1e99", "too large"),
        ("a.csv", b'"b"c,1', "Line 3 is not valid CSV"),
        ("a.csv", b"\xe9,1", "Line 3 is not UTF-8"),
        ("a.jsonl", b'{"x": 1', "Line 2 is not valid JSON"),
        ("a.jsonl", b"[1]", "not a JSON object"),
        ("a.jsonl", b'{"x": "1"}', "not a number"),
        ("a.jsonl", b'{"x": [1, 2]}', "This one has [2]"),
        ("a.jsonl", b'{"id": 1}', "No column feeds x"),
        ("a.jsonl", b'{"id": 1, "z": 5}', "No column feeds x"),
    ],
)
def test_a_bad_row_is_reported_and_its_neighbours_are_scored(score, doubler, name, line, reason):
    around = b"id,x\na,1\n%s\nc,3\n" if name == "a.csv" else b'{"x": 1}\n%s\n{"x": 3}\n'
    rows = score.rows(doubler, score.file(name, around % line), "--key=id")
    assert [row["y"] for row in rows] == [2, None, 6]
    assert reason in rows[1]["error"]
    assert "row 2: " in score.said
    assert "Scored 2 of 3 rows" in score.said


def test_a_row_that_fails_inside_the_graph_fails_alone(score):
    content = records(EXAMPLES[0]) + frame_record(b"\xff junk") + records({"feature_name3": 1}, EXAMPLES[1])
    rows = score.rows(CLASSIFIER, score.file("e.tfrecord", content), "--assume_independent_rows")
    assert [row["error"] is None for row in rows] == [True, False, False, True]
    assert "is required" in rows[2]["error"]


@pytest.mark.parametrize(
    ("name", "content", "flags", "reason"),
    [
        ("a.csv", "a,b\n1,2", [], "--input x=COLUMN"),
        ("a.csv", "1\n2", [], "a line that names them"),
        ("a.csv", "x,x\n1,2", [], "repeats x"),
        ("a.csv", "x\n1", ["--key=id"], "--key names id"),
        ("a.csv", "x,row\n1,1", ["--key=row"], "has already"),
        ("a.csv", "x\n1", ["--input=z=x"], "the model takes x"),
        ("a.csv", "x\n1", ["--input=x=p*"], "No column matches"),
        ("a.csv", "x\n1", ["--outputs=z"], "no output 'z'"),
        ("a.csv", 'x\n1\n"2\n3\n4', [], "quote on line 3"),
        ("a.csv", "x\n1".encode("utf-16"), [], "Save the file as UTF-8"),
        ("a.csv", "x\n", [], "no rows"),
        ("a.csv", "x\none\ntwo", [], "Every row failed"),
        ("a.data", "x\n1", [], "Pass --format"),
        ("a.csv.gz", gzip.compress(b"x\n" + b"1\n" * 999)[:-12], [], "damaged"),
        ("a.tfrecord", records({"x": 1}, {"x": 2})[:-1], ["--batch_size=1"], "record at byte 30"),
        ("a.parquet", parquet(x=[1])[:-9], [], "cannot be read as Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_input_that_cannot_be_scored_is_refused_with_the_fix(score, doubler, name, content, flags, reason):
    assert reason in score.refusal(doubler, score.file(name, content), *flags)


def test_format_and_delimiter_settle_what_the_names_do_not(score, doubler):
    score.file("mixed/a.csv", "id;x\na;1")
    score.file("mixed/a.png", "")
    assert "Choose one with --format" in score.refusal(doubler, "mixed")
    assert score.rows(doubler, "mixed", "--format=csv", "--delimiter=;")[0]["y"] == 2


def test_a_pattern_takes_the_features_of_an_example_in_the_order_of_their_numbers(score, squarer):
    source = score.file("e.tfrecord", records({"p10": 3, "p2": 2, "p100": 4, "p1": 1}))
    assert score.rows(squarer, source, "--input=x=p*")[0]["y"] == [[1, 4], [9, 16]]


def test_a_pattern_whose_columns_change_places_is_not_guessed_at(score, squarer):
    source = score.file("a.jsonl", '{"p1": 1, "p2": 2, "p3": 3, "p4": 4}\n{"p2": 2, "p1": 1, "p3": 3, "p4": 4}')
    first, second = score.rows(squarer, source, "--input=x=p*")
    assert first["y"] == [[1, 4], [9, 16]] and "in another order" in second["error"]
    assert [row["y"] for row in score.rows(squarer, source, "--input=x=p1,p2,p3,p4")] == [first["y"]] * 2
    score.file("shards/a.csv", "p1,p2,p3,p4\n1,2,3,4")
    score.file("shards/b.csv", "p4,p3,p2,p1\n4,3,2,1")
    assert "in another order" in score.refusal(squarer, "shards", "--input=x=p*", "--overwrite")


def test_a_link_to_a_folder_above_it_repeats_no_row(score, doubler):
    score.file("data/day/a.csv", "x\n1")
    (score.folder / "data/day/all").symlink_to("..")
    assert [row["file"] for row in score.rows(doubler, "data")] == ["day/a.csv"]


def test_the_last_of_a_repeated_input_counts_with_a_warning(score, doubler):
    [row] = score.rows(doubler, score.file("a.csv", "a,b\n1,2"), "--input=x=a", "--input=x=b")
    assert row["y"] == 4 and "--input names x more than once" in score.said


def test_a_key_that_no_row_has_is_pointed_out(score, doubler):
    score.rows(doubler, score.file("a.jsonl", '{"x": 1}\n{"id": 0, "x": 1}'), "--key=id,di")
    assert "No row has a value for --key di." in score.said
