"""`salver score --ray`, on a real cluster of two nodes."""

import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.tiny_models import write_scaler

pytestmark = pytest.mark.slow


def score(cluster, *arguments):
    command = [Path(sys.executable).with_name("salver"), "score", *arguments]
    return subprocess.run(command, env=cluster.environment, capture_output=True, text=True, timeout=300)


def test_ray_writes_what_one_process_writes(cluster, tmp_path):
    model, source = write_scaler(tmp_path / "model/1", 2), tmp_path / "the data"
    source.mkdir()
    for shard in range(2):
        values = [None if number == 700 else number + shard / 2 for number in range(3000)]
        table = pa.table({"id": [f"{shard}-{number}" for number in range(3000)], "x": values})
        pq.write_table(table, source / f"part-{shard}.parquet", row_group_size=1000)
    for name, flags in (("here.jsonl", []), ("ray.jsonl", ["--ray"])):
        done = score(cluster, model, source, tmp_path / name, "--key=id", "--max_failures=2", *flags)
        assert "Scored 5,998 of 6,000 rows" in done.stderr
    assert (tmp_path / "ray.jsonl").read_bytes() == (tmp_path / "here.jsonl").read_bytes()


def test_a_fault_on_a_worker_is_one_line_and_leaves_no_output(cluster, tmp_path):
    model, source = write_scaler(tmp_path / "model/1", 2), tmp_path / "a.csv"
    source.write_text('x\n1\n"2\n3\n')
    done = score(cluster, model, source, tmp_path / "out.csv", "--ray")
    assert done.returncode == 1
    assert "salver score: A quote on line 3" in done.stderr
    assert "Traceback" not in done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"model", "a.csv"}
