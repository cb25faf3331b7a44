"""Each page on a fleet at work, in which every name that can be is HTML."""

import random
import re
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from narrows_loadgen.plant import Plant
from tests.analytics import live as pipelines
from tests.console.tab import PAGES, html
from tests.fleet.copying import decisions, until_copied
from tests.support.hooks import Hook
from tests.support.live import ask, eventually, put, replicas, write_table

PLANT, LINE, STREAM, FIELD, TAG = map(html, ["plant", "line", "stream", "field", "tag"])
TRIGGER, RULE, ACTUATOR, PIPELINE = map(html, ["trigger", "rule", "actuator", "pipeline"])
TREE = "Sites and their links"

BRANCHED = {
    "boxes": {
        "readings": {"source": "ovens", "columns": {"oven": "varchar", "heat": "double"}},
        "named": {"filter": f"oven <> '{html('filter')}'"},
        "doubled": {"map": {"twice": "heat * 2"}},
        "both": {"union": ["readings", "doubled"]},
        "summed": {"aggregate": {"n": "count(*)"}, "by": "oven", "window": "1s", "parallel": 2},
    },
    "outputs": {"sums": {"stream": html("sums"), "tags": "oven"}, "view": {"from": "named"}},
}
OVERLOADED = """
shedding: true
boxes:
  readings: {source: flood, columns: {v: double}}
  model: {python: pause, params: {ms: 5}}
outputs:
  out: {keep: 1m, qos: {delay: {300ms: 1, 1s: 0}}}
"""


def install(site, kind, name, **spec):
    answer = site.http.put(f"{site.url}/v1/{kind}s/{quote(name, safe='')}", json=spec)
    assert answer.is_success, answer.text


def heat_oven(site, heat=90.5):
    site.client.write("ovens", [{"oven": TAG, "heat": heat, FIELD: 2**53 + 1}])


@pytest.fixture(scope="module")
def fleet(browser, shared_fleet):
    often = {"report_interval_s": 1, "wait": False}
    cloud = shared_fleet.start("cloud", **often)
    plant = shared_fleet.start(PLANT, parent=cloud, **often)
    line = shared_fleet.start(LINE, parent=plant, **often)
    shared_fleet.wait()
    put(cloud, "link-policy", "plant", site=PLANT, daily_budget="50MB")
    source = Plant(10)
    for site in (plant, plant, line):
        rows = source.advance(900).rename_columns({"flow": FIELD})
        write_table(site, quote(STREAM, safe=""), rows, tags="machine")
        site.client.flush()
    first = "time < '2025-01-01 00:15:00Z'"
    until_copied(cloud, f"""FROM "{STREAM}" WHERE _site = '{PLANT}' AND {first}""")

    with ExitStack() as stack:
        drive = stack.enter_context(Hook())
        install(cloud, "actuator", ACTUATOR, http=drive.url, min=0, max=100, default=20)
        install(cloud, "rule", RULE, trigger=TRIGGER, actuator=ACTUATOR, value=75)
        alarm = {"stream": "ovens", "when": "heat > 80", "by": "oven"}
        install(cloud, "trigger", TRIGGER, **alarm, controller=True)
        install(cloud, "trigger", "quiet", stream="absent", silent="1h")
        install(plant, "trigger", "from-below", **alarm)
        install(cloud, "pipeline", PIPELINE, **BRANCHED)
        heat_oven(plant)
        heat_oven(cloud)
        yield SimpleNamespace(cloud=cloud, plant=plant, line=line, drive=drive)


@pytest.fixture
def tab(open_tab, fleet):
    tab = open_tab(fleet.cloud.url)
    yield tab
    assert tab.refusals == []


def size_of(text):
    number, unit = re.search(r"([\d.]+) ([kM]?)B", text).groups()
    return float(number) * {"": 1, "k": 1e3, "M": 1e6}[unit]


def test_pipelines_are_graphs_with_live_rates(tab, fleet):
    graph = tab.open("Pipelines").card(f"Graph of {PIPELINE}")
    expect(tab.row("Pipelines", PIPELINE)).to_contain_text("Running")
    fused = graph.get_by_role("group", name="named + doubled")
    expect(fused).to_contain_text(html("filter"))
    expect(fused).to_contain_text(re.compile(r"Queue\d of 2"))
    expect(graph.get_by_role("group", name="summed")).to_contain_text("aggregate × 2")
    expect(graph.locator(".arrow")).to_have_count(5)
    follows = tab.row("Stages", "both").locator("td").nth(1)
    expect(follows).to_have_text("readings, named + doubled")
    expect(tab.row("Outputs", "sums")).to_contain_text(html("sums"))

    def is_flowing():
        heat_oven(fleet.cloud)
        tab.refresh()
        return graph.locator(".arrow.flowing").count() >= 4

    eventually(is_flowing)
    boxes = [stage.bounding_box() for stage in graph.locator(".stage").all()]
    assert len({(box["x"], box["y"]) for box in boxes}) == 5
    tab.look("pipelines")


