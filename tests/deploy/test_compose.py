"""What the Compose files promise, as `docker compose config` reads them. No engine is needed."""

import json
import os
import re
from collections import defaultdict
from importlib.metadata import entry_points
from pathlib import Path

import pytest
import yaml

from narrows.runtime.settings import Settings
from tests.deploy.tools import DEPLOY, REPOSITORY, SERVICES, SITES, run, succeed, tool

STACK, BOX = REPOSITORY / "docker-compose.yml", DEPLOY / "edge-box.yml"
BOX_NEEDS = {"NARROWS_SITE": "box", "NARROWS_TOKEN": "given-by-the-user"}
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


def compose(file):
    if run(tool("docker"), "compose", "version").returncode:
        pytest.skip("docker compose is not installed")
    return ["docker", "compose", "--env-file", os.devnull, "-f", file, "--profile", "*", "config"]


def config(file, **variables):
    return json.loads(succeed(*compose(file), "--format=json", **variables))


@pytest.fixture(scope="module")
def stack():
    return config(STACK)["services"]


@pytest.fixture(scope="module")
def containers(stack):
    return stack | config(BOX, **BOX_NEEDS)["services"]


def mounts(service, kind="volume"):
    return [mount for mount in service.get("volumes", ()) if mount["type"] == kind]


def users_of(stack, volume):
    return {name for name in stack if any(m["source"] == volume for m in mounts(stack[name]))}


def test_each_service_of_each_site_has_a_container_and_a_volume_of_its_own(stack):
    for site in SITES:
        for service in SERVICES:
            name = f"{site}-{service}"
            assert stack[name]["command"] == ["serve", "--services", service]
            assert stack[name]["environment"]["NARROWS_SITE"] == site
            assert stack[name]["networks"][site]["aliases"] == [service]
            assert [m["source"] for m in mounts(stack[name]) if m["target"] == "/data"] == [name]
            assert users_of(stack, name) == {name}


def test_every_service_is_deployed_scraped_and_told_of_the_others_and_the_outside():
    assert entry_points(group="narrows.services").names == set(SERVICES)
    (job,) = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"cloud-{name}:8420" for name in SERVICES]}]
    given = {"NARROWS_OUTSIDE_ADDRESSES": "*.plant.example"}
    wanted = given | {f"NARROWS_{name.upper()}_URL": f"http://{name}:8420" for name in SERVICES}
    stack = config(STACK, **given)["services"]
    for site in SITES:
        for service in SERVICES:
            assert wanted.items() <= stack[f"{site}-{service}"]["environment"].items()


def test_only_the_brokers_join_the_sites_and_only_through_a_wan(stack):
    members = defaultdict(set)
    for name, service in stack.items():
        assert len(service.get("networks", {}).keys() & SITES) <= 1
        assert service.get("network_mode", "none") == "none"
        for network in service.get("networks", ()):
            members[network].add(name)
    assert {network: names for network, names in members.items() if network not in SITES} == {
        "uplink-a": {"edge-a-broker", "wan-a"},
        "uplink-b": {"edge-b-broker", "wan-b"},
        "internet": {"wan-a", "wan-b", "cloud-proxy"},
        "flink": {"flink-jobmanager", "flink-taskmanager", "cloud-analytics", "kafka"},
    }
    for edge in ("edge-a", "edge-b"):
        assert all(name.startswith(edge) for name in members[edge])
        assert stack[f"{edge}-broker"]["environment"]["NARROWS_PARENT"].startswith("https://")


def test_a_site_has_one_port_for_http_and_one_for_postgres_and_all_are_on_loopback(containers):
    ports = {
        name: [port["host_ip"] for port in service["ports"]]
        for name, service in containers.items()
        if "ports" in service
    }
    fronts = [*(f"{site}-{name}" for site in SITES for name in ("proxy", "postgres")), "grafana"]
    assert ports == {name: ["127.0.0.1"] for name in fronts} | {"narrows": ["127.0.0.1"] * 2}


def test_no_container_is_root_or_may_become_it(containers):
    for name, service in containers.items():
        assert int(service["user"].partition(":")[0]) > 0, name
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"]), name
        assert service["security_opt"] == ["no-new-privileges:true"], name
        assert not service.keys() & {"privileged", "cap_add"}, name


def test_every_server_has_a_health_check_and_restarts(containers):
    assert "\nHEALTHCHECK " in DOCKERFILE
    for name, service in containers.items():
        if name not in ("secrets", "enrol") and not name.endswith("-traffic"):
            check = service.get("healthcheck")
            assert check["test"] if check else service["image"] == "narrows:local", name
            assert service["restart"] == "unless-stopped", name


