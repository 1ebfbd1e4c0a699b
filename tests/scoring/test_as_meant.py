"""Files as people save them give the clean file's rows, or a message that names the cause."""

import bz2
import csv
import io
import json
import lzma

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import salver
from salver.cli.main import main
from salver.errors import InvalidArgument
from tests.support.modules import floats, save_functions
from tests.support.server import Server

FEATURES = {
    "unit_count": tf.io.FixedLenFeature([], tf.int64, -1),
    "city": tf.io.FixedLenFeature([], tf.string, "nowhere"),
    "tags": tf.io.VarLenFeature(tf.string),
}


def parse(examples):
    parsed = tf.io.parse_example(examples, FEATURES)
    tags = tf.RaggedTensor.from_sparse(parsed["tags"])
    return {"n": parsed["unit_count"], "where": parsed["city"], "joined": tf.strings.reduce_join(tags + "|", 1)}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meant")
    save_functions(folder / "shop/1", {"serving_default": (parse, tf.TensorSpec([None], tf.string, "examples"))})
    save_functions(
        folder / "echo/1", {"serving_default": (lambda text: {"y": text}, tf.TensorSpec([None], tf.string, "text"))}
    )
    save_functions(folder / "pixels/1", {"serving_default": (lambda x: {"y": x[..., 0]}, floats(None, None, None, 3))})
    return folder


def column(rows, name):
    return [row[name] for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        "ID;X\na;1,5\nb;1.234\n",
        "id;x\r\na;1,5\r\n;\r\nb;1 234\r\n;;\r\n",
        "\ufeffsep=;\nid;x\na;1,50\nb;1.234,0",
        "Sales, by shop\n\nid,x\n,,,\na,1.5\nb,1234\n",
        'Exported on,2026-01-05\nid,x,,\na,1.5,,\nb,"1,234"\n',
        'id,x\na,"1,5"\nb,1.234',
        "id|x\na|1.5\nid|x\nb|1234",
        "id\tx\na\t1,5\n\ufeffid\tx\nb\t1.234",
        "id;x\na;1.5\nb;1234.0",
        "id , x\na  , 1.5\nb  , 1234\nTotal,1235.5\n",
    ],
)
def test_a_spreadsheets_file_gives_the_clean_files_rows(score, doubler, content):
    assert score.rows(doubler, score.file("a.csv", content), "--key=id") == [
        {"row": 1, "id": "a", "y": 3, "error": None},
        {"row": 2, "id": "b", "y": 2468, "error": None},
    ]


@pytest.mark.parametrize(
    ("content", "flags", "x"),
    [
        ("id;x\na;1.234\nb;0,5", [], [1234, 0.5]),
        ("price;x\n9,95;1.234", [], [1234]),
        ("id;x\na;1.234\nb;0.5", [], [1.234, 0.5]),
        ("id,x\na,1.234", [], [1.234]),
        ("x\n1,5\n2.500", [], [1.5, 2500]),
        ("id;x\na;1.234", ["--decimal=,"], [1234]),
        ("id;x\na;1.234", ["--decimal=."], [1.234]),
    ],
)
def test_the_files_other_numbers_say_what_a_mark_means(score, doubler, content, flags, x):
    assert column(score.rows(doubler, score.file("a.csv", content), *flags), "y") == pytest.approx(2 * np.array(x))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("id;x\na;1.234", "Line 2 .* has 1.234.*--decimal"),
        ('id,x\na,"1,234"', "--decimal"),
        ("id;x\na;1,5\nb;1.5\nc;1.234", "Line 4 .*--decimal"),
        ('id,note,x\n1,"so it begins,1\n2,it was 5",2', "quote on line 2 .*--quotes csv"),
        ("X,_x\n1,2", "could be x"),
    ],
)
def test_an_ambiguous_file_is_not_guessed_at(score, doubler, content, reason):
    with pytest.raises(InvalidArgument, match=reason):
        raise InvalidArgument(score.refusal(doubler, score.file("a.csv", content)))


