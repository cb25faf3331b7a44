"""Requirements, over three tiers of real processes."""

import json
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from tests.fleet.managed import at, connected, resources, states
from tests.support.ageing import START_S, Everything, readings
from tests.support.live import ask, eventually, metric

ROWS = 20_000


@pytest.fixture(scope="module")
def tiers(shared_fleet):
    """`plant` has `line` below it. `manual` gives no permits. `line` writes a row a second."""
    cloud = shared_fleet.start("cloud", wait=False)
    below, permits = {"parent": cloud, "wait": False}, "resources,retention,below"
    plant = shared_fleet.start("plant", split=True, parent_may=permits, **below)
    manual = shared_fleet.start("manual", **below)
    line = shared_fleet.start("line", parent=plant, parent_may=permits, wait=False)
    shared_fleet.wait()
    eventually(lambda: "line" in connected(cloud))
    labels = {"labels": {"kind": "press"}}
    plant.http.put(url(plant, "site", "line"), json=labels).raise_for_status()
    times = pa.array((1_700_000_000 + np.arange(ROWS)) * 10**6, pa.timestamp("us", "UTC"))
    values = np.random.default_rng(1).random(ROWS)
    line.append_table("m", pa.table({"time": times, "id": ["a"] * ROWS, "v": values}), ["id"])
    line.client.flush()
    return SimpleNamespace(cloud=cloud, plant=plant, manual=manual, line=line)


@pytest.fixture(autouse=True)
def tidy(tiers):
    yield
    managed = tiers.cloud, tiers.plant, tiers.line
    for site in managed:
        for kind in ("requirement", "privacy", "retention"):
            for name in resources(site, kind):
                site.http.delete(url(site, kind, name)).raise_for_status()
    eventually(lambda: not any(map(installed, managed)))


def url(site, kind, name):
    return f"{site.url_of('manager')}/v1/resources/{kind}/{name}"


def put(site, kind, name="it", **spec):
    return site.http.put(url(site, kind, name), json={"stream": "m"} | spec)


def quantiles(site, name="it", **more):
    return put(site, "requirement", name, form="quantiles", columns="v", **more)


def installed(site):
    specs = resources(site, "aggregator").values()
    return sorted((each["form"], each["resolution"], *each["settings"].values()) for each in specs)


def verdicts(site, name="it"):
    status = site.http.get(url(site, "requirement", name)).raise_for_status().json()["status"]
    return {each["site"]: each for each in status["sites"]}


def await_state(site, at_site, state):
    return eventually(lambda: (now := verdicts(site)[at_site])["state"] == state and now)


def managed_calls(site):
    return metric(site, 'narrows_http_requests_total{route="/internal/manage"', "manager")


def test_tiers_share_one_aggregator_which_goes_when_no_one_needs_it(tiers):
    cloud, plant, line = tiers.cloud, tiers.plant, tiers.line
    assert managed_calls(tiers.manual) == 0
    flags = ["--stream", "M", "--form", "quantiles", "--column", "V", "--resolution", "1h"]
    added = at(cloud, "require", "add", "p99", *flags, "--error", "1%", "--json")
    sites = json.loads(added.stdout)["resources"][0]["status"]["sites"]
    assert {each["site"]: each["state"] for each in sites} == {
        **dict.fromkeys(["cloud", "plant", "line"], "ready"),
        "manual": "refused",
    }
    assert (added.exit_code, installed(tiers.manual)) == (1, [])
    assert installed(cloud) == installed(plant) == installed(line) == [("quantiles", "1h", 400)]
    assert {each["state"] for each in states(cloud).values()} == {"not selected"}
    assert "`resources`" in at(cloud, "require", "list", "--json").stdout

    calls, presses = managed_calls(tiers.manual), {"labels": {"kind": "press"}}
    quantiles(plant, resolution="90m", error=0.004, select=presses).raise_for_status()
    put(cloud, "requirement", resolution="20m", select={"sites": "LINE"}).raise_for_status()
    eventually(lambda: installed(line) == [("quantiles", "10m", 800)])
    assert installed(plant) == [("quantiles", "1h", 400)]
    assert managed_calls(tiers.manual) == calls
    (name,) = resources(line, "aggregator")
    assert line.http.delete(url(line, "aggregator", name)).status_code == 409

    plant.http.delete(url(plant, "requirement", "it")).raise_for_status()
    assert at(cloud, "require", "remove", "p99").exit_code == 0
    eventually(lambda: (installed(plant), installed(line)) == ([], [("rollup", "20m")]))


def test_a_site_that_was_away_catches_up_and_is_judged_then(tiers):
    cloud, line = tiers.cloud, tiers.line
    put(cloud, "requirement", "old", form="distinct", columns="id", resolution="1d")
    put(cloud, "requirement", "kept", resolution="1h")
    eventually(lambda: installed(line) == [("distinct", "1h", 14)])
    line.kill()
    eventually(lambda: "line" not in connected(cloud))
    cloud.http.delete(url(cloud, "requirement", "old")).raise_for_status()
    answer = put(cloud, "requirement", form="quantiles", columns="id", resolution="1m")
    away = next(each for each in answer.json()["status"]["sites"] if each["site"] == "line")
    assert (away["state"], away["reason"]) == ("pending", "It is away.")

    tiers.plant.kill("manager")
    tiers.plant.restart()
    line.restart()
    assert "cannot summarise id (VARCHAR)" in await_state(cloud, "line", "refused")["reason"]
    eventually(lambda: installed(line) == [("rollup", "1h")])
    assert installed(tiers.plant) == [("quantiles", "1m", 800)]


