import ast
import json
import shlex
import shutil
import subprocess
import sys

import pytest

from salver.cli.main import main
from tests.client.edited_models import echo_as, write_edited
from tests.support.paths import ASSORTED, LEGACY
from tests.support.server import Server

FORMS = {
    "dir": [],
    "tag_set": ["--tag_set", "serve"],
    "signature_def": ["--tag_set", "serve", "--signature_def", "serving_default"],
    "all": ["--all"],
}
AWKWARD = "a'b\"c $(touch ran) `touch ran` \\ !\n\x1b[2J猫"


@pytest.fixture
def show(capsys):
    def command(*arguments, status=0):
        assert main(["show", *map(str, arguments)]) == status
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out) if "--json" in arguments else printed.out

    return command


def rows(text):
    return [line.split() for line in text.splitlines()]


def curl_answer(line, server, folder=None):
    line = line.replace("http://localhost:8501", server.url)
    return json.loads(subprocess.run(line, shell=True, capture_output=True, check=True, cwd=folder).stdout)


@pytest.mark.parametrize("recording", sorted(LEGACY.glob("saved_model_cli/*.txt")), ids=lambda path: path.stem)
def test_saved_model_cli_s_text(show, recording):
    name, form = recording.stem.split(".")
    text, marker, ops = recording.read_text().partition("following ops: ")
    in_order = ops and "{" + repr(sorted(ast.literal_eval(ops)))[1:-1] + "}\n"
    assert show("--dir", LEGACY / "models" / name / "1", *FORMS[form]) == text + marker + in_order


def test_the_table(show):
    table = rows(show(LEGACY / "models/estimator_regressor"))
    assert ["Tags", "serve"] in table
    assert ["Signature", "regression", "(regress)"] in table
    assert ["input", "inputs", "string", "[-1]", "input_example_tensor:0"] in table
    assert ["feature", "feature_name2", "float32", "[2]", "required"] in table
    assert ["feature", "feature_name1", "string", "[any", "length]", "optional"] in table


def test_json(show):
    [graph] = show(LEGACY / "models/estimator_regressor/1/saved_model.pb", "--json")["graphs"]
    signature = graph["signatures"]["regression"]
    assert (graph["tags"], signature["outputs"]["outputs"]["shape"]) == (["serve"], [-1, 1])
    assert signature["features"]["feature_name3"] == {"dtype": "int64", "shape": [1], "required": True}


def test_versions_missing_files_and_foreign_ops(show, tmp_path):
    def add_op(meta_graph):
        meta_graph.graph_def.library.function.add().node_def.add(name="split", op="RegexSplitWithOffsets")

    for version in "2", "010":
        write_edited(tmp_path / version, add_op, LEGACY / "models/tf1_table/1")
    (tmp_path / "010/assets/labels.txt").unlink()
    (tmp_path / "010/variables/variables.index").unlink()
    text = show(tmp_path)
    assert ["Versions", "2,", "10", "(shown)"] in rows(text)
    assert "assets/labels.txt, variables/variables.index" in text
    assert "tensorflow_text, for RegexSplitWithOffsets" in text
    assert show(tmp_path, "--version=2", "--json")["missing_files"] == []


@pytest.mark.parametrize(
    ("model", "signature", "answer"),
    [
        ("automl_like", "serving_default", "scores"),
        ("mnist_like", "serving_default", "logits"),
        ("estimator_classifier", "classification", "medium"),
        ("estimator_classifier", "predict", "probabilities"),
        ("estimator_regressor", "regression", "["),
        ("assorted", "scalars", "shout"),
        ("assorted", "echo_bool", "False"),
        ("assorted", "constant", "table"),
    ],
)
def test_the_printed_calls_work(show, capsys, server, all_models, model, signature, answer):
    arguments = all_models / model, f"--signature={signature}"
    commands, text = show(*arguments, "--json")["commands"], show(*arguments)
    assert all(f"\n{command}\n" in text for command in commands.values())
    assert curl_answer(commands["curl"], server).keys() <= {"outputs", "results"}
    exec(commands["python"], {})
    assert answer in capsys.readouterr().out


def test_names_from_the_file_stay_text(show, capsys, tmp_path):
    def edit(meta_graph):
        echo_as("int32", AWKWARD, AWKWARD, AWKWARD)(meta_graph)
        meta_graph.meta_info_def.tensorflow_version = AWKWARD
        large = meta_graph.signature_def[f"large {AWKWARD}"]
        large.CopyFrom(meta_graph.signature_def[AWKWARD])
        large.inputs[AWKWARD].tensor_shape.ParseFromString(b"\x12\x02\x08\x64")  # [100]

    base_path = tmp_path / "it's $(touch ran) 猫"
    base_path.mkdir()
    write_edited(base_path / "1", edit)
    assert "\x1b" not in show(base_path)
    small, large = (show(base_path, "--json", f"--signature={n}")["commands"] for n in (AWKWARD, f"large {AWKWARD}"))
    with Server(*shlex.split(small["serve"])[2:]) as server:
        assert curl_answer(small["curl"], server, tmp_path) == {"outputs": [0]}
        assert curl_answer(large["curl"], server, tmp_path) == {"outputs": [0] * 100}
    exec(small["python"], {})
    assert repr(AWKWARD) in capsys.readouterr().out
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", ["grpc_address", "url"])
def test_a_live_server(show, capsys, server, protocol):
    address = getattr(server, protocol)
    table = rows(show(address, "automl_like"))
    assert ["Versions", "1", "AVAILABLE"] in table
    assert ["output", "scores", "float32", "[-1,2]", "scores:0"] in table
    commands = show(address, "automl_like", "--version=1", "--json")["commands"]
    exec(commands["python"], {})
    assert "Dog" in capsys.readouterr().out
    assert protocol != "url" or "scores" in curl_answer(commands["curl"], server)["outputs"]
    assert "absent" in show(address, "absent", status=1)


def test_several_models_are_listed(show, server, all_models):
    assert "assorted" in show(server.url, "--json")["models"]
    assert show(all_models, "--json") == show(server.url, "--json")
    assert "Signature blob" in show(all_models, "assorted")
    assert "Name the model" in show(server.grpc_address, status=1)


def test_mistakes_name_their_cause(show, tmp_path):
    assert "no such path" in show(tmp_path / "absent", status=1)
    assert "Pass --tag_set serve" in show("--dir", ASSORTED, "--tag_set=train", status=1)
    assert "Choose from: " in show("--dir", ASSORTED, "--tag_set=serve", "--signature_def=nope", status=1)
    shutil.copytree(ASSORTED / "1", tmp_path / "1")
    (tmp_path / "1/saved_model.pb").write_bytes((ASSORTED / "1/saved_model.pb").read_bytes()[:999])
    assert "cut short" in show(tmp_path, status=1)


def test_show_imports_nothing_heavy():
    heavy = "{'tensorflow', 'grpc', 'httpx', 'rich', 'PIL', 'salver.engines'}"
    program = f"import sys; from salver.cli.main import main; main(sys.argv[1:]); print({heavy} & set(sys.modules))"
    command = [sys.executable, "-c", program, "show", LEGACY / "models/estimator_classifier"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.endswith("\nset()\n")


def test_the_advice_for_a_folder_of_models_can_be_pasted(show, tmp_path):
    for name in "a", "b":
        shutil.copytree(ASSORTED, tmp_path / "my models" / name)
    advice = show(tmp_path / "my models").rpartition("salver show")[2]
    assert "Signature blob" in show(*shlex.split(advice.replace("MODEL", "a")))
