"""Budgets, allowances and link changes, with real sites."""

import secrets

from narrows_loadgen.bench.link import greed
from tests.support.live import ask, eventually, run


def test_greedy_dashboards_stay_within_the_budget_over_tls(tmp_path):
    figures = greed(tmp_path, budget=4_000_000)
    assert 40 < figures["relayed_percent_of_budget"] < figures["counted_percent_of_budget"] < 100


def test_an_allowance_reopens_a_link_and_both_ends_record_the_changes(fleet):
    cloud = fleet.start("cloud", replication="ship-only")
    plant = fleet.start("plant", parent=cloud)
    plant.client.write("m", [{"v": secrets.token_hex(1000)} for _ in range(150)])
    assert ask(cloud, "FROM m").is_success
    policy = f"{cloud.url}/v1/resources/link-policy/all"
    cloud.http.put(policy, json={"monthly_budget": "100kB"}).raise_for_status()
    eventually(lambda: "is spent" in (plant.links().uplink.error or ""))
    assert ask(cloud, "FROM m").status_code == 503

    for arguments, complaint in [
        (["nobody", "1MB", "--for", "1h"], "has no child 'nobody'"),
        (["plant", "lots", "--for", "1h"], "such as 500MB"),
        (["plant", "200", "--for", "1h"], "with its unit"),
        (["plant", "1MB", "--for", "soon"], "not a span"),
        (["plant", "1MB", "--for", "1h", "--for-token", "x"], "no token 'x'"),
    ]:
        assert complaint in run("allow", *arguments, url=cloud.url).output
    assert run("allow", "plant", "50", "MB", "--for", "1h", url=plant.url).exit_code == 0
    eventually(lambda: ask(cloud, "FROM m").is_success)

    sql = "SELECT _site, change FROM narrows_links WHERE change <> 'stage' ORDER BY _site, time"
    changes = ["connected", "lost", "connected"]
    expected = [[site, change] for site in ("cloud", "plant") for change in changes]
    eventually(lambda: ask(cloud, sql).json().get("rows") == expected)
