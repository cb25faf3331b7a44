"""A controller in a process of its own: kills, outages, lost folders and signed rules."""

import itertools
import os
import shutil
import signal
import sqlite3
import time
from contextlib import aclosing, closing

import pytest
import redis
from prometheus_client import CollectorRegistry

from narrows.algorithms.control.events import Offered
from narrows.formats.signatures import new_key, signed, signer
from narrows.model.control import Actuator, Rule
from narrows.model.errors import BadInput, Unavailable
from narrows.runtime.health import Health
from narrows.runtime.settings import Settings
from narrows.runtime.tasks import background
from narrows_controller.delivery import Delivery
from narrows_controller.engine import Engine
from narrows_controller.journal import Journal
from narrows_manager.fleet.plans import read_entries
from tests.controller.plant import ROOT, SERVICE, Plant, firing, values
from tests.serving import eventually as soon
from tests.support.live import eventually, run

APART = ("datastore", "manager", "controller")


def test_control_outlasts_kills_of_every_part_and_the_loss_of_its_folder(fleet, hook, redis_server):
    site = fleet.start("plant", split=APART, token=ROOT, redis_url=redis_server.url)
    plant = Plant(site)
    plant.actuator("speed", hook, default=100, max_change_per_s=200, min_interval_s=0.05)
    plant.actuator("compressor", hook, values=["on", "off"], min_interval_s=3600)
    plant.rule("hot", actuator="speed", value=0, until_delivered=True)
    plant.command("compressor", "on")
    plant.settled("compressor")
    plant.must("POST", "/v1/control/overrides", {"actuator": "compressor", "value": "off"})
    for service in APART[:2]:
        os.kill(site.pid_of(service), signal.SIGSTOP)
    redis_server.kill()

    plant.fire(began := firing("hot"))
    hook.wait(3)
    site.kill("controller")
    site.restart(wait=False)
    eventually(plant.is_up)
    assert plant.settled("speed") == 0
    plant.fire(began)
    assert len(plant.audit("speed", "claimed")) == len(plant.audit("speed", "repeated")) == 1

    for service in APART[:2]:
        os.kill(site.pid_of(service), signal.SIGCONT)
    redis_server.start()
    with redis.Redis.from_url(redis_server.url) as stored:
        key = "narrows:plant:controller:resources:actuator"
        stored.delete(key, "narrows:plant:controller:resources:mark")
        eventually(lambda: b'"owed":false' in (stored.hget(key, "speed") or b""))
        eventually(lambda: stored.exists("narrows:plant:controller:resources:mark"))
    site.kill("controller")
    shutil.rmtree(site.folder_of("controller"))
    site.restart()
    assert plant.status("compressor")["claims"][0]["priority"] == 0
    plant.fire(firing("hot", "resolved"))
    assert plant.settled("speed") == 100

    speeds = [100, *values(r for r in hook.received if r.json["actuator"] == "speed")]
    assert max(abs(one - other) for one, other in itertools.pairwise(speeds)) == 10
    assert values(r for r in hook.received if r.json["actuator"] == "compressor") == ["on"]


