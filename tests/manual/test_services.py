"""monitoring.md, manager.md, loadgen.md, scaling.md, operators.md and collector.md."""

import json
import re
import shlex
import tomllib

import pytest

from narrows.model.replication import Lessons
from tests.analytics.test_catalog import engine
from tests.deploy.tools import tool
from tests.manual.blocks import PAGES, ROOT, block
from tests.manual.samples import assert_like, lines_of
from tests.support.live import eventually, metric, rows_of

STATUS = block("monitoring.md", "narrows status")
LOG_LINE = block("monitoring.md", "request_id")

PUT_POLICY = block("manager.md", "curl")
POLICY = block("manager.md", '"kind"')
LESSONS = block("manager.md", '"others"')
STEERING = block("manager.md", '"factor"')
USAGE = block("manager.md", '"usage"')
REPORTS = block("manager.md", '"reports"')

FACTORY = block("loadgen.md", "loadgen factory")
SCALE = block("scaling.md", "pipelines/scored")

OPERATORS = block("operators.md", "$ narrows operators")
ENTRY_POINT = block("operators.md", "entry-points")
OPERATOR = block("operators.md", "class Anomaly")
LABEL = block("operators.md", "LABEL")

SUBSCRIBE = block("collector.md", "mosquitto_pub")
SPARKPLUG = block("collector.md", "sparkplug:")
OPC_UA = block("collector.md", "opcua:")
KAFKA = block("collector.md", "key_tag")
DEAD_LETTERS = block("collector.md", "narrows_dead_letters")

ELSEWHERE = {
    block("collector.md", "open sesame"): (
        "tests/collector/test_logins.py::test_a_login_is_for_one_scheme_host_and_port"
    ),
}


__all__ = ["engine"]


@pytest.fixture(scope="module")
def cloud(shared_fleet):
    return shared_fleet.start("cloud", replication_window_s=1, steering_interval_s=1)


@pytest.fixture(scope="module")
def plant(shared_fleet, cloud):
    return shared_fleet.start("plant-a", parent=cloud)


def test_the_managers_answers(user, cloud, plant):
    user.at(cloud)
    assert_like(json.loads(user.sh(PUT_POLICY)), POLICY.value(), varying={"version"})

    def spec_of(kind):
        found = user.send("GET", f"/v1/resources/{kind}")["resources"]
        return found[0]["spec"] if found else {}

    user.send("PUT", "/v1/resources/link-policy/free", "{unmetered: true, rate_limit: 1gbit}")
    plant.client.write_lines("\n".join(f"valves,valve=v{n} open={n} {n}" for n in range(500)))
    plant.client.flush()
    eventually(lambda: rows_of(cloud, "FROM valves"))

    usage = eventually(lambda: user.send("GET", "/v1/usage")["usage"])
    assert_like({"usage": usage}, USAGE.value(), varying={"usage"})
    steered = {"plant-a": STEERING.value()["children"]["park-7"]}
    eventually(lambda: spec_of("replication-steering") == {"children": steered})
    others = eventually(lambda: spec_of("replication-lessons").get("others"))
    shown = Lessons.model_validate(LESSONS.value()).model_dump(exclude_defaults=True)
    assert shown == LESSONS.value()
    assert_like({name: others[name] for name in shown["others"]}, shown["others"], {"threshold"})
    user.send("DELETE", "/v1/resources/link-policy/free")

    (shown,) = REPORTS.value()["reports"]
    (report,) = eventually(lambda: user.send("GET", "/v1/reports")["reports"][1:])
    assert report.keys() >= shown.keys()
    for name, figures in shown["metrics"].items():
        assert report["metrics"][name].keys() >= figures.keys()


def test_status_and_the_log(user, cloud, plant):
    user.at(cloud)
    printed = user.sh(STATUS)
    columns = re.search(r"\| Column .*?\n\n", PAGES["monitoring.md"].read_text(), re.S)[0]
    (heading,) = (line for line in printed.splitlines() if line.startswith("Site  "))
    assert all(name in heading for name in re.findall(r"^\| (.*?) \|", columns, re.M)[1:])

    asked = {"json": {"sql": "SELECT 1"}, "headers": {"x-request-id": "5f0c9ab1"}}
    assert cloud.http.post(f"{cloud.url}/v1/query", **asked).headers["x-request-id"] == "5f0c9ab1"
    (line,) = eventually(lambda: [one for one in cloud.log().splitlines() if "5f0c9ab1" in one])
    assert_like(json.loads(line), LOG_LINE.value(), {"time", "elapsed_ms", "caller", "link_bytes"})


