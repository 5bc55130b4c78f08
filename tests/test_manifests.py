"""What can be checked of `cluster/` and `prefect.yaml` without Docker, Kubernetes or a cloud."""

import json
import re
from importlib import resources
from pathlib import Path

import jsonschema
import pytest
import yaml

from fscil.version import VERSION

ROOT = Path(__file__).parents[1]


def load(name):
    return list(yaml.safe_load_all((ROOT / name).read_text()))


def test_the_launcher_config_fits_rays_schema():
    schema = json.loads(resources.files("ray").joinpath("autoscaler/ray-schema.json").read_text())
    jsonschema.validate(*load("cluster/ray-launcher.yaml"), schema)


def test_compose_has_no_default_secret_and_publishes_only_on_loopback():
    for service in load("cluster/compose.yaml")[0]["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        for name, value in service["environment"].items():
            assert not re.search("PASSWORD|SECRET|TOKEN|AUTH_STRING|CONNECTION", name) or re.search(
                r"\$\{\w+:\?", value
            )


def test_every_kuberay_container_uses_the_token():
    spec = load("cluster/kuberay.yaml")[0]["spec"]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        for container in group["template"]["spec"]["containers"]:
            assert {"name": "RAY_AUTH_MODE", "value": "token"} in container["env"]


@pytest.mark.parametrize("name", ["Dockerfile", "compose.yaml", "kuberay.yaml"])
def test_images_carry_the_packages_version(name):
    assert set(re.findall(r"fscil:(\d[\d.]+\d)", (ROOT / "cluster" / name).read_text())) == {VERSION}


def test_prefect_yaml_names_the_flows_and_their_parameters():
    from prefect.flows import load_flow_from_entrypoint

    deployments = load("prefect.yaml")[0]["deployments"]
    flows = [load_flow_from_entrypoint(deployment["entrypoint"]) for deployment in deployments]
    assert [flow.name for flow in flows] == ["fscil-stream", "fscil-edit", "fscil-benchmark", "fscil-sweep"]
    for flow, deployment in zip(flows, deployments, strict=True):
        assert deployment["parameters"].keys() <= flow.parameters.properties.keys()
