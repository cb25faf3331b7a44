"""Subscriptions as resources: who may put which, and what starts and stops them."""

import re
import socket
import subprocess
import sys

import pytest

from tests.collector.plant import Plant, all_once, first, numbered
from tests.support.live import degraded, eventually

MQTT = "mqtt: {url: 'mqtt://HERE', topics: a}"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("stream: s", "give one of mqtt"),
        (MQTT, "give the stream"),
        (f"stream: Narrows_Links\n{MQTT}", "the site's own"),
        (f"stream: s\nformat: lines\n{MQTT}", "measurement is its stream"),
        (f"format: lines\non_demand: true\n{MQTT}", "needs the measurements"),
        (f"stream: s\nformat: value\ntags: a\n{MQTT}", "tags does not apply to the format value"),
        (f"stream: s\ntimezone: Mars\n{MQTT}", "not a time zone"),
        (f"stream: s\ntime_format: '%Q'\n{MQTT}", "time_format has %Q"),
        ("stream: s\nmqtt: {url: 'mqtt://u:hunter2@HERE', topics: a}", "collector_logins"),
        ("stream: s\nmqtt: {url: 'mqtt://HERE', password: hunter2}", "collector_logins"),
        ("stream: s\nmqtt: {url: 'HERE', topics: a}", "mqtt://"),
        ("stream: s\nmqtt: {url: 'mqtt://HERE', topics: 'a/b+'}", "whole level"),
        ("stream: s\nmqtt: {url: 'mqtt://HERE', topics: 'a/{time}'}", "reserved"),
        ("stream: s\nmqtt: {url: 'mqtt://HERE', topics: ['a/#', '+/b']}", "overlap"),
        ("stream: s\nmqtt: {url: 'mqtt://HERE', topics: ['a/{x}', 'b/{X}']}", "letter case"),
        ("stream: s\nformat: value\nmqtt: {url: 'mqtt://HERE', topics: '{Text}'}", "fields of"),
        ("stream: s\nmqtt: {url: 'mqtt://localhost:PORT', topics: a}", "outside_addresses"),
        ("stream: s\nopcua: {url: 'opc.tcp://HERE', nodes: Speed}", "not a node id"),
    ],
)
def test_a_wrong_subscription(guarded, body, words):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        body = body.replace("HERE", "127.0.0.1:PORT").replace(
            "PORT", str(listener.getsockname()[1])
        )
        answer = guarded.call("PUT", "wrong", content=body)
    assert answer.status_code in (400, 403)
    assert words in answer.json()["detail"]
    assert "hunter2" not in answer.text


@pytest.fixture(scope="module")
def guarded(shared_fleet):
    return Plant(shared_fleet.start("guarded", token="root", outside_addresses="127.0.0.1"))


def test_only_an_admin_has_subscriptions(guarded):
    token = guarded.site.create_token("most", "read", "write", "control")
    for method, name in (("GET", ""), ("PUT", "s"), ("DELETE", "s")):
        answer = guarded.call(method, name, headers={"authorization": f"Bearer {token}"})
        assert answer.status_code == 403


def test_requirements_start_and_stop_it_and_the_manager_may_be_down(plant, mosquitto, publisher):
    def sessions_ended():
        return len(re.findall(r"as narrows\w+ \(p5, c1", mosquitto.log.read_text()))

    source = {"url": mosquitto.url, "topics": "plant/demanded"}
    plant.put("demanded", stream="Demanded", on_demand=True, mqtt=source)
    plant.until("demanded", connection="idle", saying="no requirement")
    for name in ("one", "other"):
        plant.put_resource("requirement", name, stream="demanded", resolution="1h")
    plant.until("demanded", connection="connected")
    plant.delete_resource("requirement", "one")

    plant.site.kill("manager")
    plant.site.kill("collector")
    publisher.send("plant/demanded", *numbered(range(10)))
    collector = plant.site._server("collector")
    collector.process = plant.site._launch(collector)
    plant.expect(all_once("demanded"), first(10))

    plant.site.restart()
    before = sessions_ended()
    plant.delete_resource("requirement", "other")
    plant.until("demanded", connection="idle")
    eventually(lambda: sessions_ended() > before)
    publisher.send("plant/demanded", *numbered([1000]))
    plant.put_resource("requirement", "one", stream="demanded", resolution="1h")
    plant.until("demanded", connection="connected")
    publisher.send("plant/demanded", *numbered([10]))
    plant.expect(all_once("demanded"), first(11))


def test_a_parent_plans_it_under_a_permit_and_requires_it(fleet, mosquitto, publisher, logins):
    def state(wanted):
        sites = cloud.http.get(f"{cloud.url}/v1/fleet/sites").json()["sites"]
        return sites[0]["state"] == wanted and sites[0]

    cloud = fleet.start("cloud")
    site = fleet.start("park", parent=cloud, parent_may="resources", collector_logins=logins.path)
    park = Plant(site)
    plan = f"""
    - select: all
      resources:
        subscription:
          wind:
            stream: wind
            on_demand: true
            mqtt: {{url: '{mosquitto.url}', topics: 'plant/wind/{{turbine}}'}}
          elsewhere:
            stream: other
            mqtt: {{url: '{mosquitto.url.replace("127.0.0.1", "localhost")}', topics: 'plant/#'}}
    """
    cloud.http.put(f"{cloud.url}/v1/fleet/plan", content=plan).raise_for_status()
    assert "`react`" in eventually(lambda: state("refused"))["reason"]
    site.stop()
    site.restart(parent_may="resources,react")
    eventually(lambda: state("applied"))
    # It is the same broker under another name, to which the site's password does not go.
    park.until("elsewhere", connection="disconnected", saying="Not authorized")
    park.until("wind", connection="idle")

    Plant(cloud).put_resource("requirement", "wind", stream="wind", resolution="1h")
    park.until("wind", connection="connected")
    publisher.send("plant/wind/t1", *numbered(range(3)))
    Plant(cloud).expect(all_once("wind"), first(3))
    park.put_resource("privacy", "wind", stream="wind", granularity="1d")
    park.until("wind", connection="idle")

    site.stop()
    site.restart(outside_addresses="127.0.0.1")
    assert park.until("elsewhere", state="failed")["error"].startswith("This site may not reach")
    assert "outside_addresses" in degraded(site)["subscriptions"]


def test_an_idle_collector_imports_nothing_heavy():
    program = "import sys, narrows_collector.service; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"pyarrow", "numpy", "paho", "aiokafka", "asyncua", "google.protobuf"} & set(loaded)
