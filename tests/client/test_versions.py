"""A client that outlives the version which it first met."""

from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import salver
from salver.client.configs import server_config
from salver.client.protocols.rest import RestProtocol
from salver.errors import DeadlineExceeded, InvalidArgument, NotFound
from salver.wire.proto.messages import ModelServerConfig
from tests.client.edited_models import echo_as, write_edited
from tests.client.kinds import KINDS, address_of, client_of
from tests.support.paths import ASSORTED
from tests.support.server import Server


@pytest.fixture(scope="module")
def changing(tmp_path_factory):
    """A server whose config each test replaces. It starts with their graphs, so that none needs a trial process."""
    folder = tmp_path_factory.mktemp("graphs")
    edits = [echo_as(dtype) for dtype in ("float32", "int8", "int16", "int32", "int64")]
    for number, edit in enumerate([*edits, echo_as("string", input_alias="text"), echo_as("int32", output_alias="z")]):
        write_edited(folder / f"echo{number}", edit)
    (folder / "assorted").symlink_to(ASSORTED)
    with Server(folder) as server:
        yield server


@pytest.fixture
def admin(changing):
    with salver.Client(changing.grpc_address) as client:
        yield client


@pytest.fixture
def rollout(changing, admin, tmp_path):
    """A function that takes two edits. It gives a model of each kind, which met the first and now faces the second."""

    def config(version):
        policy = f"model_version_policy {{ specific {{ versions: {version} }} }}"
        model = f'name: "{tmp_path.name}" base_path: "{tmp_path}" model_platform: "tensorflow" {policy}'
        return f"model_config_list {{ config {{ {model} }} }}"

    def roll(old, new):
        write_edited(tmp_path / "1", old)
        write_edited(tmp_path / "2", new)
        admin.reload(config(1))
        clients = {kind: stack.enter_context(client_of(kind, address_of(changing, kind))) for kind in KINDS}
        models = {kind: client.model(tmp_path.name) for kind, client in clients.items()}
        assert all(model.predict([1])["y"].tolist() == [1] for model in models.values())
        admin.reload(config(2))
        admin.model(tmp_path.name, version=2).wait_until_ready()
        return models

    with ExitStack() as stack:
        yield roll


def test_a_new_dtype(rollout):
    for model in rollout(echo_as("float32"), echo_as("int64")).values():
        assert_array_equal(model.predict({"x": [3]})["y"], np.int64([3]), strict=True)


def test_a_value_that_only_the_new_version_takes(rollout):
    for model in rollout(echo_as("int32"), echo_as("string", input_alias="text")).values():
        assert model.predict({"text": ["a"]})["y"].tolist() == [b"a"]
        with pytest.raises(InvalidArgument, match="Its inputs: text"):
            model.predict({"x": [1]})


def test_a_reply_that_no_longer_fits(rollout):
    for model in rollout(echo_as("int32"), echo_as("float32")).values():
        assert_array_equal(model.predict([2**31 - 1])["y"], np.float32([2**31]), strict=True)


def test_a_lone_output_with_a_new_name(rollout, monkeypatch):
    monkeypatch.setattr(RestProtocol, "signature_lifetime", 0)  # nothing in a REST reply shows this change
    for model in rollout(echo_as("int32"), echo_as("int32", output_alias="z")).values():
        assert list(model.predict([1])) == ["z"]
        assert list(model.signatures["serving_default"].outputs) == ["z"]


def test_versions_and_labels(changing, admin, tmp_path):
    write_edited(tmp_path / "1", echo_as("int8"))
    write_edited(tmp_path / "2", echo_as("int16"))
    model = {"name": "m", "base_path": str(tmp_path), "model_platform": "tensorflow"}
    model["model_version_policy"] = {"all": {}}
    admin.reload(ModelServerConfig(model_config_list={"config": [model]}))
    admin.model("m", version=1).wait_until_ready()
    admin.model("m", version=2).wait_until_ready()
    admin.reload(ModelServerConfig(model_config_list={"config": [model | {"version_labels": {"så stabil": 1}}]}))
    for kind in KINDS:
        with client_of(kind, address_of(changing, kind)) as client:
            chosen = client.model("m"), client.model("m", version=1), client.model("m", label="så stabil")
            assert [each.predict([1])["y"].dtype for each in chosen] == [np.int16, np.int8, np.int8]
            assert [status.version for status in client.model("m").status()] == [2, 1]
    with pytest.raises(DeadlineExceeded, match="Unrecognized servable version label"):
        admin.model("m", label="canary").wait_until_ready(1)


def test_waiting_for_a_model_that_comes_later(admin, tmp_path):
    waiting = admin._workers.submit(admin.model("later").wait_until_ready)
    file = tmp_path / "models.config"
    text = f'model_config_list {{\r\nconfig {{ name: "later" base_path: "{ASSORTED}" model_platform: "tensorflow" }} }}'
    file.write_bytes(text.encode("utf-8-sig"))
    admin.reload(file)
    assert waiting.result() is None
    admin.reload({"other": ASSORTED})
    assert "blob" in admin.model("other").signatures
    with pytest.raises(NotFound):
        admin.model("later").predict({})


@pytest.mark.parametrize(
    ("config", "phrase"),
    [("models.config", "pass a pathlib.Path"), ("model_config_list { confg {} }", "confg"), ([], "A config is a dict")],
)
def test_bad_configs(admin, config, phrase):
    with pytest.raises(InvalidArgument, match=phrase):
        admin.reload(config)


def test_a_config_file_is_read_as_the_server_would_read_it(tmp_path):
    file, text = tmp_path / "models.config", '# café\rmodel_config_list { config { name: "%s" } }'
    file.write_bytes((text % "tea").encode("latin-1"))
    assert server_config(file).model_config_list.config[0].name == "tea"
    file.write_bytes((text % "café").encode("latin-1"))
    with pytest.raises(InvalidArgument, match=r"line 2: .*Save the file as UTF-8"):
        server_config(file)
