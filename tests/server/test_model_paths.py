import shutil

import pytest

from salver.errors import SalverError
from salver.server.config.flags import Program
from salver.wire.proto.messages import ModelServerConfig
from tests.server.support import settings_for


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    for folder in ("my models/цифры/1", "my models/цифры/2", "my models/bare", "my models/.trash/1"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "saved_model.pb").touch()
    (tmp_path / "my models/notes").mkdir()
    (tmp_path / "my models/lost+found").mkdir()
    (tmp_path / "tagged/m/v0.1").mkdir(parents=True)
    (tmp_path / "tagged/m/v0.1/saved_model.pb").touch()
    (tmp_path / "unfinished/1").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "my models"


def entries(*argv, **options):
    config = ModelServerConfig.FromString(settings_for(*argv, program=Program.SALVER, **options).models)
    return [
        (e.name, e.base_path, list(e.model_version_policy.specific.versions)) for e in config.model_config_list.config
    ]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("my models/цифры/", [("цифры", [])]),
        ("my models/цифры/1", [("цифры", [1])]),
        ("my models/цифры/2/saved_model.pb", [("цифры", [2])]),
        ("my models/notes/../bare", [("bare", [])]),
        ("my models", [("bare", []), ("цифры", []), ("notes", [])]),
    ],
)
def test_each_kind_of_path(models, path, expected):
    assert entries(path=path) == [(name, str(models / name), versions) for name, versions in expected]


def test_names(models):
    assert entries("--model_name=m", path="my models/bare") == [("m", str(models / "bare"), [])]
    assert entries("--model_base_path=my models/цифры") == [("default", str(models / "цифры"), [])]
    assert entries(path="s3://bucket/digits/") == [("digits", "s3://bucket/digits/", [])]


def test_a_name_goes_to_the_only_model_and_the_folder_beside_it_is_logged(models, caplog):
    shutil.rmtree(models / "bare")
    assert entries("--model_name=m", path="my models") == [("m", str(models / "цифры"), [])]
    assert f"Not serving {models}/notes" in caplog.text


def test_the_environment_names_a_model_only_if_no_flag_does():
    both = {"MODEL_NAME": "m", "MODEL_BASE_PATH": "gs://bucket/"}
    assert entries(environment=both) == [("m", "gs://bucket/m", [])]
    assert entries(environment={"MODEL_NAME": "m"}) == [("m", "/models/m", [])]
    assert entries("--model_name=n", environment=both) == [("n", "gs://bucket/m", [])]
    assert entries("--model_base_path=/b", environment=both) == [("default", "/b", [])]


@pytest.mark.parametrize(
    ("argv", "path", "phrase"),
    [
        ([], "absent", "no such path"),
        ([], "unfinished", "unfinished/1 does not appear to contain a SavedModel.*empty"),
        ([], "tagged", "whole number.*Rename .*tagged/m/v0.1"),
        ([], None, "No model was named"),
        (["--model_name=m"], "my models", "holds several: bare, цифры"),
        (["--model_base_path=/b"], "my models", "only one"),
    ],
)
def test_a_path_that_will_not_do(argv, path, phrase):
    with pytest.raises(SalverError, match=phrase):
        entries(*argv, path=path, environment={})