def test_a_site_with_keys_runs_only_the_latest_signed_rule(fleet, hook, tmp_path):
    site = fleet.start("plant", services="manager,controller", token=ROOT)
    plant, key, file = Plant(site), tmp_path / "rules.key", tmp_path / "rule.yml"
    plant.actuator("speed", hook, default=100)
    plant.rule("early", actuator="speed", value=5)
    plant.fire(firing("early"))
    hook.wait(1)
    eventually(lambda: plant.audit("speed", "delivered"))
    public = plant.cli("keygen", key).output.strip()
    assert "exists" in plant.cli("keygen", key).output
    assert key.stat().st_mode & 0o077 == 0
    plant.restart(rule_keys=public)
    assert values(hook.wait(2)) == [5, 100]

    def sign(serial, name="hot", pem=None, sites=(), **more):
        rule = Rule(**{"trigger": "hot", "actuator": "speed", "value": 40} | more)
        return signed(name, rule, pem or key.read_bytes(), serial, sites).model_dump(mode="json")

    def behind_its_back(method, spec=None):
        """As a parent's plan does, and as a manager in the wrong hands could."""
        plant.must(method, "/internal/checked/rule", spec, token=SERVICE, name="hot")

    def running():
        plant.fire(firing("hot"))
        return [claim["value"] for claim in plant.status("speed")["claims"]]

    old = sign(1, value=90)
    plant.must("PUT", "/v1/rules/hot", old)
    plant.rule("hot", **sign(2))
    for forged, cause in [
        (sign(3) | {"signature": None}, "has signed"),
        (sign(3) | {"value": 99}, "has signed"),
        (old | {"signature": old["signature"] | {"serial": 3}}, "has signed"),
        (sign(3, name="other"), "has signed"),
        (sign(3, pem=new_key()[0]), "has signed"),
        (sign(3, sites=["mill"]), "other sites"),
        (old, "serial 2"),
        (sign(2, value=41), "serial 2"),
    ]:
        assert cause in plant.call("PUT", "/v1/rules/hot", forged).json()["detail"]
        behind_its_back("PUT", forged)
        status = eventually(
            lambda: (now := plant.must("GET", "/v1/rules/hot")["status"])["error"] and now
        )
        assert (cause in status["error"], status["running"], running()) == (True, True, [40])

    app = site.create_token("app", "control")
    assert plant.command("speed", 1, token=app).status_code == 403
    assert plant.call("DELETE", "/v1/rules/hot").status_code == 403
    behind_its_back("DELETE")
    assert "still runs" in eventually(lambda: plant.degraded().get("rules"))

    backup, restored = tmp_path / "backup.tar", site.folder_of("controller")
    assert run("backup", backup, url=plant.url, token=ROOT).exit_code == 0
    site.kill()
    shutil.rmtree(restored)
    done = run("restore", backup, "--data", restored)
    assert done.exit_code == 0, done.output
    site.restart(control_dry_run=True)
    assert running() == [40, 40], "the claim that was held, and that of the dry run"
    assert plant.command("speed", 1).json()["dry_run"]

    file.write_text("{trigger: hot, actuator: speed, value: 40, enabled: false}")
    done = plant.cli("put", "hot", file, "--key", key, "--site", "Plant", token=app)
    assert done.exit_code == 0, done.output
    eventually(lambda: running() == [])
    plant.must("DELETE", "/v1/rules/hot")
    assert plant.call("PUT", "/v1/rules/hot", sign(2)).status_code == 409
    assert plant.status("speed")["pending"]
    assert not [e for e in plant.audit("speed", "sending") if e["value"] == 100][1:]


def test_a_plan_carries_a_signed_rule_but_no_actuator(tmp_path):
    pem, public = new_key()
    (tmp_path / "key").write_bytes(pem)
    (tmp_path / "rule").write_text("{trigger: t, actuator: a, value: -0.5, for_s: 1.5, clamp: yes}")
    printed = run("control", "put", "r", tmp_path / "rule", "--key", tmp_path / "key", "--print")

    (entry,) = read_entries(
        f"- {{select: all, resources: {{rule: {{r: {printed.output}}}}}}}".encode()
    )
    rule = Rule(**entry.resources["rule"]["r"])
    assert (rule.value, signer("R", rule, [public])) == (-0.5, public)
    with pytest.raises(BadInput, match="actuator"):
        read_entries(
            b"- {select: all, resources: {actuator: {a: {values: [x], http: 'http://a/'}}}}"
        )


async def test_nothing_is_sent_that_cannot_be_recorded(tmp_path, hook):
    health = Health(metrics := CollectorRegistry())
    journal = Journal(tmp_path / "control.sqlite", 100, health)
    delivery = Delivery(Settings(site="a", data=tmp_path), journal)
    engine = Engine(journal, delivery, health, metrics, dry_run=False)
    async with aclosing(delivery), background(journal.run(), engine.run()):
        await engine.install({"a": Actuator(min=0, max=9, http=hook.url)}, ["a"])
        await journal.durable()
        with closing(sqlite3.connect(tmp_path / "control.sqlite")) as other:
            other.execute("ALTER TABLE audit RENAME TO hidden")
            engine.apply([(unit := engine.unit("a"), Offered("me", 1, 7, time.time()))])
            await soon(lambda: unit.arbiter.state.error)
            assert not hook.received
            assert "control-state" in health.degraded
            with pytest.raises(Unavailable, match="Nothing is sent"):
                journal.check()
            other.execute("ALTER TABLE hidden RENAME TO audit")
        await soon(lambda: unit.arbiter.state.position.value == 7)
        await journal.durable()
        entries = await journal.entries("a", None, None, 9)
    await journal.close()
    assert [e["outcome"] for e in entries] == ["claimed", "sending", "failed", "delivered"]
