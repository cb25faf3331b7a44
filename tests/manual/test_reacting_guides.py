"""The pages on triggers and the controller."""

import json
import time

import pytest
import yaml

from tests.manual.blocks import block
from tests.manual.samples import assert_like, documents
from tests.support.hooks import Hook
from tests.support.live import call, eventually, rows_of

TOO_HOT = block("triggers.md", "/v1/triggers/too-hot")
FIRING = block("triggers.md", '"series"')
FOUR_KINDS = block("triggers.md", "silent: 30s")
TEMPLATE = block("triggers.md", "chat.example.com")
RELAY = block("triggers.md", "page-me")
DEAD_LETTERS = block("triggers.md", "narrows_dead_letters")
COOL_DOWN = block("controller.md", "/v1/actuators")
COMMANDS = block("controller.md", "narrows control send")
SIGNING = block("controller.md", "keygen")

NOT_RUN = {block("triggers.md", "at rest"): "It is a drawing."}


@pytest.fixture(scope="module")
def sites(shared_fleet):
    cloud = shared_fleet.start("cloud")
    return cloud, shared_fleet.start("plant-a", parent=cloud)


@pytest.fixture
def hook(sites, user):
    """At port 9000, while the user is at the plant."""
    user.at(sites[1])
    with Hook() as hook:
        yield user.at(hook, 9000)
        for site in sites:
            for one in call(site, "GET", "/v1/triggers")["triggers"]:
                call(site, "DELETE", f"/v1/triggers/{one['name']}")


def test_a_first_trigger_and_its_relay(user, sites, hook):
    cloud, plant = sites
    user.at(cloud)
    user.sh(RELAY)
    user.at(plant)
    _, listed = documents(user.sh(TOO_HOT))
    got = {one.path: one.json for one in hook.wait(2)}
    assert_like(got["/alarm"], FIRING.value(), ["id", "time"])
    assert got["/page"]["id"] == got["/alarm"]["id"]
    assert listed.keys() == {"firings", "last", "gap"}

    plant.client.write_lines("oven,machine=m1 temp=80")
    assert [one.json["state"] for one in hook.wait(4)[2:]] == ["resolved"] * 2


def test_the_four_kinds_of_trigger(user, sites, hook):
    _, plant = sites
    user.words["30s"] = "1s"  # Of silence.
    for name, spec in zip("abcd", FOUR_KINDS.text.split("---\n"), strict=True):
        user.send("PUT", f"/v1/triggers/{name}", spec)
    now = int(time.time())
    lines = [f"oven,machine=m2 temp={t} {now - ago}" for ago, t in [(70, 81), (5, 82), (1, 74)]]
    lines += [f'events level="{level}" {now - n}' for n, level in enumerate(["error"] * 2 + ["ok"])]
    lines += [f"logins,address=x ok=f {now - ago}" for ago in [*range(60, 39, -1), 0]]
    plant.client.write_lines("\n".join(lines), precision="s")

    def states(name):
        firings = user.send("GET", "/v1/firings")["firings"]
        return [one["state"] for one in firings if one["trigger"] == name]

    eventually(lambda: states("a") == ["firing", "resolved"])
    eventually(lambda: rows_of(plant, "SELECT count(*) FROM errors") == [[2]])
    eventually(lambda: states("c") == states("d") == ["firing"])


def test_a_template_and_a_dead_letter(user, sites, hook):
    _, plant = sites
    user.words["https://chat.example.com"] = user.url(9000)
    user.send("PUT", "/v1/triggers/chat", f"stream: kiln\nwhen: temp::INT > 80\n{TEMPLATE.text}")
    plant.client.write_lines('kiln,machine=m1 temp="91"\nkiln,machine=m2 temp="hot"')
    (sent,) = hook.wait(1)
    assert sent.json == {"text": "m1 is firing at 91"}
    assert sent.headers["authorization"] == "Bearer abc"
    letters = eventually(lambda: [r for r in rows_of(plant, DEAD_LETTERS.text) if r[1] == "chat"])
    assert [json.loads(row[5])["temp"] for row in letters] == ["hot"]


def test_an_alarm_slows_a_machine_and_commands_compete_with_it(user, sites, hook):
    assert "Put the rule 'cool-down'" in user.sh(COOL_DOWN)
    assert [one.json["value"] for one in hook.wait(3)] == [80, 60, 40]

    sent, tried, released, overridden, ended = user.sh(COMMANDS).splitlines()
    assert sent.startswith("It waits behind the rule") and tried.startswith("Dry run: It waits")
    assert overridden.startswith("It wins") and released == ended == "Released."

    sites[1].client.write_lines("machines,machine=press-1 temperature=70")
    eventually(lambda: hook.received[-1].json["value"] == 100)


def test_signed_rules(user, fleet):
    making_a_key, signing = SIGNING.text.split("\n", 1)
    user.sh(making_a_key)
    site = user.at(fleet.start("plant-a", rule_keys=user.env["NARROWS_RULE_KEYS"]))
    user.save("rule.yml", "trigger: too-hot\nactuator: speed/{{ machine }}\nvalue: 40")
    applied, for_a_plan = user.sh(signing).splitlines()
    assert applied == "The rule 'cool-down' is applied."
    signed = yaml.safe_load(for_a_plan)
    assert call(site, "PUT", "/v1/rules/cool-down", json=signed)["status"]["running"]
    assert "sign" in user.refused("narrows control put cool-down rule.yml")