def test_a_refusal_offers_what_every_site_would_meet(tiers):
    cloud, plant, line = tiers.cloud, tiers.plant, tiers.line
    put(line, "privacy", granularity="20m").raise_for_status()
    put(plant, "privacy", granularity="15m").raise_for_status()
    only = {"sites": ["line"]}
    refused = quantiles(cloud, resolution="1m", select=only)
    offer = refused.json()["offer"]
    assert (refused.status_code, offer) == (
        409,
        {"stream": "m", "resolution": "1h", "select": only},
    )
    assert "leaves 'plant' only as aggregates" in refused.json()["detail"]
    assert resources(cloud, "requirement") == {}
    put(cloud, "requirement", **offer).raise_for_status()
    await_state(cloud, "line", "ready")

    put(plant, "privacy", granularity="1d").raise_for_status()
    assert await_state(cloud, "line", "refused")["offer"]["resolution"] == "1d"
    eventually(lambda: installed(line) == [])
    put(plant, "requirement", resolution="20m", select=only).raise_for_status()
    quantiles(line, resolution="1m").raise_for_status()
    eventually(lambda: installed(line) == [("quantiles", "1m", 800)])


def test_a_budget_and_the_columns_are_judged_by_the_site_that_has_the_rows(tiers):
    cloud, line = tiers.cloud, tiers.line
    wrong = put(cloud, "requirement", form="distinct", columns="w", resolution="1h").json()
    assert ("At 'line', 'm' has no column 'w'" in wrong["detail"], wrong["offer"]) == (True, None)

    put(cloud, "requirement", resolution="1s").raise_for_status()
    eventually(lambda: installed(line))
    put(line, "retention", mode="drop", max_bytes="1GB").raise_for_status()
    eventually(lambda: not installed(line))
    assert verdicts(cloud)["line"]["cause"] == "budget"
    offer = put(cloud, "requirement", resolution="2s").json()["offer"]
    assert offer["resolution"] in ("4s", "5s")  # A row takes 6 to 9 bytes, and a rollup's 29.
    put(cloud, "requirement", **offer).raise_for_status()
    await_state(cloud, "line", "ready")


def test_retention_from_a_parent_needs_its_own_permit(tiers, tmp_path):
    def apply(resources):
        (tmp_path / "plan").write_text(f"- {{select: {{sites: line}}, resources: {{{resources}}}}}")
        return at(tiers.plant, "apply", tmp_path / "plan", "--json")

    line, pin = tiers.line, "pin: {p: {stream: m}}"
    assert "cannot give" in apply("privacy: {p: {stream: m, granularity: 1h}}").output
    plan = f"retention: {{r: {{stream: m, mode: drop}}}}, {pin}"
    assert apply(plan).exit_code == 0
    assert "`retention` out of" in line.http.delete(url(line, "retention", "r")).text
    apply(pin)
    line.stop()
    line.restart(parent_may="resources")
    (state,) = json.loads(apply(plan.replace("p:", "q:")).stdout)["sites"]
    assert (state["state"], "`retention`" in state["reason"]) == ("refused", True)
    assert (resources(line, "retention"), list(resources(line, "pin"))) == ({}, ["q"])
    assert apply("").exit_code == 0


def test_a_rollup_follows_queries_from_above_and_a_privacy_rule_hides_its_width(tiers):
    cloud, line, oracle = tiers.cloud, tiers.line, Everything()
    line.append_table("f", rows := readings(START_S, 7200, 2), ["machine"])
    line.client.flush()
    oracle.add(rows, "line")
    put(cloud, "requirement", stream="f", resolution="1h").raise_for_status()
    await_state(cloud, "line", "ready")

    def widths_read(site, minutes):
        bucket = f"time_bucket(INTERVAL {minutes} minute, time)"
        sql = f"SELECT {bucket} AS t, count(*), avg(v) FROM m WHERE time < '2025-01-01' GROUP BY t"
        answer = ask(site, sql.replace("FROM m", "FROM f")).raise_for_status().json()
        oracle.check(sql, answer)
        sources = answer.get("sources", [])
        assert {(one["source"], one["use"]) for one in sources} <= {("rollup", "exact")}
        return [one["resolution_s"] for one in sources]

    assert (widths_read(cloud, 60), widths_read(cloud, 10)) == ([3600], [])
    assert eventually(lambda: widths_read(cloud, 10)) == [600]
    assert eventually(lambda: widths_read(line, 5)) == [300]
    assert (verdicts(cloud)["line"]["state"], installed(line)) == ("ready", [("rollup", "1h")])

    put(line, "privacy", stream="f", granularity="1h").raise_for_status()
    eventually(lambda: not widths_read(cloud, 60))
    assert widths_read(line, 60) == [300]
