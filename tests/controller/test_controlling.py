"""One running site, with real HTTP and MQTT actuators."""

import json
import queue
import socket
from contextlib import closing, contextmanager

import pytest
from paho.mqtt import client as paho

from tests.controller.plant import ROOT, Plant, firing, moment, values
from tests.support.live import eventually, metric
from tests.support.servers import Mosquitto


@pytest.fixture(scope="module")
def mosquitto(tmp_path_factory):
    """Not started, so that only the tests which need it skip."""
    if Mosquitto.absent():
        yield None
        return
    with closing(Mosquitto(tmp_path_factory.mktemp("mosquitto"))) as server:
        yield server


@pytest.fixture(scope="module")
def plant(shared_fleet, mosquitto):
    site = shared_fleet.start(
        "plant",
        services="datastore,manager,controller,analytics",
        token=ROOT,
        audit_stream="decisions",
        max_audit_entries=300,
        tls_ca=mosquitto and mosquitto.ca,
    )
    return Plant(site)


@pytest.fixture(scope="module")
def app(plant):
    return plant.site.create_token("app", "control")


def test_a_firing_moves_the_actuator_of_its_series_until_it_resolves(plant, hook):
    machine = {"machine": 'press "7"'}
    plant.actuator('speed/press "7"', hook, default=100)
    plant.rule("hot", actuator="speed/{{ machine }}", value=40)
    began, ended = firing("HOT", series=machine), firing("hot", "resolved", series=machine)

    plant.fire(began, firing("hot", series={"machine": "absent"}), firing("hot"))
    (sent,) = hook.wait(1)
    assert sent.json["actuator"] == 'speed/press "7"'
    assert sent.headers["idempotency-key"] == sent.json["id"]
    plant.fire(began)
    plant.fire(ended)
    hook.wait(2)
    plant.fire(began)

    assert plant.settled('speed/press "7"') == 100
    assert values(hook.received) == [40, 100]
    (claimed,) = plant.audit('speed/press "7"', "claimed")
    assert (claimed["ref"], claimed["value"], claimed["why"]) == (began["id"], 40, "It wins.")
    assert "the rule 'hot'" in claimed["by"]
    assert "no actuator" in plant.audit("speed/absent", "refused")[0]["why"]
    assert metric(plant.site, 'narrows_control_decisions_total{outcome="repeated"}') >= 2


def test_an_alarm_that_began_in_a_backlog_acts_once_fresh_rows_confirm_it(plant, hook):
    plant.actuator("blower", hook, default=0)
    trigger = {"stream": "kilns", "when": "heat > 80", "controller": True, "expect": "heat"}
    plant.must("PUT", "/v1/triggers/glowing", trigger)
    plant.rule("glowing", actuator="blower", value="{{ heat }}")
    for ago_s, heat in ((600, 81), (100, 82), (20, 83), (10, 84), (0, 20)):
        plant.site.client.write("kilns", [{"time": moment(-ago_s), "heat": heat}])
        if heat == 83:
            hook.wait(1)
    assert values(hook.wait(2)) == [83, 0]
    assert [one["value"] for one in plant.audit("blower", "claimed", "repeated", "stale")] == [83]
    told = plant.must("GET", "/v1/firings", stream="kilns")["firings"]
    assert [one["state"] for one in told] == ["firing", "resolved"]


def test_a_pipelines_rows_fire_and_resolve(plant, hook):
    plant.actuator("valve/t1", hook, default=0)
    source = {"source": "tanks", "columns": {"tank": "varchar", "level": "double"}}
    boxes = {"a": source, "b": {"map": {"full": "level > 9", "opening": "level * 5"}}}
    outputs = {"o": {"controller": "full", "tags": "tank"}}
    plant.must("PUT", "/v1/pipelines/drain", {"boxes": boxes, "outputs": outputs})
    plant.rule("drain", trigger="drain/o", actuator="valve/{{ tank }}", value="{{ opening }}")
    plant.site.client.write_lines("tanks,tank=t1 level=19 1\ntanks,tank=t1 level=12")
    hook.wait(1)
    plant.site.client.write_lines("tanks,tank=t1 level=3")
    assert values(hook.wait(2)) == [60, 0]


