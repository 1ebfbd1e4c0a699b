"""The image's entrypoint, as a process, and what the Dockerfile promises. No Docker engine is involved."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import grpc
import pytest
import yaml

from tests.server.support import RELOAD, call, reload_request
from tests.support.paths import ROOT
from tests.support.server import PATIENCE, Server
from tests.support.tiny_models import write_scaler

ENTRYPOINT = ROOT / "deploy/tf_serving_entrypoint.sh"
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text("utf-8")


def container(*arguments, **variables):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    flags = (*arguments, "--host=127.0.0.1", "--engine=tensorflow")
    return Server(*flags, command=[ENTRYPOINT], env=path | variables)


def secrets_of(spec):
    """As Kubernetes fills them in, from a secret whose values are `dummy-` and their keys."""
    references = {each["name"]: each["valueFrom"]["secretKeyRef"] for each in spec["env"] if "valueFrom" in each}
    assert not any(reference.get("optional") for reference in references.values())
    return {name: f"dummy-{reference['key']}" for name, reference in references.items()}


def check_tokens_and_log_in(server):
    assert server.http.get("/v1/models").status_code == 401
    assert call(server.channel, RELOAD, reload_request()) is grpc.StatusCode.UNAUTHENTICATED
    assert server.http.get("/admin/v1/config", headers={"authorization": "Bearer dummy-admin"}).status_code == 200
    server.http.headers["authorization"] = "Bearer dummy-auth"
    assert server.http.get("/admin/v1/config").status_code == 403


def test_without_variables_it_passes_upstreams_flags_and_then_its_own_arguments(tmp_path):
    recorder = tmp_path / "tensorflow_model_server"
    recorder.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    recorder.chmod(0o755)
    done = subprocess.run([ENTRYPOINT, "--a=b c", "*"], env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    upstreams = ["--port=8500", "--rest_api_port=8501", "--model_name=model", "--model_base_path=/models/model"]
    assert done.stdout.splitlines() == [*upstreams, "--a=b c", "*"]


def test_the_manifests_pod_serves_answers_its_probes_and_stops_at_sigterm(tmp_path):
    deployment = next(yaml.safe_load_all((ROOT / "deploy/kubernetes/salver.yaml").read_text("utf-8")))
    (pod,) = deployment["spec"]["template"]["spec"]["containers"]
    write_scaler(tmp_path / "my models/模型/1", 2)
    variables = {"MODEL_BASE_PATH": str(tmp_path / "my models"), "MODEL_NAME": "模型", **secrets_of(pod)}
    with container(*pod["args"], **variables) as server:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert server.http.get(pod[probe]["httpGet"]["path"]).status_code == 200
        check_tokens_and_log_in(server)
        assert server.predict("模型", instances=[2.0]).json() == {"predictions": [4.0]}
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        assert "Shutting down" in server.log


def test_kserves_arguments_override_the_variables(tmp_path):
    (runtime,) = yaml.safe_load((ROOT / "deploy/kserve/runtime.yaml").read_text("utf-8"))["spec"]["containers"]
    write_scaler(tmp_path / "1", 3)
    words = [word.replace("{{.Name}}", "flowers").replace("/mnt/models", str(tmp_path)) for word in runtime["args"]]
    with container(
        *(word for word in words if "port=" not in word), MODEL_NAME="absent", **secrets_of(runtime)
    ) as server:
        check_tokens_and_log_in(server)
        assert server.predict("flowers", instances=[1.0]).json() == {"predictions": [3.0]}
        tensor = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1.0]}
        reply = server.http.post("/v2/models/flowers/infer", json={"inputs": [tensor]})
        assert reply.json()["outputs"][0]["data"] == [3.0]
        assert "unknown argument" not in server.log


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_each_image_installs_extras_that_exist_and_drops_root(target):
    stage = re.search(rf"^FROM common AS {target}\n(.*?)(^FROM|\Z)", DOCKERFILE, re.DOTALL | re.MULTILINE)[1]
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    assert (
        set(
            re.search(r"\.whl\)\[(.*?)\]", stage)[1]
            .replace("${EXTRAS}", re.search("ARG EXTRAS=(.*)", stage)[1])
            .split(",")
        )
        <= extras.keys()
    )
    assert re.findall(r"^USER (.*)", stage, re.MULTILINE) == ["10001"]


def test_whatever_the_dockerfile_copies_exists_and_is_in_its_context():
    copies = re.findall(r"^COPY (?:--\S+ )?(.*) \S+$", DOCKERFILE, re.MULTILINE)
    sources = {source for line in copies for source in line.split()}
    assert sources == set(re.findall(r"^!(.*)", (ROOT / "deploy/Dockerfile.dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / source).exists() for source in sources)