def test_a_pipeline_that_sheds_shows_where_and_a_view_how_it_is_written(tab, fleet):
    cloud = fleet.cloud
    pipelines.put(cloud, "idle", "boxes: {a: {source: ovens}, b: {filter: heat > 1}}")
    pipelines.put(cloud, "slow", OVERLOADED)
    graph = tab.open("Pipelines", name="slow").card("Graph of slow")

    def is_dropping():
        cloud.client.write("flood", [{"v": 1.5}] * 300)
        tab.refresh()
        says_so = "It drops rows to stay fresh" in graph.inner_text()
        return says_so and graph.locator(".stage.dropping").count()

    eventually(is_dropping)
    expect(tab.row("Pipelines", "slow").locator("td").last).to_have_text(re.compile("^[1-9]"))
    tab.look("pipelines-shedding")

    tab.page.get_by_role("link", name="idle").click()
    expect(tab.row("Pipelines", "idle")).to_contain_text("Runs while it is read")
    expect(tab.card("Graph of idle").locator(".stage strong")).to_have_text(["a", "b", "out"])
    expect(tab.card("Graph of idle").locator(".arrow")).to_have_count(2)
    tab.look("pipelines-view")
    for name in ("idle", "slow"):
        cloud.http.delete(pipelines.pipelines(cloud, name)).raise_for_status()


def test_the_map_shows_what_is_copied_and_why(tab, fleet):
    lanes = tab.open("Partitions").card(f"Map of {STREAM}")
    expect(lanes.get_by_role("group", name=LINE)).to_contain_text("Not copied")
    (replica,) = replicas(fleet.cloud)
    lanes.get_by_role("group", name=PLANT).get_by_role("link", name=re.compile("Warm|Hot")).click()
    chosen = tab.card(f"Replica from {PLANT}")
    expect(chosen).to_contain_text(f"Rows{replica['rows']:,}")
    expect(chosen).to_contain_text(decisions(fleet.cloud)["copies"][0]["reason"])
    expect(tab.row("When rows are copied", PLANT)).to_contain_text("learned")

    assert tab.calls("query") == []
    tab.press("Show the rows at each site")
    expect(lanes.get_by_role("group", name=LINE)).to_contain_text("9,000 rows")
    expect(lanes.get_by_role("group", name=PLANT)).to_contain_text("18,000 rows")
    tab.look("partitions")


def test_a_childs_map_shows_what_its_parent_holds(open_tab, fleet):
    fleet.cloud.client.query(f'SELECT count(*) FROM "{STREAM}"')
    tab = open_tab(fleet.plant.url).open("Partitions", stream=STREAM)
    tab.card(f"Map of {STREAM}").locator("a.at-parent").click()
    expect(tab.card(f"Partition of {PLANT}")).to_contain_text("Full copy at the parentYes")
    tab.look("partitions-child")
    tab.visit("Sites")
    expect(tab.row(TREE, PLANT)).to_contain_text("To cloud")
    expect(tab.row(TREE, PLANT)).to_contain_text("of 50 MB a day")


def test_triggers_and_their_firings_from_here_and_below(tab):
    tab.open("Triggers")
    expect(tab.row("Triggers", TRIGGER)).to_contain_text("Firing for 1 series")
    expect(tab.row("Triggers", "quiet")).to_contain_text("The stream does not exist yet")
    expect(tab.row("Triggers", "quiet")).to_contain_text("After 1h of silence")
    below = tab.card("Firings").get_by_role("row").filter(has_text="from-below")
    for text in (PLANT, TAG, f"{FIELD} 9007199254740993"):
        expect(below).to_contain_text(text)
    tab.look("triggers")

    tab.page.get_by_label("Find a trigger").press_sequentially("QUI")
    expect(tab.card("Triggers").locator("tbody tr")).to_have_count(1)
    expect(tab.page.get_by_label("Find a trigger")).to_be_focused()