def test_a_trigger_moves_it_for_a_new_row_and_not_for_an_imported_one(plant, hook):
    plant.actuator("damper/oven-1", hook, default=0)
    plant.site.client.write_lines("ovens,oven=oven-1 heat=20 1")
    trigger = {"stream": "ovens", "when": "heat > 80", "controller": True}
    plant.must("PUT", "/v1/triggers/burning", trigger)
    eventually(lambda: plant.must("GET", "/v1/triggers/burning")["status"]["state"] == "applied")
    plant.rule("burning", actuator="damper/{{ oven }}", value="{{ heat }}")

    plant.site.client.write_lines("ovens,oven=oven-1 heat=99 2\novens,oven=oven-1 heat=20 3")
    plant.site.client.write_lines("ovens,oven=oven-1 heat=85")
    hook.wait(1)
    plant.site.client.write_lines("ovens,oven=oven-1 heat=20")

    assert values(hook.wait(2)) == [85, 0]
    assert 99 not in [entry["value"] for entry in plant.audit("damper/oven-1", "claimed")]


def test_a_value_of_the_firing_is_refused_or_clamped(plant, hook):
    plant.actuator("valve", http={"url": hook.url, "method": "PUT", "body": "open={{ value }}"})
    plant.rule("exact", trigger="p/out", actuator="valve", value="{{ Level }}", priority=1)
    plant.rule("near", trigger="p/out", actuator="valve", value="{{ level }}", clamp=True)

    for unusable in (True, None, "40", "NaN", [1], 10**30):
        plant.fire(firing("p/out", values={"level": unusable}))
    plant.fire(firing("p/out", values={"other": 1}))
    assert plant.status("valve")["claims"] == []
    plant.fire(firing("p/out", values={"level": 250.5}))
    hook.wait(1)
    plant.fire(firing("p/out", values={"level": 12.5}))

    assert [(r.method, r.body) for r in hook.wait(2)] == [
        ("PUT", b"open=100"),
        ("PUT", b"open=12.5"),
    ]


def test_old_rows_and_other_sites_move_nothing_and_a_late_resolution_releases(plant, hook):
    plant.actuator("fan", hook, values=["on", "off"], default="off")
    plant.rule("warm", actuator="fan", value="on")

    plant.fire(*[firing("warm", at_s=-3600 + n) for n in range(1000)])
    plant.fire(firing("warm", at_s=3600), firing("warm", site="child"))
    assert plant.status("fan")["claims"] == []
    stale = plant.audit("fan", "stale")
    assert len(stale) < 10
    assert sum(entry["count"] for entry in stale) == 1001

    plant.fire(firing("warm"))
    hook.wait(1)
    plant.fire(firing("warm", "resolved", at_s=-900, stream=None))
    assert plant.status("fan")["claims"], "a pipeline took back an old row"
    plant.fire(firing("warm", "resolved", at_s=-600))
    assert values(hook.wait(2)) == ["on", "off"]


def test_commands_and_an_override_from_the_command_line(plant, hook, app):
    plant.actuator("pump", hook, min=-10, default=0)

    def does(*arguments, token=app):
        done = plant.cli(*arguments, token=token)
        assert done.exit_code == 0, done.output
        plant.settled("pump")
        return done.output

    assert "wins" in does("send", "pump", "-5", "--priority", 9)
    assert "behind the token 'app'" in does("send", "pump", "70", token=ROOT)
    assert "Dry run: It wins" in does("send", "pump", "1", "--priority", 1, "--dry-run")
    assert "admin" in plant.cli("override", "pump", "3", token=app).output
    assert "from -10 to 100" in plant.cli("override", "pump", "101").output
    assert "No actuator takes" in plant.cli("send", "pump", "1e400").output
    does("override", "pump", "3", "--reason", "a leak", token=ROOT)
    does("send", "pump", "50", "--priority", 1)
    assert "override" in does("status")
    assert "admin" in plant.cli("release", "pump", "--holder", "*", token=app).output
    does("release", "pump", "--override", token=ROOT)
    does("release", "pump")
    assert "no such claim" in plant.cli("release", "pump", token=app).output
    does("release", "pump", "--holder", "*", token=ROOT)

    assert values(hook.received) == [-5, 3, 50, 70, 0]
    assert "Reason given: a leak" in does("audit", "pump")


