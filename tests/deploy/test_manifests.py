"""The manifests, against Kubernetes' and KServe's own schemas. No cluster is involved."""

import os
from pathlib import Path

import jsonschema
import pytest
import yaml
from kubernetes_validate import validate
from kubernetes_validate.utils import ValidationError, latest_version

from tests.support.paths import ROOT

OLDEST = "1.30"  # the first where a `sleep` hook works by default
RESOURCES = {
    resource["kind"]: resource
    for path in ("kubernetes/salver.yaml", "kserve/runtime.yaml")
    for resource in yaml.safe_load_all((ROOT / "deploy" / path).read_text("utf-8"))
}
RUNTIME = RESOURCES.pop("ServingRuntime")


def pod_of(containers):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": containers}}


@pytest.mark.parametrize("version", [OLDEST, latest_version()])
@pytest.mark.parametrize("kind", RESOURCES)
def test_a_resource_fits_its_schema(kind, version):
    assert validate(RESOURCES[kind], version, strict=True)


def test_the_runtimes_container_fits_its_schema_and_a_misspelt_field_would_not():
    (container,) = RUNTIME["spec"]["containers"]
    assert validate(pod_of([container]), latest_version(), strict=True)
    with pytest.raises(ValidationError):
        validate(pod_of([container | {"argz": []}]), latest_version(), strict=True)


@pytest.mark.skipif("KSERVE_CRD" not in os.environ, reason="set KSERVE_CRD to serving.kserve.io_servingruntimes.yaml")
def test_the_runtime_fits_kserves_schema():
    definition = yaml.safe_load(Path(os.environ["KSERVE_CRD"]).read_text("utf-8"))["spec"]
    schemas = {f"{definition['group']}/{entry['name']}": entry["schema"] for entry in definition["versions"]}
    schema = schemas[RUNTIME["apiVersion"]]["openAPIV3Schema"]
    jsonschema.validate(RUNTIME, schema)
    assert RUNTIME["spec"].keys() <= schema["properties"]["spec"]["properties"].keys()


def test_the_resources_refer_to_each_other():
    deployment = RESOURCES["Deployment"]
    template = deployment["spec"]["template"]
    (container,) = template["spec"]["containers"]
    labels, service = template["metadata"]["labels"], RESOURCES["Service"]["spec"]
    assert service["selector"] == RESOURCES["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert {port["targetPort"] for port in service["ports"]} == {port["name"] for port in container["ports"]}
    assert RESOURCES["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    assert [mount["name"] for mount in container["volumeMounts"]] == [v["name"] for v in template["spec"]["volumes"]]