@pytest.mark.parametrize(
    "texts", [['"so it begins', "middle", 'it was 5"', "last"], ['"Hi," she said', '"open', "last"]]
)
def test_quotes_in_tab_separated_text_lose_no_row(score, models, texts):
    content = "id\ttext\n" + "".join(f"{number}\t{text}\n" for number, text in enumerate(texts))
    assert column(score.rows(models / "echo", score.file("a.tsv", content)), "y") == texts


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('ab"\n;,\t', min_size=1, max_size=6).map("z{}".format), min_size=1), st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_wrote_is_read_back(score, models, texts, delimiter):
    csv.writer(stream := io.StringIO(), delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    assert column(score.rows(models / "echo", score.file("a.csv", stream.getvalue()), "--quotes=csv"), "y") == texts


def test_a_cell_of_several_lines_is_one_row(score, models):
    rows = score.rows(models / "echo", score.file("a.csv", 'id,text\n1,"Hello\nthanks, Bob"\n2,b'))
    assert column(rows, "y") == ["Hello\nthanks, Bob", "b"] and "span several lines: 1" in score.said


@pytest.mark.parametrize("header", ["Unit Count", "UNIT-COUNT", "unitCount"])
def test_a_name_matches_however_it_is_spelt_and_a_default_is_never_silent(score, models, header):
    assert column(score.rows(models / "shop", score.file("a.csv", f"{header},city\n4,Oslo")), "n") == [4]
    assert "no column for tags got the model's default" in score.said
    score.rows(models / "shop", "a.csv", "--input=tags=")
    assert "default" not in score.said


def test_a_missing_number_takes_the_default_and_quoted_spaces_stay(score, models):
    rows = score.rows(models / "shop", score.file("a.csv", 'city,unit_count\nOslo ,NA\n"NA ",\\N \n'))
    assert [(row["where"], row["n"]) for row in rows] == [("Oslo", -1), ("NA ", -1)]


def test_a_mistyped_column_is_named(score, models):
    assert "'unit_cont' looks like it" in score.refusal(models / "shop", score.file("a.csv", "unit_cont,city\n4,Oslo"))


def test_a_partitions_value_is_a_column(score, models):
    table = pa.table({"city": ["São Paulo/SP", "007", None], "unit_count": [1, 2, 3], "tags": [["a"]] * 3})
    pq.write_to_dataset(table, "data", partition_cols=["unit_count", "city"])
    rows = score.rows(models / "shop", "data", "--key=unit_count")
    assert column(rows, "where") == ["São Paulo/SP", "007", "nowhere"]
    assert column(rows, "n") == column(rows, "unit_count") == [1, 2, 3]


def test_an_id_keeps_all_its_digits_or_is_refused(score, models):
    cells = ["9007199254740993.0", "9.007199254740993E15", "1e+05", "1.23457E+18", "1.23457E+12", "9007199254740993.5"]
    rows = score.rows(models / "shop", score.file("a.csv", "\n".join(["unit_count", *cells])))
    assert column(rows, "n") == [2**53 + 1, 2**53 + 1, 100_000, None, None, None]
    assert "last digits are lost" in rows[3]["error"]
    lines = "".join(f'{{"unit_count": {cell}}}\n' for cell in (cells[0], cells[3]))
    assert column(score.rows(models / "shop", score.file("a.jsonl", lines)), "n") == [2**53 + 1, None]


def test_lists_of_strings(score, models):
    cells = {
        "[]": "",
        "['a', 'b']": "a|b|",
        '[ "a"]': "a|",
        "['a' \"it's\"]": "a|it's|",
        "[deleted]": "[deleted]|",
        "[a, b]": None,
    }
    csv.writer(stream := io.StringIO()).writerows([["tags"], *([cell] for cell in cells)])
    assert column(score.rows(models / "shop", score.file("a.csv", stream.getvalue())), "joined") == [*cells.values()]


def test_all_of_a_folder_is_read_and_the_rest_is_counted(score, doubler):
    files = {
        "a.csv": b"x\n1",
        "_2023/b.csv": b"x\n2",
        "c.csv.bz2": bz2.compress(b"x\n3"),
        "d.CSV.XZ": lzma.compress(b"x\n4"),
    }
    for name, content in (files | {"notes.txt": b"", "_temporary/0/e.csv": b"x\n5"}).items():
        score.file(f"data/{name}", content)
    assert column(score.rows(doubler, "data"), "y") == [4, 2, 6, 8]
    assert "Skipped 2 that are hidden, or are not csv: _temporary, notes.txt." in score.said


def test_a_phones_photo_is_upright(score, models):
    image = Image.fromarray(np.uint8([[0] * 8 + [255] * 8] * 8)).convert("RGB")
    (exif := Image.Exif())[0x0112] = 6  # to be turned clockwise
    image.save(score.file("photos/a.jfif", b""), "JPEG", exif=exif)
    [row] = score.rows(models / "pixels", "photos")
    np.testing.assert_allclose(row["y"], [[0] * 8] * 8 + [[255] * 8] * 8, atol=3)


@pytest.fixture(scope="module")
def server(models):
    with Server(models, "--engine=tensorflow") as running:
        yield running


@pytest.fixture(params=["run", "grpc", "rest"])
def command(request, server, models):
    address = {"grpc": server.grpc_address, "rest": server.url}.get(request.param)
    return lambda name, value: main([*(["call", address, name] if address else ["run", str(models / name)]), value])


def test_a_json_file_for_a_text_input_is_its_bytes(command, tmp_path, capsys):
    (path := tmp_path / "doc.json").write_text('{"title": "Hello"}')
    assert command("echo", f"text=@{path}") == 0
    assert json.loads(capsys.readouterr().out) == {"y": [path.read_text()]}
    path.write_text('{"city": "Oslo"}')
    assert command("shop", f"examples=@{path}") == 0
    assert json.loads(capsys.readouterr().out)["where"] == ["Oslo"]


@pytest.mark.filterwarnings("always")
def test_a_feature_that_the_model_lacks_is_named(command, capsys):
    assert command("shop", '{"unit_cont": 4}') == 1
    assert "no feature 'unit_cont'. Did you mean 'unit_count'?" in capsys.readouterr().err
    assert command("shop", '{"unit_count": 4, "label": 1}') == 0
    assert "no feature 'label', and ignores it" in capsys.readouterr().err


def test_the_client_names_it_too(server):
    with salver.Client(server.grpc_address) as client, pytest.raises(InvalidArgument, match="Did you mean 'city'"):
        client.model("shop").predict([{"City": "Oslo"}])