def test_a_claim_ends_with_its_time_or_its_rule_and_a_dry_run_sends_nothing(plant, hook, app):
    plant.actuator("horn", hook, values=[True, False], default=False)
    plant.rule("trial", actuator="horn", value=True, dry_run=True)
    plant.fire(firing("trial"))
    assert [claim["dry_run"] for claim in plant.status("horn")["claims"]] == [True]
    assert not plant.audit("horn", "sending")

    plant.rule("toot", actuator="horn", value=True, for_s=0.05, on_resolved="keep")
    plant.fire(firing("toot"), firing("toot", "resolved"))
    hook.wait(2)
    plant.rule("trial", actuator="horn", value=True)
    plant.fire(firing("trial"))
    hook.wait(3)
    plant.must("DELETE", "/v1/rules/trial", token=app)

    assert values(hook.wait(4)) == [True, False, True, False]
    assert plant.audit("horn", "expired")
    everything = plant.must("GET", "/v1/control/audit")["entries"]
    assert ("the token 'app'", "Deleted the rule 'trial'.") in [
        (entry["by"], entry["why"]) for entry in everything
    ]


def test_a_dead_actuator_delays_no_other_and_its_command_goes_stale(plant, hook):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        plant.actuator("mute", http={"url": f"http://{address}", "timeout_s": 300}, max_age_s=600)
        broker = {"url": f"mqtts://{address}", "topic": "t", "timeout_s": 300}
        for n in range(8):
            plant.actuator(f"mute{n}", mqtt=broker | {"username": f"u{n}"}, max_age_s=600)
        for name in ("mute", *(f"mute{n}" for n in range(8))):
            assert plant.command(name, 1).status_code == 202
        plant.actuator("lively", hook)
        plant.command("lively", 1)
        hook.wait(1)
        assert not plant.audit("mute", "failed", "delivered")
        for name in ("mute", *(f"mute{n}" for n in range(8))):
            plant.must("DELETE", f"/v1/actuators/{name}")

    hook.status = 503
    plant.actuator("lively", hook, max_age_s=0.5)
    eventually(lambda: plant.command("lively", 2).is_success)
    eventually(lambda: not plant.status("lively")["claims"])
    eventually(lambda: "lively" in plant.degraded().get("actuators", ""))
    hook.status = 200
    plant.actuator("lively", hook)
    plant.command("lively", 3)
    assert values(hook.wait(2)) == [1, 3]
    eventually(lambda: "actuators" not in plant.degraded())

    hook.status = 422
    plant.command("lively", 4)
    eventually(lambda: not plant.status("lively")["claims"])
    assert values(hook.refused).count(4) == 1


@contextmanager
def subscribed(mosquitto):
    heard, client = queue.Queue(), paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=5)
    client.username_pw_set(mosquitto.USER, mosquitto.PASSWORD)
    client.on_subscribe = lambda *_: heard.put(None)
    client.on_message = lambda _, __, message: heard.put(message)
    host, _, port = mosquitto.address.rpartition(":")
    client.connect(host, int(port))
    client.subscribe("plant/#", 1)
    client.loop_start()
    try:
        heard.get(timeout=60)
        yield lambda: heard.get(timeout=60)
    finally:
        client.disconnect()
        client.loop_stop()


def test_mqtt_with_a_login_and_tls_outlasts_its_broker(plant, mosquitto):
    Mosquitto.require()
    login = {"username": mosquitto.USER, "password": mosquitto.PASSWORD}
    secure = login | {"url": f"mqtts://{mosquitto.tls_address}", "topic": "plant/belt"}
    plain = login | {"url": f"mqtt://{mosquitto.address}", "topic": "plant/é", "version": 3}
    plant.actuator("belt", mqtt=secure, max_age_s=600)
    plant.actuator("lamp", mqtt=plain | {"body": "{{ value }}", "retain": True}, values=["ON"])
    plant.actuator("barred", mqtt=secure | {"topic": "office/door"})
    plant.actuator("stranger", mqtt=secure | {"password": "wrong"})

    with subscribed(mosquitto.start()) as hear:
        plant.command("belt", 7)
        message = hear()
        assert (message.topic, message.qos) == ("plant/belt", 1)
        assert json.loads(message.payload)["value"] == 7
        assert 0 < message.properties.MessageExpiryInterval <= 600
        plant.command("lamp", "ON")
        assert hear().payload == b"ON"
    for name, cause in (("barred", "refused the topic"), ("stranger", "refused the connection")):
        plant.command(name, 1)
        assert cause in eventually(lambda name=name: plant.status(name)["error"])
        plant.must("DELETE", f"/v1/actuators/{name}")

    mosquitto.kill()
    plant.command("belt", 8)
    eventually(lambda: plant.status("belt")["error"])
    mosquitto.start()
    assert plant.settled("belt") == 8


