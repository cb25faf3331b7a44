"""Plans, settings on trial, rotation and logs, over three tiers of real processes."""

import json
import re
import sys
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pytest

from narrows_loadgen.ports import Port
from narrows_loadgen.processes import Process
from tests.fleet.managed import (
    ROOT,
    at,
    await_links,
    by_site,
    connected,
    enrol,
    invite,
    resources,
    states,
)
from tests.support.live import eventually, metric, run

POLICY = "replication-policy"


@pytest.fixture(scope="module")
def tiers(shared_fleet):
    """`plant` is split, with `line` below it. `manual` was set up by hand."""
    cloud = shared_fleet.start("cloud", token=ROOT)
    north = ["--label", "region=no"]
    plant = enrol(shared_fleet, cloud, "plant", *north, split=True, token=ROOT)
    park = enrol(shared_fleet, cloud, "park", *north)
    token = cloud.create_token("manual", "link", site="manual")
    manual = shared_fleet.start("manual", parent=cloud, parent_token=token)
    await_links(cloud, plant, park)
    line = enrol(shared_fleet, plant, "line", *north)
    await_links(cloud, line)
    return SimpleNamespace(cloud=cloud, plant=plant, park=park, manual=manual, line=line)


@pytest.fixture
def apply(tmp_path):
    def apply(parent, plan, *flags):
        (tmp_path / "plan.yaml").write_text(plan)
        return by_site(at(parent, "apply", tmp_path / "plan.yaml", "--json", *flags))

    return apply


def policy(select, name="all", spec="strategy: ship-only"):
    return f"- select: {select}\n  resources: {{{POLICY}: {{{name}: {{{spec}}}}}}}\n"


def settings(site, values):
    return f"- select: {{sites: [{site}]}}\n  settings: {{{values}}}\n"


def summary(found):
    return {site: each["state"] for site, each in found.items()}


def managed_calls(site):
    return metric(site, 'narrows_http_requests_total{route="/internal/manage"', "manager")


def await_state(parent, site, state):
    return eventually(lambda: (now := states(parent)[site])["state"] == state and now)


def takes_a_long_write(site):
    """None while it restarts."""
    with suppress(httpx.TransportError):
        answer = site.http.post(f"{site.url}/write", content="m v=1\n" * 20_000)
        return {204: True, 413: False}.get(answer.status_code)
    return None


def test_a_plan_reaches_each_tier_and_a_site_that_was_away(tiers, apply):
    cloud, plan = tiers.cloud, policy("{labels: {region: no}}")
    plan += policy("{sites: [manual, typo]}")
    tiers.park.stop()
    eventually(lambda: "park" not in connected(cloud))

    foreseen = apply(cloud, plan, "--dry-run")
    added = f"add {POLICY} all {{strategy: ship-only}}"
    assert foreseen["plant"]["changes"] == foreseen["line"]["changes"] == [added]
    assert foreseen["park"]["reason"] == "It is away."
    assert "`resources`" in foreseen["manual"]["reason"]
    assert resources(tiers.plant, POLICY) == resources(cloud, "fleet-plan") == {}

    assert summary(apply(cloud, plan)) == {
        "plant": "applied",
        "line": "applied",
        "park": "pending",
        "manual": "refused",
        "typo": "pending",
    }
    assert resources(tiers.line, POLICY)["all"]["strategy"] == "ship-only"
    assert resources(tiers.manual, POLICY) == {}
    tiers.park.restart()
    await_state(cloud, "park", "applied")
    assert list(resources(tiers.park, POLICY)) == ["all"]

    calls = managed_calls(tiers.park)
    apply(cloud, plan + policy("{sites: [plant]}", "other", "strategy: ski-rental, stream: s"))
    assert len(resources(tiers.plant, POLICY)) == 2
    assert managed_calls(tiers.park) == calls > 0

    relabel = cloud.http.put(f"{cloud.url}/v1/resources/site/park", json={"labels": {}})
    relabel.raise_for_status()
    eventually(lambda: not resources(tiers.park, POLICY))
    assert apply(cloud, "[]", "--dry-run")["line"]["changes"] == [f"remove {POLICY} all"]
    assert set(summary(apply(cloud, "[]")).values()) == {"not selected"}
    eventually(lambda: resources(tiers.plant, POLICY) == resources(tiers.line, POLICY) == {})


