"""The Compose and Kubernetes files, as their own tools resolve and validate them."""

import json
import os
import re
import subprocess
from importlib.metadata import version
from importlib.util import find_spec

import pytest
import yaml
from kubernetes_validate import validate

from tests.support.machine import CHECKOUT, require_tool

KUBERNETES_VERSION = "1.33"


def resolve_compose_services(*file_names, **variables):
    require_tool("docker-compose")
    files = [f"--file=deployments/{name}" for name in ("compose.yaml", *file_names)]
    environment = os.environ | {"VPP_PASSWORD": "password", "VPP_DATA": ""} | variables
    command = ["docker-compose", *files, "config", "--format=json"]
    return json.loads(subprocess.check_output(command, cwd=CHECKOUT, env=environment))["services"]


@pytest.fixture(scope="module")
def resources():
    require_tool("kubectl")
    output = subprocess.check_output(["kubectl", "kustomize", CHECKOUT / "deployments"])
    return list(yaml.safe_load_all(output))


def find_values(node, key):
    """Yield the value of `key` in every mapping nested in `node`."""
    if isinstance(node, dict):
        if key in node:
            yield node[key]
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from find_values(child, key)


def list_names(resources, kind):
    return {resource["metadata"]["name"] for resource in resources if resource["kind"] == kind}


def test_compose_builds_image_once():
    services = resolve_compose_services().values()
    [build] = [s["build"] for s in services if s.get("image") == "vpp" and "build" in s]
    assert (build["context"], build["dockerfile"]) == (str(CHECKOUT), "deployments/Dockerfile")


@pytest.mark.parametrize("path", ["", "data", "./my data/2021", "/srv/breaths"])
def test_compose_resolves_data_directory_from_repository_root(path):
    [volume] = resolve_compose_services(VPP_DATA=path)["worker"]["volumes"]
    assert (volume["type"], volume["source"]) == ("bind", str(CHECKOUT / (path or "data")))


def test_compose_reserves_gpus_only_with_override_file():
    assert not list(find_values(resolve_compose_services(), "devices"))
    ray = resolve_compose_services("compose.gpu.yaml")["ray"]
    assert ray["image"] == "vpp"
    assert list(find_values(ray, "capabilities")) == [["gpu"]]


def test_resources_and_ray_pods_match_kubernetes_schemas(resources):
    [cluster] = [resource for resource in resources if resource["kind"] == "RayCluster"]
    pods = [{"apiVersion": "v1", "kind": "Pod"} | pod for pod in find_values(cluster, "template")]
    assert len(pods) == 3
    for resource in [*pods, *(resource for resource in resources if resource is not cluster)]:
        validate(resource, KUBERNETES_VERSION, strict=True)


def test_kubernetes_references_resolve(resources):
    config_maps = [*find_values(resources, "configMapRef"), *find_values(resources, "configMap")]
    assert {reference["name"] for reference in config_maps} == list_names(resources, "ConfigMap")
    accounts = set(find_values(resources, "serviceAccountName"))
    assert accounts == list_names(resources, "ServiceAccount")
    assert set(find_values(resources, "image")) == {"REGISTRY/vpp:TAG", "postgres:17"}

    hosts = set(re.findall(r"(?://|@)(vpp-[a-z-]+)", json.dumps(resources)))
    assert hosts == list_names(resources, "Service") | {"vpp-head-svc"}  # which KubeRay creates
    pod_labels = list(find_values(resources, "labels"))
    selectors = [r["spec"]["selector"] for r in resources if r["kind"] == "Service"]
    assert all(labels in pod_labels for labels in selectors)
    assert all(labels in pod_labels for labels in find_values(resources, "matchLabels"))


def test_kubernetes_variables_are_defined_before_their_use(resources):
    for variables in find_values(resources, "env"):
        for index, variable in enumerate(variables):
            used_names = set(re.findall(r"\$\((\w+)\)", variable.get("value", "")))
            assert used_names <= {earlier["name"] for earlier in variables[:index]}


def test_deployment_files_match_ray_version_and_modules(resources):
    assert list(find_values(resources, "rayVersion")) == [version("ray")]
    commands = [*find_values([resources, resolve_compose_services()], "command")]
    modules = [command[2] for command in commands if command and command[:2] == ["python", "-m"]]
    assert len(modules) == 2
    assert all(map(find_spec, modules))