def test_every_component_that_can_be_degraded_is_explained():
    sources = [*ROOT.glob("shared/**/*.py"), *ROOT.glob("services/**/*.py")]
    code = "".join(path.read_text() for path in sources)
    reported = set(re.findall(r'health\.(?:report|watch|vital)\(\s*"([a-z-]+)"', code))
    firsts = "".join(re.findall(r"^\| (`.*?`) \|", PAGES["monitoring.md"].read_text(), re.M))
    assert len(reported) > 20
    assert reported <= set(re.findall("`(.*?)`", firsts))


def test_the_load_generator_beside_a_pipeline_that_scales(user, plant):
    """Together, since each mostly waits."""
    user.at(plant)
    generating = user.start(FACTORY)
    assert 'narrows_workers{box="model",pipeline="scored",state="ready"}' in user.sh(SCALE)
    eventually(lambda: rows_of(plant, "SELECT count(*) FROM scored") == [[30 * 500]])
    started = 'narrows_scaling_decisions_total{action="start"'
    assert metric(plant, started, "analytics") > 1
    user.send("DELETE", "/v1/pipelines/scored")

    assert generating.wait() == 0, generating.stderr
    assert "Failed: 0." in generating.stdout
    assert user.sql("SELECT count(*) FROM factory") == [[(5 * 60 + 20) * 1000]]


def test_an_operator_is_listed_and_runs(user, fleet, engine):
    packages = user.save("packages/plant_models.py", OPERATOR).parent
    points = tomllib.loads(ENTRY_POINT.text)["project"]["entry-points"]["narrows.operators"]
    info = "packages/plant_models-1.0.dist-info"
    user.save(f"{info}/METADATA", "Metadata-Version: 2.1\nName: plant-models\nVersion: 1.0\n")
    user.save(f"{info}/entry_points.txt", f"[narrows.operators]\nanomaly = {points['anomaly']}\n")
    name, label = shlex.split(LABEL.text.replace("\\\n", ""))[1].split("=")
    engine.images = [{"RepoTags": ["vision:2"], "Labels": {name: label}}]
    env = {"PYTHONPATH": str(packages)}
    site = user.at(fleet.start("plant", docker_hosts=engine.address, env=env))

    ((command, shown),) = OPERATORS.exchanges()
    assert lines_of(user.sh(command).strip()) == lines_of(shown)

    boxes = {"in": {"source": "fans", "columns": {"vibration": "double"}}}
    boxes["scored"] = {"python": "anomaly", "params": {"usual": 2}}
    pipeline = {"boxes": boxes, "outputs": {"out": {"stream": "scores"}}}
    user.send("PUT", "/v1/pipelines/scores", json=pipeline)
    site.client.write_lines("fans vibration=0.5")
    eventually(lambda: rows_of(site, "SELECT score FROM scores") == [[1.5]])


def test_subscriptions(user, plant):
    user.at(plant)
    broker = user.start(f"{tool('mosquitto')} -p {user.port(1883)}")
    eventually(lambda: " running" in broker.stderr)
    user.words = {"mqtt://127.0.0.1'": f"mqtt://127.0.0.1:{user.port(1883)}'"}
    user.words["mosquitto_pub"] = f"{tool('mosquitto_pub')} -h 127.0.0.1 -p {user.port(1883)}"

    def status_of(name):
        return user.send("GET", f"/v1/subscriptions/{name}")["status"]

    subscribing, rest = SUBSCRIBE.text.split("\n\n")
    watching, sending, asking = rest.splitlines()
    user.sh(subscribing)
    eventually(lambda: status_of("presses").get("connection") == "connected")
    assert json.loads(user.sh(watching))["status"]["connection"] == "connected"
    user.sh(sending)
    eventually(lambda: status_of("presses")["rows"])
    assert "2025-01-31T12:00:00Z a press-1 71" in lines_of(user.sh(asking))

    user.sh("mosquitto_pub -q 1 -t plant/a/press-1 -m '{torn'")
    ((_, place, _, row),) = eventually(lambda: rows_of(plant, DEAD_LETTERS.text))
    assert (place, json.loads(row)["payload"]) == ("plant/a/press-1", "{torn")

    user.send("PUT", "/v1/subscriptions/edge", SPARKPLUG)
    eventually(lambda: status_of("edge").get("connection") == "connected")
    # tests/collector has real servers for these. Here they are taken, and name what they dial.
    for name, spec, port in ("opc-ua", OPC_UA, 4840), ("kafka", KAFKA, 9092):
        user.send("PUT", f"/v1/subscriptions/{name}", spec)
        eventually(lambda n=name, p=port: str(user.port(p)) in (status_of(n).get("reason") or ""))
    for name in ("presses", "edge", "opc-ua", "kafka"):
        user.send("DELETE", f"/v1/subscriptions/{name}")