def test_neither_side_overwrites_the_others_resources(tiers, apply):
    park, url = tiers.park, f"{tiers.park.url}/v1/resources/{POLICY}"
    park.http.put(f"{url}/mine", json={"strategy": "replicate-all"}).raise_for_status()
    one, two = "strategy: ship-only, stream: one", "strategy: ship-only, stream: two"
    plan = policy("{sites: park}", "a", one) + policy("{sites: park}", "b", two)
    outcome = apply(tiers.cloud, plan + policy("{sites: park}", "Mine"))["park"]
    assert (outcome["state"], "own replication-policy 'mine'" in outcome["reason"]) == (
        "failed",
        True,
    )
    assert park.http.delete(f"{url}/a").status_code == 409

    traded = policy("{sites: park}", "a", two) + policy("{sites: park}", "b", one)
    assert apply(tiers.cloud, traded)["park"]["state"] == "applied"
    assert resources(park, POLICY)["a"]["stream"] == "two"
    apply(tiers.cloud, "[]")
    assert resources(park, POLICY) == {
        "mine": {"strategy": "replicate-all", "stream": None, "site": None, "threshold": None}
    }


def test_a_site_fails_what_would_cut_it_off_or_stop_its_writes(tiers, apply):
    def cap(budget):
        spec = f"{{uplink: true, monthly_budget: {budget}}}"
        return f"- select: {{sites: plant}}\n  resources: {{link-policy: {{cap: {spec}}}}}\n"

    for flags in (["--dry-run"], []):
        plan = cap("100kB") + settings("plant", "min_free_bytes: 1EB")
        outcome = apply(tiers.cloud, plan, *flags)["plant"]
        assert outcome["state"] == "failed"
        assert re.search(r"has used [0-9.]+ kB of 100.0 kB this month", outcome["reason"])
        assert "would stop all writes" in outcome["reason"]
    assert resources(tiers.plant, "link-policy") == {}

    changes = apply(tiers.cloud, cap("5GB"), "--dry-run")["plant"]["changes"]
    assert changes == ["add link-policy cap {uplink: true, monthly_budget: 5.0 GB}"]
    assert apply(tiers.cloud, cap("5GB"))["plant"]["state"] == "applied"
    apply(tiers.cloud, "[]")


def test_apply_says_which_entry_selects_nothing(tiers, tmp_path):
    plan = tmp_path / "plan.yaml"
    plan.write_text(policy("{labels: {Region: NO}}") + policy("{labels: {region: se}}"))
    said = at(tiers.cloud, "apply", plan, "--dry-run").stderr
    assert re.findall(r"Entry (\d) selects nothing", said) == ["2"]


def test_token_list_shows_shares_and_query_defaults(tiers):
    flags = ["--link-share", "0.2", "--allow-partial", "--timeout", "10", "--max-link-bytes", "5MB"]
    at(tiers.cloud, "token", "create", "board", "--scope", "read", *flags)
    listed = at(tiers.cloud, "token", "list").stdout
    at(tiers.cloud, "token", "revoke", "board")
    assert re.search(r"board .* 20% +allow partial, timeout 10 s, max link 5.0 MB", listed)


def test_settings_restart_every_process_in_place_and_outrank_its_own(tiers, apply):
    plant = tiers.plant
    plant.kill("datastore")
    plant.restart(max_body_bytes="1MiB")
    plan = settings("plant", "max-body-bytes: 64KiB")
    assert apply(tiers.cloud, plan)["plant"]["state"] == "applied"
    assert takes_a_long_write(plant) is False
    assert (plant.log().count('"Restarting"'), plant.exit_codes()) == (3, [None] * 3)

    # The site takes its settings back.
    plant.kill("manager")
    plant.restart(parent_may="status,logs,rotate,below", wait=False)
    eventually(lambda: takes_a_long_write(plant))
    await_links(tiers.cloud, plant)
    apply(tiers.cloud, "[]")
    await_links(tiers.cloud, tiers.line)


def test_rotation_reaches_each_tier_and_survives_outages(tiers):
    cloud, park = tiers.cloud, tiers.park

    def hashes():
        held = [*resources(cloud, "token").values(), *resources(tiers.plant, "token").values()]
        return {(each["site"], each["sha256"]) for each in held}

    before = hashes()
    park.stop()
    eventually(lambda: "park" not in connected(cloud))
    outcome = by_site(at(cloud, "rotate", "--all", "--json"))
    assert summary(outcome) == {
        "plant": "applied",
        "line": "applied",
        "park": "pending",
        "manual": "failed",
    }
    assert "`rotate`" in outcome["manual"]["reason"]
    assert sorted(site for site, _ in hashes() & before) == ["manual", "park"]

    # Both ends die once the new token exists.
    park.restart(wait=False)
    eventually(lambda: "park" in {site for site, _ in hashes() - before})
    park.kill()
    cloud.kill()
    cloud.restart()
    park.restart(wait=False)
    eventually(lambda: [site for site, _ in hashes() & before] == ["manual"])
    await_links(cloud, park, tiers.plant, tiers.line)
    assert len(hashes()) == 4


