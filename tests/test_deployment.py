"""The deployment files, as far as they can be checked without an engine or a cluster."""

import re

import pytest
import yaml
from typer.main import get_command

from tcn_service.cli.commands import app
from tcn_service.settings import KEYS_VARIABLE
from tests.processes import CHECKOUT

DEPLOY = CHECKOUT / "deploy"
MANIFESTS = sorted(DEPLOY.glob("kubernetes/*.yaml"))
COMPOSE = CHECKOUT / "docker-compose.yml"


def test_the_manifests_match_their_schemas_and_are_all_applied():
    schemas = pytest.importorskip("kubernetes_validate")
    listed = yaml.safe_load((DEPLOY / "kustomization.yaml").read_text())["resources"]
    assert sorted(DEPLOY / name for name in listed) == MANIFESTS
    for manifest in MANIFESTS:
        for resource in yaml.safe_load_all(manifest.read_text()):
            schemas.validate(resource, "1.37", strict=True)
            with pytest.raises(schemas.ValidationError):
                schemas.validate(resource | {"spec": {"misspelt": 1}}, "1.37", strict=True)


def test_every_variable_that_they_set_is_one_that_the_server_reads():
    known = {f"TCN_{option.name.upper()}" for option in get_command(app).commands["serve"].params}
    for file in [CHECKOUT / "Dockerfile", COMPOSE, DEPLOY / "kubernetes/service.yaml"]:
        named = set(re.findall(r"\bTCN_[A-Z_]+", file.read_text()))
        assert named
        assert named <= {*known, KEYS_VARIABLE}, file


def test_in_compose_a_server_answers_to_its_own_name():
    services = yaml.safe_load(COMPOSE.read_text())["services"]
    allowed = services["first"]["environment"]["TCN_ALLOW_HOST"].split(",")
    assert set(allowed) == services.keys() - {"train", "store"}


def test_compose_publishes_on_loopback_only_and_builds_targets_that_exist():
    services = yaml.safe_load(COMPOSE.read_text())["services"].values()
    ports = [port for service in services for port in service.get("ports", ())]
    assert {port.partition(":")[0] for port in ports} == {"127.0.0.1"}
    targets = {service["build"]["target"] for service in services if "build" in service}
    assert targets < set(re.findall(r" AS (\S+)", (CHECKOUT / "Dockerfile").read_text()))
