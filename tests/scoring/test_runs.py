"""What a run promises: independent rows, faithful outputs, bounded memory, and a file that is whole or absent."""

import csv
import json
import math
import re
import shlex
import signal
import subprocess
import sys
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from salver.engines.plan import Plan
from tests.support.paths import DIGITS, ROOT
from tests.support.server import PATIENCE, eventually
from tests.support.tiny_models import FLOAT, dims, op, placeholder, signature, write_model


def test_rows_that_the_graph_would_mix_run_alone_unless_the_user_says_otherwise(score, centrer):
    source = score.file("a.csv", "x\n1\n2\n6")
    assert [row["y"] for row in score.rows(centrer, source)] == [0, 0, 0]
    assert [row["y"] for row in score.rows(centrer, source, "--assume_independent_rows")] == [-2, -1, 3]


def test_rows_that_are_proved_independent_share_runs(score, doubler, monkeypatch):
    sizes, run = [], Plan.run
    monkeypatch.setattr(Plan, "run", lambda plan, inputs, *_: sizes.append(len(inputs["x"])) or run(plan, inputs))
    rows = score.rows(
        doubler, score.file("a.csv", "x\n" + "\n".join(map(str, range(10)))), "--batch_size=4", "--engine=tensorflow"
    )
    assert sorted(sizes) == [2, 4, 4]
    assert [row["y"] for row in rows] == list(range(0, 20, 2))


def test_the_output_formats_agree_even_when_the_first_batches_fail(score, squarer):
    lines = [{"y": 7, "x": []}, {"y": 8, "x": [1, 2, 3, 0.5]}, {"x": [math.inf, 0, 0, 0]}]
    source = score.file("a.jsonl", "\n".join(map(json.dumps, lines)))
    flags = ("--key=y", "--batch_size=1", "--max_failures=1")
    rows = score.rows(squarer, source, *flags)
    assert [row["y"] for row in rows] == [7, 8, None]
    assert [row["output_y"] for row in rows] == [None, [[1, 4], [9, 0.25]], [[math.inf, 0], [0, 0]]]
    assert (
        score.run(squarer, source, "new folder/out.parquet", *flags) == score.run(squarer, source, "o.csv", *flags) == 0
    )
    assert pq.read_table(score.folder / "new folder/out.parquet").to_pylist() == rows
    with (score.folder / "o.csv").open(newline="") as stream:
        table = list(csv.DictReader(stream))
    assert [json.loads(row["output_y"] or "null") for row in table] == [row["output_y"] for row in rows]
    assert [row["error"] or None for row in table] == [row["error"] for row in rows]


def test_parquet_refuses_to_round_a_key(score, doubler):
    source = score.file("a.jsonl", '{"id": 1, "x": 1}\n{"id": 1.5, "x": 1}')
    assert "Write a .jsonl file" in score.refusal(doubler, source, "--key=id", output="out.parquet")


def test_no_file_is_lost(score, doubler):
    source, old = score.file("a.csv", "x\none"), score.file("out.jsonl", "yesterday's")
    assert "--overwrite" in score.refusal(doubler, source)
    assert "Every row failed" in score.refusal(doubler, source, "--overwrite")
    assert old.read_text() == "yesterday's"
    assert "is the input" in score.refusal(doubler, source, "--overwrite", output="a.csv")
    assert "Cannot write" in score.refusal(doubler, source, output="out.jsonl/b.csv")
    assert "End it in .jsonl" in score.refusal(doubler, source, output="out.txt")


def test_memory_does_not_grow_with_the_input(score, doubler):
    source = score.file("big.csv", "note,x\n" + f"{'n' * 20_000},1\n" * 1000)
    score.rows(doubler, score.file("small.csv", "x\n1"))  # imports
    tracemalloc.start()
    try:
        assert score.run(doubler, source, "out.csv", "--key=note", "--batch_size=16") == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < source.stat().st_size / 4


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_output(score, doubler, number):
    source = score.file("a.csv", "x\n" + "1\n" * 5_000_000)
    with subprocess.Popen([sys.executable, "-m", "salver", "score", doubler, source, "out.jsonl"]) as process:
        try:
            eventually(lambda: any(draft.stat().st_size for draft in score.folder.glob(".*.partial")))
        finally:
            process.send_signal(number)
        assert process.wait(PATIENCE) != 0
    left = [path.suffix for path in score.folder.iterdir() if path != source]
    assert left == ([".partial"] if number == signal.SIGKILL else [])


def test_the_manuals_example(score):
    page = (ROOT / "docs/scoring.md").read_text("utf-8")
    script, command = re.search(r"```sh\npython -c '(.*?)'\nsalver score (.*?)\n```", page, re.DOTALL).groups()
    subprocess.run([sys.executable, "-c", script], check=True)
    model, *arguments = shlex.split(command)
    assert ROOT / model == DIGITS
    assert score.run(DIGITS, *arguments) == 0
    assert score.said == re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]


