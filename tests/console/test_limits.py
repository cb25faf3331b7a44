"""What a site's rules and budgets look like when they bite."""

import random
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.support.live import ask, eventually, put

TREE = "Sites and their links"


@pytest.fixture(scope="module")
def fleet(browser, shared_fleet):
    cloud = shared_fleet.start("cloud", wait=False)
    north = shared_fleet.start("north", parent=cloud, wait=False)
    shared_fleet.wait()
    return SimpleNamespace(cloud=cloud, north=north)


@pytest.fixture
def tab(open_tab, fleet):
    return open_tab(fleet.cloud.url)


def test_a_privacy_rule_is_named_as_the_cause(tab, fleet):
    fleet.north.client.write("power", [{"time": "2100-01-01T00:00:00Z", "watts": 5.5}])
    put(fleet.north, "privacy", "power", stream="power", granularity="1h")
    expect(tab.open("SQL").run("FROM power")).to_contain_text("A privacy rule at north forbids")
    answer = tab.run("SELECT count(*) FROM power")
    expect(answer).to_contain_text("are shared only in whole buckets of 1 h")

    tab.open("Partitions", stream="power").press("Show the rows at each site")
    expect(tab.card("Map of power")).to_contain_text("This stream is private at north")
    tab.look("private")


def test_an_answer_from_replicas_says_how_old_it_is(tab, fleet):
    fleet.north.client.write("pumps", [{"v": 1}])
    fleet.north.client.flush()
    put(fleet.cloud, "pin", "pumps", stream="pumps")
    eventually(lambda: "as_of" in ask(fleet.cloud, "FROM pumps", max_staleness=3600).json())
    tab.open("SQL").page.get_by_label("Data age").select_option("Up to 1 h")
    expect(tab.run("FROM pumps")).to_contain_text("It has every write up to 20")


def test_a_pipeline_leads_to_the_rows_that_its_output_has_refused(tab, fleet):
    cloud = fleet.cloud
    spec = {
        "boxes": {"scans": {"source": "scans", "start": "earliest", "columns": {"v": "varchar"}}},
        "outputs": {"out": {"stream": "numbers"}},
    }
    cloud.http.put(f"{cloud.url}/v1/pipelines/it's", json=spec).raise_for_status()
    cloud.client.write("numbers", [{"v": 1.5}])
    cloud.client.write("scans", [{"v": "text"}])
    eventually(lambda: ask(cloud, "FROM narrows_dead_letters").json().get("rows"))
    tab.open("Pipelines").page.get_by_role("link", name="dead letters").click()
    tab.press("Run")
    expect(tab.card("Answer")).to_contain_text("'text' does not fit")


# The link stays down after it.
def test_a_budget_that_stops_queries_and_then_the_link(tab, fleet):
    cloud = fleet.cloud

    def link():
        return cloud.http.get(f"{cloud.url}/v1/sites").json()["sites"][0]

    def set_budget(times_used):
        used = link()["budget"]["periods"][0]["used_bytes"]
        put(cloud, "link-policy", "north", monthly_budget=int(used * times_used))

    put(cloud, "link-policy", "north", monthly_budget="1GB")
    noise = random.Random(0)
    fleet.north.client.write("noise", [{"v": noise.randbytes(500).hex()} for _ in range(220)])
    cloud.client.query("FROM noise")

    set_budget(1.5)
    row = tab.open("Sites").row(TREE, "north")
    expect(row).to_contain_text("Queries stopped")
    expect(row).to_contain_text("The rest is kept for control")
    expect(tab.card("Sites in reach")).to_contain_text("Queries stopped: north")
    expect(tab.card("Link of north")).to_contain_text("narrows allow north")
    tab.look("budget-reserve")

    set_budget(0.95)
    eventually(lambda: not link()["connected"])
    tab.refresh()
    expect(tab.card("Sites in reach")).to_contain_text("0 of 1")
    expect(row).to_contain_text("Hung upIts budget is spent")
    tab.look("budget-spent")
