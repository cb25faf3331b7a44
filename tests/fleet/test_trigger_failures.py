"""Triggers through crashes, outages, runaway SQL and full queues."""

import os
import signal

import psutil
import pytest

from narrows_loadgen.wire import Wire
from tests.support.alarms import dead_letters, firings, put_trigger, states, status_of, write
from tests.support.hooks import Hook
from tests.support.live import ask, eventually, put, run

PLAN = """
- select: {sites: [line]}
  resources:
    trigger:
      hot: {stream: oven, when: t > 80}
      wrong: {stream: oven, when: t >}
      loop: {stream: x, when: true, into: x}
"""


@pytest.fixture
def hook():
    with Hook() as hook:
        yield hook


def test_sigkill_loses_no_row_no_state_and_no_delivery(fleet, hook):
    site = fleet.start("plant", max_firings=6)
    hook.status = 503
    put_trigger(site, "hot", stream="oven", when="t > 80", webhook=hook.url, into="alarms")
    write(site, "oven,m=a t=90 1")
    (tried, *_) = hook.wait(1, refused=True)
    # With its worker stopped, these rows are acknowledged and not yet judged.
    (worker,) = psutil.Process(site.pid_of("datastore")).children()
    os.kill(worker.pid, signal.SIGSTOP)
    write(site, "oven,m=a t=91 2", "oven,m=b t=90 2", "oven,m=b t=20 3")
    site.client.flush()
    write(site, "oven,m=a t=20 4")
    site.kill()
    if worker.is_running():
        worker.kill()
    hook.status = 200
    site.restart()

    received = hook.wait(4)
    assert received[0].body == tried.body
    by_series = {m: [one for one in received if one.json["series"]["m"] == m] for m in "ab"}
    assert states(by_series["a"]) == states(by_series["b"]) == ["firing", "resolved"]
    eventually(lambda: status_of(site, "hot")["queued"] == 0)
    stored = ask(site, "SELECT id FROM alarms").json()["rows"]
    assert sorted(stored) == sorted([one.json["id"]] for one in hook.received)

    # Past the limit, the oldest that are queued become dead letters.
    hook.status = 503
    put_trigger(site, "each", stream="log", when="true", each=True, webhook=hook.url)
    write(site, *(f"log n={n}i {n}" for n in range(10)))
    assert [row["values"]["n"] for *_, row in dead_letters(site, "each", 4)] == [0, 1, 2, 3]
    page = site.http.get(f"{site.url}/v1/firings", params={"after": tried.json["id"]}).json()
    assert ([one["values"]["n"] for one in page["firings"]], page["gap"]) == ([*range(4, 10)], True)
    site.http.delete(f"{site.url}/v1/triggers/each").raise_for_status()
    assert "was removed" in dead_letters(site, "each", 10)[-1][1]


def test_a_runaway_trigger_is_set_aside_and_the_others_go_on(fleet, hook):
    site = fleet.start("plant", trigger_timeout_s=2)
    endless = "levenshtein(repeat('a', n), repeat('b', n)) > 0"
    put_trigger(site, "runaway", stream="s", when=endless)
    put_trigger(site, "sound", stream="s", when="n > 0", webhook=hook.url)
    write(site, "s n=2000000i 1")
    ((_, reason, rows, _),) = dead_letters(site, "runaway")
    assert ("trigger_timeout_s" in reason, rows) == (True, 1)
    write(site, "s n=0i 2")
    assert states(hook.wait(2)) == ["firing", "resolved"]
    assert [status_of(site, name)["state"] for name in ("runaway", "sound")] == [
        "failed",
        "applied",
    ]


def test_firings_reach_the_top_once_each_after_an_outage_and_private_ones_never(fleet, hook):
    cloud = fleet.start("cloud", wait=False)
    plant = fleet.start("plant", parent=(wire := Wire(cloud)), wait=False)
    line = fleet.start("line", parent=plant, wait=False, parent_may="resources,react")
    fleet.wait()
    put(plant, "privacy", "p", stream="secret", granularity="1h")
    put_trigger(cloud, "page", stream="oven", relay="hot", webhook=hook.url)
    put_trigger(line, "hidden", stream="secret", when="t > 80")
    (plan := fleet.folder / "plan.yml").write_text(PLAN)
    run("apply", plan, url=plant.url)

    def planned():
        listed = line.http.get(f"{line.url}/v1/triggers").json()["triggers"]
        return {one["name"]: one["status"] for one in listed if one["status"]["state"] != "pending"}

    eventually(lambda: len(planned()) == 4)
    assert "cannot be parsed" in planned()["wrong"]["error"]
    assert "for ever" in planned()["loop"]["error"]
    write(line, "oven,m=a t=90 1")
    hook.wait(1)
    wire.cut()
    write(line, "secret t=90 1")
    write(line, *(f"oven,m=a t={70 + 20 * (n % 2)} {n}" for n in range(2, 61)))
    firings(plant, 61)
    plant.kill()
    wire.mend()
    plant.restart()

    expected = firings(line, stream="oven")
    assert firings(cloud, 60) == expected
    assert [one.json for one in hook.wait(60)] == expected
    last = {"after": expected[-1]["id"], "wait_s": 60}
    write(line, "oven,m=b t=90 1000")
    (news,) = cloud.http.get(f"{cloud.url}/v1/firings", params=last).json()["firings"]
    assert (news["site"], news["series"]) == ("line", {"m": "b"})


def test_a_plans_broken_version_leaves_the_running_one_also_after_a_restart(fleet):
    cloud = fleet.start("cloud", wait=False)
    line = fleet.start("line", parent=cloud, wait=False, parent_may="resources,react")
    fleet.wait()
    slips = {
        "syntax": {"when": "t >"},
        "column": {"when": "tt > 80"},
        "type": {"when": "m + 1 > 80"},
        "loop": {"into": "oven"},
    }

    def apply(changes, state):
        specs = {name: {"stream": "oven", "when": "t > 80"} | changes[name] for name in slips}
        plan = [{"select": "all", "resources": {"trigger": specs}}]
        cloud.http.put(f"{cloud.url}/v1/fleet/plan", json=plan).raise_for_status()

        def listed():
            return line.http.get(f"{line.url}/v1/triggers").json()["triggers"]

        eventually(lambda: [one["status"]["state"] for one in listed()] == [state] * 4)

    apply({name: {} for name in slips}, "applied")
    write(line, "oven,m=a t=90 1")
    firings(line, 4)
    apply(slips, "failed")
    assert all("goes on running" in status_of(line, name)["error"] for name in slips)
    line.kill()
    line.restart()
    write(line, "oven,m=a t=20 2")
    assert [one["values"] for one in firings(line, 8)] == [{"t": 90}] * 4 + [{"t": 20}] * 4