def test_keys_pass_from_parquet_to_parquet_unchanged(score, doubler):
    keys = {
        "hash": pa.array([1, 2**63 + 5], pa.uint64()),
        "when": pa.array([1_700_000_000_123_456_789, 1_700_000_000_123_456_001], pa.timestamp("ns", "UTC")),
        "id": pa.array([None, 7]),
    }
    pq.write_table(pa.table({"x": [1, 2], **keys}), "in.parquet")
    assert score.run(doubler, "in.parquet", "out.parquet", "--key=hash,when,id") == 0, score.said
    assert pq.read_table("out.parquet", columns=list(keys)).equals(pa.table(keys))


def test_no_output_takes_the_column_of_a_key(score, doubler):
    [row] = score.rows(doubler, score.file("a.csv", "x,y,output_y\n1,a,b"), "--key=y,output_y")
    assert row == {"row": 1, "y": "a", "output_y": "b", "output_output_y": 2, "error": None}


def test_of_two_runs_onto_one_output_the_second_fails(score, doubler, monkeypatch):
    def racing(plan, *arguments, run=Plan.run):
        score.file("out.jsonl", "the other run's")
        return run(plan, *arguments)

    monkeypatch.setattr(Plan, "run", racing)
    assert score.run(doubler, score.file("a.csv", "x\n1"), "out.jsonl") == 1
    assert "has appeared meanwhile" in score.said and (score.folder / "out.jsonl").read_text() == "the other run's"


def test_failed_rows_replace_nothing_unless_they_are_accepted(score, doubler):
    source, old = score.file("a.csv", "x\n1\n?\n?\n4"), score.file("out.jsonl", "yesterday's")
    for flags in [], ["--max_failures=1"], ["--max_failures=49%"]:
        assert "2 of 4 rows failed" in score.refusal(doubler, source, "--overwrite", *flags)
    assert old.read_text() == "yesterday's"
    assert score.run(doubler, source, old, "--overwrite", "--max_failures=2") == 0
    assert "Resuming after 4 rows" in score.said
    assert score.run(doubler, source, "new.jsonl") == 1
    assert (score.folder / "new.jsonl").read_text() == old.read_text()


def test_overwriting_keeps_the_mode_and_follows_a_link(score, doubler):
    (private := score.file("kept/real.jsonl", "")).chmod(0o600)
    (score.folder / "out.jsonl").symlink_to(private)
    assert score.rows(doubler, score.file("a.csv", "x\n1"))[0]["y"] == 2
    assert (score.folder / "out.jsonl").is_symlink() and private.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("changed", [False, True])
def test_an_interrupted_run_resumes_unless_its_input_has_changed(score, doubler, monkeypatch, changed):
    for shard in range(3):
        score.file(f"data/{shard}.csv", "x\n" + "\n".join(str(10 * shard + x) for x in range(10)))
    seen, stop = [], [14]

    def counting(plan, inputs, *arguments, run=Plan.run):
        if inputs["x"][0] in stop:
            raise KeyboardInterrupt
        seen.extend(inputs["x"])
        return run(plan, inputs, *arguments)

    monkeypatch.setattr(Plan, "run", counting)
    assert score.run(doubler, "data", "out.jsonl", "--batch_size=2") == 130
    seen.clear()
    stop.clear()
    if changed:
        (score.folder / "data/0.csv").touch()
    assert [row["y"] for row in score.rows(doubler, "data", "--batch_size=2")] == list(range(0, 60, 2))
    assert sorted(seen) == list(range(0 if changed else 14, 30))


def test_a_spreadsheet_gets_text_as_text_and_one_number_as_a_number(score, tmp_path):
    nodes = [placeholder("x", (-1, 1)), op("y", "Neg", "x", T=FLOAT)]
    stated = signature(shape=(-1, 1))
    stated["outputs"]["y"]["tensor_shape"] = dims((-1, 1))
    model = write_model(tmp_path / "m/1", nodes, {"serving_default": stated})
    keys = ["=cmd", "+A1", "-2+3", "@SUM(1)", "-5", "a=b"]
    source = score.file("a.jsonl", "\n".join(json.dumps({"=id": key, "x": 0.227}) for key in keys))
    assert score.run(model, source, "out.csv", "--key==id") == 0
    header, *rows = csv.reader((score.folder / "out.csv").read_text().splitlines())
    assert header[1] == "'=id" and {row[2] for row in rows} == {"-0.227"}
    assert [row[1] for row in rows] == ["'=cmd", "'+A1", "'-2+3", "'@SUM(1)", "-5", "a=b"]