def test_logs_and_status_come_from_any_depth(tiers):
    cloud = tiers.cloud
    headers = {"x-request-id": "needle"}
    tiers.line.http.get(f"{tiers.line.url}/%1B[2Jnowhere", headers=headers)
    shown = at(cloud, "logs", "LINE", "--request-id", "needle").stdout
    assert shown.count("\n") == 1
    assert r"/\x1b[2Jnowhere" in shown

    lines = json.loads(at(cloud, "logs", "plant", "--json", "--lines", "2000").stdout)["lines"]
    assert {line["services"] for line in lines} == {"datastore", "broker", "manager"}
    assert "info" not in at(cloud, "logs", "plant", "--level", "warning").stdout
    assert "Site line" in at(cloud, "logs", "line", "--status").stdout
    assert at(cloud, "logs", "cloud", "--lines", "1").stdout.count("\n") == 1
    assert "`logs`" in at(cloud, "logs", "manual").stderr
    assert "`status`" in at(cloud, "logs", "manual", "--status").stderr
    assert "no site 'nobody'" in at(cloud, "logs", "nobody").stderr
    assert "child of 'plant'" in at(cloud, "retire", "line").stderr
    assert "below 'plant'" in at(cloud, "invite", "line").stderr


@pytest.fixture
def nowhere():
    port = Port()
    yield f"http://{port.address}"
    port.close()


def test_a_setting_that_cuts_a_site_off_is_rolled_back_once(fleet, tiers, apply, nowhere):
    cloud = tiers.cloud
    far = enrol(fleet, cloud, "far", settings_trial_s=12)
    await_links(cloud, far)
    plan = settings("far", f"parent: '{nowhere}'")
    outcome = apply(cloud, plan)["far"]
    assert outcome["state"] == "rolled back"
    assert "The link did not return within 12 s. Cannot connect" in outcome["reason"]
    assert apply(cloud, plan)["far"] == outcome
    assert far.log().count('"Restarting"') == 2

    # A reboot during a long trial ends it.
    far.kill()
    far.restart(settings_trial_s=3600)
    at(cloud, "apply", "--retry", "--wait", "0")
    eventually(lambda: far.log().count(f"No link to {nowhere}") == 2)
    far.kill()
    far.restart()
    assert "during the trial" in await_state(cloud, "far", "rolled back")["reason"]
    apply(cloud, "[]")


FUSSY = """
from narrows.cli import main
from narrows.runtime import app

def open_app(settings, launch, real=app.open_app):
    if settings.query_workers == 13:
        raise MemoryError("no room for 13 workers")
    return real(settings, launch)

app.open_app = open_app
main()
"""


def test_a_site_that_cannot_start_returns_to_the_settings_it_kept(tiers, apply, tmp_path):
    cloud, port, config = tiers.cloud, Port(), tmp_path / "site.yaml"
    assert run("join", invite(cloud, "fussy"), "--data", tmp_path).exit_code == 0
    config.write_text(f"listen: {port.address}\ndata: {tmp_path}")
    process = Process(
        [sys.executable, "-c", FUSSY, "serve", f"--config={config}"], tmp_path / "log"
    )
    try:
        eventually(lambda: "fussy" in connected(cloud))
        outcome = apply(cloud, settings("fussy", "max_body_bytes: 64KiB"))["fussy"]
        assert outcome["state"] == "applied"
        outcome = apply(cloud, settings("fussy", "query_workers: 13"))["fussy"]
        assert outcome["state"] == "rolled back"
        assert "no room for 13 workers" in outcome["reason"]

        config.write_text("half an edit")
        outcome = apply(cloud, settings("fussy", "query_workers: 2"))["fussy"]
        assert "cannot restart on its own settings" in outcome["reason"]
        with httpx.Client(trust_env=False) as http:
            site = SimpleNamespace(http=http, url=f"http://{port.address}")
            assert takes_a_long_write(site) is False
    finally:
        process.kill()
        port.close()
