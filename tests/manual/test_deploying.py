"""compose.md, backends.md and flink.md: what can be checked with no engine and no cluster."""

import json
import re

import yaml

from narrows.backends.state.redis import RedisStore
from narrows.model.pipelines import Pipeline
from tests.deploy.test_compose import BOX, STACK, compose
from tests.deploy.tools import SERVICES, succeed, tool
from tests.manual.blocks import block, blocks_of

OVERRIDE = block("compose.md", "NARROWS_COLLECTOR_LOGINS")
EDGE_BOX = block("compose.md", "box.env")
DURABLE_REDIS = block("backends.md", "appendonly")
SCRAPING = block("backends.md", "scrape_configs")
FLINK_PIPELINE = block("flink.md", "runner: flink")
BOX_IN_AN_IMAGE = block("scaling.md", "plant-models:1")

ELSEWHERE = {
    block("backends.md", "ACL SETUSER"): (
        "tests/narrows/backends/test_redis.py::"
        "test_the_documented_acl_is_enough_and_holds_to_one_site"
    ),
}

IMAGES = "Needs an engine and images. deploy/offline/check.sh takes the same steps."
NOT_RUN = {
    block("compose.md", "--profile traffic"): IMAGES,
    block("compose.md", "--profile flink"): IMAGES,
    block("compose.md", "cloud-proxy"): IMAGES,
    block("compose.md", "wan silence"): IMAGES,
    block("compose.md", "deploy.check"): IMAGES,
    block("scaling.md", "FROM narrows:local"): "Needs an engine, and the site's image.",
    block("scaling.md", "deploy.offline.scaling"): "Minutes of measuring, partly as root.",
    block("backends.md", "kafka-acls.sh"): "Kafka's jars come without its scripts.",
    block("backends.md", ".ci/install"): "CI has run these before any test.",
    block("flink.md", "FLINK_HOME"): "Needs Flink's distribution, where CI has only its jars.",
}


def test_the_containers_and_profiles_that_are_named_exist():
    stack = json.loads(succeed(*compose(STACK), "--format=json"))["services"]
    commands = "".join(one.text for one in blocks_of("compose.md"))
    assert set(re.findall(r"(?:exec(?: -T)?|--scale) ([\w-]+)", commands)) <= stack.keys()
    profiles = {profile for one in stack.values() for profile in one.get("profiles", ())}
    assert set(re.findall(r"--profile (\w+)", commands)) == profiles


def test_the_override_gives_a_collector_its_logins(tmp_path):
    (override := tmp_path / "override.yml").write_text(OVERRIDE.text)
    merged = succeed(*compose(STACK)[:-1], "-f", override, "config", "--format=json")
    collector = json.loads(merged)["services"]["edge-a-collector"]
    assert collector["environment"]["NARROWS_COLLECTOR_LOGINS"] == "/logins/logins.yml"
    assert {"/data", "/logins"} <= {mount["target"] for mount in collector["volumes"]}


def test_the_edge_box_takes_each_variable(user):
    tool("openssl")
    user.sh(EDGE_BOX.text.partition("docker compose")[0])
    given = user.folder / "box.env"
    merged = succeed(*compose(BOX)[:-1], "--env-file", given, "config", "--format=json")
    (box,) = json.loads(merged)["services"].values()
    variables = dict(line.split("=") for line in given.read_text().splitlines())
    assert variables.pop("BOX_TLS_DIR") in [mount["source"] for mount in box["volumes"]]
    assert box["environment"].items() >= variables.items()


async def test_redis_as_it_is_advised_draws_no_warning(start_redis, caplog):
    options = [word for line in DURABLE_REDIS.text.splitlines() for word in f"--{line}".split()]
    store = RedisStore(start_redis(*options).url, "plant-a")
    await store.check()
    await store.close()
    assert caplog.records == []


def test_prometheus_takes_the_job_which_has_every_service(user):
    user.save("etc/prometheus/narrows-token", "a token")
    user.save("prometheus.yml", SCRAPING)
    assert "SUCCESS" in user.sh(f"{tool('promtool')} check config prometheus.yml")
    (job,) = SCRAPING.value()["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"{name}:8420" for name in SERVICES]}]


def test_the_pipelines_for_flink_and_for_an_image_are_well_formed():
    """Running them takes a cluster or an engine, as in tests/analytics."""
    hot = yaml.safe_load(FLINK_PIPELINE.text.split("'")[1])
    assert Pipeline.model_validate(hot).runner == "flink"
    boxes = {"in": {"source": "fans"}} | BOX_IN_AN_IMAGE.value()
    scored = Pipeline.model_validate({"boxes": boxes, "outputs": {"out": {"stream": "scores"}}})
    assert scored.boxes["scored"].image == "plant-models:1"