_HTTP, _MQTT = {"http": "http://127.0.0.1:9/"}, {"url": "mqtt://127.0.0.1:9", "topic": "t"}
_RANGE = {"min": 0, "max": 1}
_RULE = {"trigger": "t", "actuator": "strict", "value": 1}
_WRONG = {
    "PUT /v1/actuators/wrong": [
        (_HTTP, "safe range"),
        (_RANGE, "http or mqtt"),
        (_HTTP | {"min": 2, "max": 1}, "above max"),
        (_HTTP | {"min": False, "max": True}, "not true or false"),
        (_HTTP | {"min": 0, "max": "nan"}, "max"),
        (_HTTP | _RANGE | {"default": True}, "default must be"),
        (_HTTP | _RANGE | {"max_change_per_s": 1}, "default to ramp from"),
        (_HTTP | {"values": ["1"]}, "without quotes"),
        (_RANGE | {"http": "http://127.0.0.1:9/", "mqtt": _MQTT}, "http or mqtt"),
        (_RANGE | {"http": "http://device.invalid/"}, "outside_addresses"),
        (_RANGE | {"mqtt": _MQTT | {"url": "mqtt://device.invalid"}}, "outside_addresses"),
        (_RANGE | {"mqtt": _MQTT | {"topic": "a/#"}}, "topic"),
        (_RANGE | {"mqtt": _MQTT | {"body": "{{ speed }}"}}, "speed"),
    ],
    "PUT /v1/rules/wrong": [
        (_RULE | {"actuator": "absent"}, "no actuator"),
        (_RULE | {"value": True}, "from 0 to 1"),
        (_RULE | {"value": "x{{ a }}"}, "nothing around it"),
        (_RULE | {"priority": 0}, "priority"),
        (_RULE | {"on_resolved": "keep"}, "for_s"),
        ([], "object"),
    ],
    "POST /v1/control/commands": [
        ({"actuator": "absent", "value": 1}, "no actuator"),
        *(({"actuator": "strict", "value": v}, "from 0 to 1") for v in (True, "1", "NaN", 1.01)),
        *(({"actuator": "strict", "value": v}, "value") for v in (None, [1], 1e300, 10**40)),
        ({"actuator": "strict", "value": 1, "priority": True}, "priority"),
        ({"actuator": "strict", "value": 1, "time": "0001-01-01T00:00:00+10:00"}, "old"),
        ({"actuator": "strict", "value": 1, "time": moment(86_400)}, "ahead"),
        ({"actuator": "strict", "value": 1, "time": "2030-01-01T00:00:00"}, "timezone"),
    ],
}


def test_bad_input_is_refused_with_its_cause(plant, hook):
    plant.actuator("strict", hook, **_RANGE)
    for route, cases in _WRONG.items():
        for body, cause in cases:
            answer = plant.call(*route.split(), body)
            assert answer.is_client_error, (body, answer.text)
            assert cause in answer.json()["detail"], body
    for yaml in ("value: .nan", "value: .inf", 'value: 1, reason: "\\ud800"'):
        body = f"{{actuator: strict, {yaml}}}"
        answer = plant.site.http.post(f"{plant.url}/v1/control/commands", content=body)
        assert answer.status_code == 400, yaml
    assert not plant.audit("strict", "claimed")


def test_the_audit_log_is_bounded_paged_and_copied_to_a_stream(plant, hook):
    plant.actuator("dial", hook, max=1000)
    plant.rule("turn", actuator="dial", value="{{ n }}")
    plant.fire(*[firing("turn", values={"n": n}) for n in range(400)])
    assert plant.settled("dial") == 399

    kept = plant.must("GET", "/v1/control/audit", limit=1000)["entries"]
    assert len(kept) == 300
    page = plant.must("GET", "/v1/control/audit", after=kept[4]["number"], limit=2)["entries"]
    assert page == kept[5:7]
    page = plant.must("GET", "/v1/control/audit", before=kept[9]["number"], limit=2)["entries"]
    assert page == kept[7:9]
    sql = "SELECT outcome FROM decisions WHERE actuator = 'dial' AND value = 399 ORDER BY time"

    def copied():
        answer = plant.call("POST", "/v1/query", {"sql": sql})
        return answer.is_success and answer.json()["rows"][2:] and answer.json()["rows"]

    assert eventually(copied) == [["claimed"], ["sending"], ["delivered"]]