def test_every_image_is_pinned_and_can_be_replaced(containers):
    def images(services):
        bases = {i for s in services.values() if "build" in s for i in s["build"]["args"].values()}
        return bases | {service["image"] for service in services.values()}

    pulled = images(containers) - {"narrows:local", "narrows-flink:local"}
    assert [image for image in pulled if not re.search(r":v?\d+\.\d+\.\d+", image)] == []
    assert re.search(r"ARG PYTHON_IMAGE=(\S+)", DOCKERFILE)[1] in pulled

    names = ("narrows", "python", "nginx", "kafka", "redis", "prometheus", "grafana")
    names += ("narrows_flink", "flink", "maven")
    replaced = config(STACK, **{f"{name.upper()}_IMAGE": f"mirror/{name}" for name in names})
    assert images(replaced["services"]) == {f"mirror/{name}" for name in names}


def test_flink_is_a_profile_whose_nodes_share_the_folder_of_checkpoints(stack):
    settings = yaml.safe_load((DEPLOY / "flink/conf/config.yaml").read_text())
    nodes = {name: one for name, one in stack.items() if one.get("profiles") == ["flink"]}
    assert nodes.keys() == users_of(stack, "flink") == {"flink-jobmanager", "flink-taskmanager"}
    for node in nodes.values():
        assert [f"file://{m['target']}" for m in mounts(node)] == [
            settings["execution.checkpointing.dir"]
        ]
    address = f"http://{settings['jobmanager.rpc.address']}:{settings['rest.port']}"
    assert stack["cloud-analytics"]["environment"]["NARROWS_FLINK_URL"] == address
    awaited = nodes["flink-taskmanager"]["depends_on"]["flink-jobmanager"]
    assert awaited["condition"] == "service_healthy"


def test_flinks_image_is_changed_as_root_since_the_official_one_has_its_own_user():
    last_stage = (DEPLOY / "flink/Dockerfile").read_text().rpartition("\nFROM ")[2]
    steps = re.findall(r"^(USER .*|RUN)", last_stage, re.MULTILINE)
    assert steps == ["USER root", "RUN", "USER 9999:9999"]


def test_every_secret_comes_from_a_file_in_a_volume(stack):
    named = [
        (name, key, value)
        for name, service in stack.items()
        for key, value in service.get("environment", {}).items()
        if re.search("TOKEN|PASSWORD|SECRET", key)
    ]
    assert len(named) > len(SITES) * len(SERVICES)
    for name, key, value in named:
        assert key.endswith("_FILE"), (name, key)
        assert str(Path(value).parent) in [m["target"] for m in mounts(stack[name])], (name, key)


def test_a_secret_is_mounted_only_where_it_is_needed(stack):
    def readers(volume):
        return users_of(stack, volume) - {"secrets", "enrol"}

    assert users_of(stack, "authority") == {"secrets"}
    assert readers("redis-secrets") == {"redis", "cloud-manager", "cloud-controller"}
    on_the_bus = ("datastore", "broker", "manager", "analytics")
    assert readers("kafka-secrets") == {"kafka", *(f"cloud-{name}" for name in on_the_bus)}
    for owner in (*SITES, "prometheus", "grafana"):
        assert all(name.startswith(owner) for name in readers(f"{owner}-secrets"))
    for name in stack.keys() - {"secrets", "enrol"}:
        secrets = [m for m in mounts(stack[name]) if m["target"].startswith("/secrets")]
        assert all(mount.get("read_only") for mount in secrets), name


def test_the_image_owns_each_folder_that_a_secret_is_written_to(stack):
    owned = re.search(r"cd /secrets.*\n.*-g narrows (.*)", DOCKERFILE)[1].split()
    written = {m["target"] for name in ("secrets", "enrol") for m in mounts(stack[name])}
    assert written == {f"/secrets/{name}" for name in owned}


def test_every_variable_is_a_setting_and_every_mounted_path_exists(containers):
    keys = {key for service in containers.values() for key in service.get("environment", ())}
    ours = {key.removeprefix("NARROWS_") for key in keys if key.startswith("NARROWS_")}
    assert {key.removesuffix("_FILE").lower() for key in ours} - {*Settings.model_fields} == {"url"}
    sources = [m["source"] for service in containers.values() for m in mounts(service, "bind")]
    assert {Path(source).exists() for source in sources} == {True}


@pytest.mark.parametrize("missing", BOX_NEEDS)
def test_the_box_has_no_default_name_or_token(missing):
    done = run(*compose(BOX), **{key: value for key, value in BOX_NEEDS.items() if key != missing})
    assert done.returncode != 0
    assert missing in done.stderr
