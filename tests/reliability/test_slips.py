"""An operator's slips on disk, at start-up and after it, beside a good model whose callers must notice nothing."""

import shutil

import grpc
import numpy as np
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

import salver
from tests.reliability.faults_support import checked_traffic, over_rest, status, write_good_model
from tests.rollout.models import ADMIN, TOKEN
from tests.support.server import PATIENCE, Server, eventually
from tests.support.service import config_text, entry
from tests.support.tiny_models import copy_at_once, remove_at_once, write_scaler

POLICIES = {
    "damaged": 'version_labels { key: "next" value: 3 }',
    "begun": "",
    "hopeless": "",
    "absent": "",
    "tagged": "",
    "together": "",
    "pair": "model_version_policy { latest { num_versions: 2 } }",
    "emptied": "model_version_policy { all {} }",
}
SERVING, NOT_SERVING = HealthCheckResponse.SERVING, HealthCheckResponse.NOT_SERVING


def write_damaged(folder):
    draft = write_scaler(folder.with_name("damaging"), 0)
    (draft / "saved_model.pb").write_text("<html>Not found</html>")
    draft.rename(folder)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Version N of each answers N."""
    models = tmp_path_factory.mktemp("slips")
    write_good_model(models)
    for path in ("damaged/1", "damaged/2", "begun/3", "together/1", "pair/1", "pair/2", "emptied/1", "emptied/2"):
        write_scaler(models / path, int(path[-1]))
    for path in ("damaged/3", "damaged/4", "hopeless/1"):
        write_damaged(models / path)
    (models / "begun/4").mkdir()
    write_scaler(models / "tagged/v0.1", 1)
    entries = (entry(name, models / name, more) for name, more in {"good": "", **POLICIES}.items())
    (models / "models.config").write_text(config_text(*entries))
    return models


@pytest.fixture(scope="module")
def shared_server(models):
    with Server(f"--model_config_file={models}/models.config", "--engine=tensorflow") as server:
        server.at_start = server.http.get("/v1/models").json()["models"]
        yield server


@pytest.fixture
def server(shared_server):
    with checked_traffic(shared_server):
        yield shared_server
    assert "Traceback" not in shared_server.log


def missing(server, start, path="/readyz", **options):
    """The lines of a readiness check that begin so."""
    lines = server.http.get(path, **options).raise_for_status().json()["missing"]
    return " ".join(line for line in lines if line.startswith(start))


def health(server, name, **options):
    return HealthStub(server.channel).Check(HealthCheckRequest(service=name), timeout=PATIENCE, **options).status


def test_the_ports_open_with_the_newest_version_that_works_of_each_model(server):
    assert server.at_start == ["begun", "damaged", "emptied", "good", "pair", "together"]
    assert (over_rest(server, "damaged"), over_rest(server, "begun")) == (2, 3)


@pytest.mark.parametrize("path", ["/readyz", "/v2/health/ready"])
def test_readiness_says_what_is_missing(server, path):
    for start, phrase in {
        "Model damaged, version 4": "not a whole SavedModel",
        "Model damaged, label next": "version 3, which is not serving",
        "Model begun, version 4": "missing saved_model.pb",
        "Model hopeless, version 1": "not a whole SavedModel",
        "Model tagged": "whole number",
    }.items():
        assert phrase in missing(server, start, path)
    assert not missing(server, "Model good", path)
    assert server.http.get("/readyz/all").status_code == 503


def test_a_model_with_no_folder_is_reported_until_it_has_one(server, models):
    assert "Could not find base path" in missing(server, "Model absent")
    assert "Could not find base path" in server.http.get("/v1/models/absent").json()["error"]
    index = {each["name"]: each for each in server.http.post("/v2/repository/index").json()}
    assert "Could not find base path" in index["absent"]["reason"]
    assert [health(server, name) for name in ("", "good", "absent")] == [SERVING, SERVING, NOT_SERVING]
    watch = HealthStub(server.channel).Watch(HealthCheckRequest(service="absent"), timeout=PATIENCE)
    assert next(watch).status == NOT_SERVING
    write_scaler(models / "absent/1", 1)
    assert next(watch).status == SERVING and not missing(server, "Model absent")
    watch.cancel()


def test_a_folder_that_is_named_like_a_version_is_told_the_rule(server, models):
    error = server.http.get("/v1/models/tagged").json()["error"]
    assert "is a whole number" in error and "tagged/v0.1" in error and "one level down" not in error
    (models / "begun/V5").mkdir()
    eventually(lambda: "Ignoring V5 in the base path of servable begun" in server.log)


def test_a_good_version_that_arrives_with_a_damaged_one_serves(server, models):
    for name, good in {"together": 2, "pair": 3}.items():
        write_damaged(models / name / str(good + 1))
        write_scaler(models / name / str(good), good)
    eventually(lambda: (over_rest(server, "together"), over_rest(server, "pair")) == (2, 3))
    eventually(lambda: status(server, "pair", 1)[0] == "END")
    assert over_rest(server, "pair/versions/2") == 2
    assert server.log.count("Loading servable version {name: pair version: 2}") == 1  # it never gave up its place


def test_an_emptied_base_path_serves_on(server, models, tmp_path):
    base = models / "emptied"
    shutil.copytree(base, tmp_path / "copy")
    for version in ("1", "2"):
        shutil.rmtree(base / version)
    eventually(lambda: "No versions of servable emptied" in missing(server, "Model emptied"))
    assert [over_rest(server, f"emptied/versions/{version}") for version in (1, 2)] == [1, 2]
    base.rmdir()
    eventually(lambda: "Could not find base path" in missing(server, "Model emptied"))
    copy_at_once(tmp_path / "copy", base)
    eventually(lambda: not missing(server, "Model emptied"))
    assert "Unloading servable version {name: emptied" not in server.log


def test_holds_and_rollbacks_outlast_a_restart_and_a_stray_folder_gets_a_status(tmp_path):
    models = write_good_model(tmp_path / "models").parent
    for path in ("held/1", "rolled/1", "rolled/2"):
        write_scaler(models / path, int(path[-1]))
    (models / "keras").mkdir()
    (models / "keras/model.h5").touch()
    flags = models, "--guard_rollouts", "--engine=tensorflow"
    environment = ADMIN | {"SALVER_CACHE_DIR": str(tmp_path / "cache"), "SALVER_STATE_DIR": str(tmp_path / "state")}
    with Server(*flags, env=environment) as server, checked_traffic(server):
        advice = "Convert model.h5 with `salver export`"
        assert advice in server.log and advice in server.http.get("/v1/models/keras").json()["error"]
        assert over_rest(server, "held") == 1
        write_scaler(models / "held/2", np.nan)
        with salver.Client(server.url, token=TOKEN) as client:
            client.add_model("rolled", versions=[1])
        eventually(lambda: "Held back" in status(server, "held", 2)[1] and over_rest(server, "rolled") == 1)

    shutil.rmtree(tmp_path / "cache")
    copy = shutil.copytree(models / "held/2", tmp_path / "copy", copy_function=shutil.copyfile)
    (copy / "saved_model.pb").chmod(0o400)
    remove_at_once(models / "held/2")
    copy.rename(models / "held/2")
    write_scaler(models / "new/1", 1)  # which is no change to the config
    with Server(*flags, env=environment | {"SALVER_AUTH_TOKEN": "dummy"}) as server:
        assert missing(server, "") == "Something is not serving. Send the token to see what."
        with pytest.raises(grpc.RpcError, match="There is no service"):
            health(server, "keras")
        assert health(server, "keras", metadata=[("authorization", "Bearer dummy")]) == NOT_SERVING
        server.http.headers["authorization"] = "Bearer dummy"
        assert "Held back: output y is NaN" in missing(server, "Model held, version 2")
        assert [over_rest(server, name) for name in ("held", "rolled", "new")] == [1, 1, 1]
        assert "Keeping the admin API's changes to rolled" in server.log
