"""A site with nothing, one with more than a test can start, and one that is gone."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.console.tab import PAGES, Tab

TREE = "Sites and their links"
EMPTY = {
    "Sites": "No site has connected to this one",
    "SQL": "There are no streams yet",
    "Partitions": "There are no streams yet",
    "Pipelines": "This site has no pipelines",
    "Triggers": "Nothing has fired",
    "Commands": "This site has no actuators",
}


@pytest.fixture(scope="module")
def site(browser, shared_fleet):
    return shared_fleet.start("alone")


@pytest.fixture
def tab(open_tab, site):
    return open_tab(site.url)


def answer(tab, route, **body):
    tab.page.route(f"**/v1/{route}*", lambda call: call.fulfill(json=body))


def test_every_page_says_how_to_fill_it(tab):
    tab.open("no-such-page")
    for name in PAGES:
        expect(tab.visit(name)).to_contain_text(EMPTY[name])
        tab.look(f"empty-{name.lower()}")
    assert tab.refusals == []


def test_the_browser_refuses_html_and_other_origins(browser, site):
    page = browser.new_page()
    page.goto(site.url)
    attempt = """() => new Promise((refused) => {
        addEventListener("securitypolicyviolation", (event) => refused(event.effectiveDirective));
        try { %s } catch {}
    })"""
    assert page.evaluate(attempt % "document.body.innerHTML = '<b>'") == "require-trusted-types-for"
    page.reload()
    assert page.evaluate(attempt % "fetch('http://127.0.0.1:1/')") == "connect-src"
    page.close()


def test_a_hidden_page_does_not_poll(browser, site):
    # A fake clock is the whole profile's.
    tab = Tab(browser.new_context(), site.url)
    tab.page.clock.install()
    tab.open("Sites").visit("Triggers")
    tab.set_hidden(True)
    tab.page.evaluate(
        "() => { const real = fetch; window.calls = 0; fetch = (...a) => (calls++, real(...a)); }"
    )
    tab.page.clock.run_for(60_000)
    assert tab.page.evaluate("calls") == 0
    with tab.page.expect_request("**/v1/firings*"):
        tab.set_hidden(False)
    tab.page.context.close()


def test_hundreds_of_sites(tab):
    day = {"name": "day", "limit_bytes": 10**6, "resets_at": "2025-01-02T00:00:00Z"}
    links = {"link_bytes": {"up": {"query": 5000}, "down": {}}, "stopped": [], "connected": True}
    sites = [links | {"name": f"park-{n}", "parent": "alone"} for n in range(600)]
    sites[450]["connected"] = False
    sites[451] |= {"stopped": ["replication", "query"]}
    sites[451] |= {"budget": {"periods": [day | {"used_bytes": 960_000}]}}
    running_out = day | {"used_bytes": 500_000, "exhausted_at": "2025-01-01T20:00:00Z"}
    sites[452] |= {"budget": {"periods": [running_out]}}
    answer(tab, "sites", site="alone", sites=sites, uplink=None)

    tree = tab.open("Sites").card(TREE)
    expect(tab.card("Sites in reach")).to_contain_text("599 of 600")
    expect(tree).to_contain_text("Showing the first 200 of 601")
    tab.page.get_by_label("Only those in trouble").check()
    expect(tree.get_by_role("link")).to_have_text(["alone", "park-450", "park-451", "park-452"])
    expect(tab.row(TREE, "park-451")).to_contain_text("Queries stopped")
    expect(tab.row(TREE, "park-452")).to_contain_text("Runs out 2025-01-01 20:00")
    tab.look("many-sites")


def test_a_report_that_has_not_loaded_is_not_called_missing(tab):
    tab.page.route("**/v1/reports", lambda call: call.abort())
    expect(tab.open("Sites").row(TREE, "alone").locator("td").last).to_have_text("\N{EN DASH}")
    expect(tab.card("Site alone")).to_contain_text("The reports have not loaded")


def test_thousands_of_partitions(tab):
    def partition(n, minutes=5):
        start = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(minutes=5 * n)
        end = start + timedelta(minutes=minutes, seconds=-1)
        times = {"min_time": start.isoformat(), "max_time": end.isoformat()}
        sizes = {"rows": 300, "bytes": 1000, "shipped_bytes": max(0, n - 3000) * 1.5}
        return {"site": "alone", "file": f"{n}+{minutes}", "replica": False} | times | sizes

    late = [partition(n, minutes=9000) | {"resolution_s": 3600} for n in range(100, 600, 100)]
    totals = {
        "partitions": {"count": 5005, "bytes": 5_005_000},
        "replicas": {"count": 0, "bytes": 0},
    }
    stream = {"name": "m", "key": "m", "columns": [], "sites": ["alone"]} | totals
    answer(tab, "replication/holdings", streams=[stream])
    answer(
        tab, "partitions", partitions=[*map(partition, range(5000)), *late], open=[], set_aside=[]
    )

    marks = tab.open("Partitions").card("Map of m").locator("a.mark")
    expect(tab.card("Map of m")).to_contain_text("5,005 partitions")
    labels = marks.evaluate_all("marks => marks.map((one) => one.ariaLabel)")
    assert len(labels) < 250
    assert sum(int(label.split()[0].replace(",", "")) for label in labels) == 5005
    assert tab.card("Map of m").locator("a.summary").count() == 2
    assert (labels[0].split()[-1], labels[-1].split()[-1]) == ("Cold.", "Hot.")

    marks.first.press("ArrowRight")
    expect(marks.nth(1)).to_be_focused()
    marks.last.click()
    tab.look("many-partitions")
    tab.page.get_by_role("link", name="Zoom in").click()
    expect(marks.first).to_have_attribute("aria-label", re.compile("^1 partition,"))
    tab.page.get_by_role("link", name="Hour").click()
    expect(marks).to_have_count(13)


def test_an_archive_stands_out_in_each_of_its_states(tab):
    states = {
        "archived": "answers",
        "returning": "way back",
        "retired": "retired",
        "orphaned": "not read",
    }
    files = [
        {"site": "north", "file": state, "replica": True, "state": state, "rows": 1, "bytes": 9}
        | {"min_time": f"2025-01-0{day}T00:00:00Z", "max_time": f"2025-01-0{day}T23:00:00Z"}
        for day, state in enumerate([*states, "live"], 1)
    ]
    totals = {"partitions": {"count": 0, "bytes": 0}, "replicas": {"count": 5, "bytes": 45}}
    stream = {"name": "m", "key": "m", "columns": [], "sites": ["north"]} | totals
    answer(tab, "replication/holdings", streams=[stream])
    answer(tab, "partitions", partitions=files, open=[], set_aside=[])
    marks = tab.open("Partitions").card("Map of m").locator("a.archive")
    expect(marks).to_have_count(len(states))
    for n, words in enumerate(states.values()):
        marks.nth(n).click()
        expect(tab.card("Replica from north").locator(".notice")).to_contain_text(words)


def test_an_answer_that_cannot_be_drawn_leaves_the_other_pages_working(tab):
    answer(tab, "sites", sites=None)
    expect(tab.open("Sites").page.locator("main")).to_contain_text("cannot draw this page")
    expect(tab.visit("Triggers")).to_contain_text("Nothing has fired")
    assert "TypeError" in tab.faults[0]
    tab.faults.clear()


def test_a_site_that_stops_answering(tab, site):
    main = tab.open("Sites").visit("Sites")
    site.kill()
    try:
        tab.refresh()
        expect(main).to_contain_text("No contact with the site")
        expect(main).to_contain_text("Stale: the links")
        tab.look("site-gone")
    finally:
        site.restart()
    tab.refresh()
    expect(main.locator(".notice")).to_have_count(0)