def test_commands_show_who_holds_an_actuator_and_when_it_fails(tab, fleet):
    heat_oven(fleet.cloud)
    row = tab.open("Commands").row("Actuators", ACTUATOR)
    expect(row).to_contain_text("At its target")
    expect(row).to_contain_text(f"75 by the rule '{RULE}'")
    expect(tab.row("Rules", RULE)).to_contain_text("Running")
    expect(tab.card("Audit log")).to_contain_text("Delivered")

    fleet.drive.status = 503
    override = {"actuator": ACTUATOR, "value": 5, "reason": html("reason")}
    fleet.cloud.http.post(f"{fleet.cloud.url}/v1/control/overrides", json=override)
    row.get_by_role("link").click()
    expect(row).to_contain_text("Failing")
    expect(tab.card("Audit log")).to_contain_text(html("reason"))
    tab.look("commands")
    fleet.drive.status = 200
    expect(row).to_contain_text("Overridden")


def test_the_tree_has_each_links_bytes_budget_and_saving(tab, fleet):
    def forwarding():
        reports = fleet.cloud.http.get(f"{fleet.cloud.url}/v1/reports").json()
        return reports["forwarding_bytes"]

    eventually(lambda: forwarding().get(PLANT, 0) > 2.5 * forwarding().get(LINE, 0) > 100_000)
    tab.open("Sites")
    expect(tab.card("Sites in reach")).to_contain_text("2 of 2")
    expect(tab.card("Saved")).to_contain_text("fewer bytes")
    expect(tab.row(TREE, PLANT)).to_contain_text("of 50 MB a day")
    carried, forwarded, saved = map(
        size_of, tab.row(TREE, PLANT).locator("td").all_inner_texts()[2:5]
    )
    (meter,) = [site.link_bytes for site in fleet.cloud.links().sites if site.name == PLANT]
    assert carried == pytest.approx(meter.total, rel=0.1)
    assert forwarded == pytest.approx(forwarding()[PLANT], rel=0.01)
    assert saved == pytest.approx(forwarded - carried, rel=0.02)

    expect(tab.row(TREE, LINE)).to_contain_text(f"below {PLANT}")
    tab.row(TREE, LINE).get_by_role("link").press("Enter")
    expect(tab.card(f"Link of {LINE}")).to_contain_text(f"Up to {PLANT}")
    expect(tab.card(f"Site {LINE}")).to_contain_text(re.compile(r"since its start9,00\d"))
    tab.look("sites")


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
    tab.open("Pipelines", name="it's").page.get_by_role("link", name="dead letters").click()
    tab.press("Run")
    expect(tab.card("Answer")).to_contain_text("'text' does not fit")


def test_every_page_with_a_site_down(tab, fleet):
    fleet.plant.kill()
    try:
        tab.open("Sites")
        expect(tab.card("Sites in reach")).to_contain_text("0 of 2")
        expect(tab.row(TREE, PLANT)).to_contain_text(re.compile("DownLast heard.*Stale"))
        expect(tab.row(TREE, LINE)).to_contain_text(f"Unknown{PLANT} is out of reach")
        for name in PAGES:
            expect(tab.visit(name).locator(".notice.bad")).to_have_count(0)
            tab.look(f"down-{name.lower()}")

        tab.visit("Partitions")
        tab.press("Show the rows at each site")
        expect(tab.card(f"Map of {STREAM}")).to_contain_text("Partial answer")
    finally:
        fleet.plant.restart()
    tab.visit("Sites")
    expect(tab.card("Sites in reach")).to_contain_text("2 of 2")


# The link stays down after it.
def test_a_budget_that_stops_queries_and_then_the_link(open_tab, fleet):
    plant, noise = fleet.plant, random.Random(0)

    def set_budget(times_used):
        (link,) = plant.http.get(f"{plant.url}/v1/sites").json()["sites"]
        used = link["budget"]["periods"][0]["used_bytes"]
        put(plant, "link-policy", "line", monthly_budget=int(used * times_used))

    # The least budget is 100 kB.
    put(plant, "link-policy", "line", monthly_budget="1GB")
    fleet.line.client.write("noise", [{"v": noise.randbytes(500).hex()} for _ in range(220)])
    plant.client.query("FROM noise")

    set_budget(1.5)
    tab = open_tab(plant.url).open("Sites", site=LINE)
    row = tab.row(TREE, LINE)
    expect(row).to_contain_text(re.compile("Queries stopped.*The rest is kept for control"))
    expect(tab.card("Sites in reach")).to_contain_text(f"Queries stopped: {LINE}")
    expect(tab.card(f"Link of {LINE}")).to_contain_text("narrows allow SITE SIZE")
    tab.look("budget-reserve")

    set_budget(0.95)
    eventually(lambda: not plant.links().sites[0].connected)
    tab.refresh()
    expect(tab.card("Sites in reach")).to_contain_text("0 of 1")
    expect(row).to_contain_text("Hung upIts budget is spent")
