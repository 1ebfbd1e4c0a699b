import json
import shutil

import numpy as np
import pytest

import salver
from salver.cli.main import main
from tests.rollout.models import write_version
from tests.support.paths import CONFORMANCE, ROOT
from tests.support.server import Server
from tests.support.service import config_text, entry, quoted

HEADS = CONFORMANCE / "models/example_heads"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Versions of a model, and the request logs that a real server wrote."""
    folder = tmp_path_factory.mktemp("diff") / "with space"
    write_version(folder / "m/1")

    def logged(name, base):
        prefix = quoted(f"{folder}/logs/{name}/")
        logging = f"log_collector_config {{ filename_prefix: {prefix} }} sampling_config {{ sampling_rate: 1 }}"
        return entry(name, base, f"logging_config {{ {logging} }}")

    (folder / "config").write_text(config_text(logged("m", folder / "m"), logged("heads", HEADS)))
    flags = f"--model_config_file={folder / 'config'}", "--engine=tensorflow"
    with Server(*flags) as server, salver.Client(server.grpc_address) as client:
        for x in range(5):
            client.model("m").predict({"x": [x]})
        heads = client.model("heads")
        heads.classify([{"x": 1.0}], signature="serving_default")
        heads.regress([{"x": 1.0}], signature="value")
        heads.multi_inference([{"x": 1.0}], signatures=["serving_default", "value"])
    write_version(folder / "m/2", 2.5)
    write_version(folder / "m/3", np.nan)
    return folder


@pytest.fixture
def diff(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda *words: (main(["diff", *map(str, words)]), *capsys.readouterr())


def test_a_good_version_exits_with_0(diff):
    status, out, _ = diff("m/1", "m/2", "--requests", "logs/m")
    assert (status, out.splitlines()[:2]) == (0, ["Passed, after 5 replayed requests.", "Change in output y: 25%"])


def test_a_broken_version_exits_with_1(diff, folder):
    status, out, _ = diff("m/1", "m", "--requests", *(folder / "logs/m").iterdir())
    assert status == 1 and "  - output y is NaN on 5 of 5 replayed requests\n" in out and "Change in" not in out


def test_a_log_is_found_by_its_prefix_and_a_longer_name_is_another_log(diff, folder, tmp_path):
    for name in "digits", "digits-large":
        for file in (folder / "logs/m").iterdir():
            shutil.copy(file, tmp_path / "-".join([name, *file.name.split("-")[-2:]]))
    status, out, _ = diff("m/1", "m/2", "--requests", tmp_path / "digits")
    assert (status, out.splitlines()[0]) == (0, "Passed, after 5 replayed requests.")


def test_json_holds_the_report(diff):
    status, out, _ = diff("m/1", "m/2", "--requests", "logs/m", "--max_output_change=0.1", "--json")
    expected = {"old_version": 1, "version": 2, "outcome": "HELD", "replayed": 5}
    assert status == 1 and json.loads(out).items() >= expected.items()


def test_every_kind_of_logged_call_is_replayed(diff):
    status, out, _ = diff(HEADS, HEADS, "--requests", "logs/heads")
    assert (status, out.splitlines()[0]) == (0, "Passed, after 4 replayed requests.")


def test_the_warm_up_file_is_the_default(diff):
    digits = ROOT / "examples/digits/model"
    assert diff(digits, digits)[0] == 0 and diff(digits, "m/1")[0] == 1


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["m/1", "m/2"], "has no warm-up file"),
        (["m/1", "m/2", "--requests", "logs/m", "--max_slowdown=0.5"], "It is a factor"),
        (["m/1", "nope", "--requests", "logs/m"], "nope"),
        (["m/1", "m/2", "--requests", "nope"], "nope"),
        (["m/1", "m/2", "--requests", "m"], "holds no .tfrecord file"),
        (["m/1", "m/2", "--requests", "config"], "TFRecord format"),
        (["m/1", "m/2", "--requests", "logs/heads"], "answers no request"),
    ],
)
def test_what_cannot_be_compared_exits_with_2(diff, words, reason):
    status, out, complaint = diff(*words)
    assert (status, out, complaint.count("\n")) == (2, "", 1) and reason in complaint
