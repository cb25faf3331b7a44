"""A site with nothing, one with more than a test can start, and one that is gone."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.console.tab import PAGES, Tab, html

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


def spread(plants):
    """The plants' rows come to `alone`, which lends their filters to `gpu`."""

    def task(name, role, *takers):
        figures = dict.fromkeys(("rows_in", "rows_out", "busy_s", "dropped", "queued"), 1)
        sent = {f"{taker}/0": 1 for taker in takers}
        return {"task": name, "role": role, "sent": sent, "state_bytes": 0} | figures

    def placed(box, lane, site, why):
        return {"box": box, "lane": lane, "site": site, "why": why, "standby": [], "bytes_per_s": 5}

    boxes = {
        "readings": {"source": "pumps", "at": {"all": True}},
        "warm": {"from": "readings", "filter": "v > 20", "pool": "gpu"},
    }
    status = {
        "state": "applied",
        "running": True,
        "tasks": [
            *(task(f"readings@{one}", "source", f"warm@{one}") for one in plants),
            *(task(f"warm@{one}", "rows", "warm") for one in plants),
            task("warm", "rows", "raw._origin"),
            task("raw._origin", "rows", "outputs.raw"),
            task("outputs.raw", "output"),
        ],
        "placement": {
            "state": "applied",
            "sites": {one: {"state": "applied"} for one in plants},
            "boxes": [
                *(placed("readings", one, one, "Its stream is there.") for one in plants),
                *(placed("warm", one, "gpu", f"It cannot run at {one}.") for one in plants),
            ],
            "bytes_per_s": 2000,
            "lost": [],
            "left_out": {},
        },
        "arrows": {one: {"state": "live", "rows": 1200, "link_bytes": 3400} for one in plants},
        "lent": {f"warm@{one}": {"site": "gpu"} for one in plants},
    }
    outputs = {"raw": {"from": "warm", "stream": "raw"}}
    return {"name": "hot", "spec": {"boxes": boxes, "outputs": outputs}, "status": status}


def test_a_pipeline_over_hundreds_of_sites(tab):
    odd = html("a+b@c")
    pipeline = spread([*(f"park-{n}" for n in range(199)), odd])
    status, arrows = pipeline["status"], "Sites and arrows"
    answer(tab, "pipelines", pipelines=[pipeline])
    graph, listed = tab.open("Pipelines").card("Graph of hot"), tab.row("Pipelines", "hot")
    expect(graph.locator(".kind")).to_have_text(["inlet × 200", "lent filter × 200", "output"])
    expect(tab.row("Stages", "raw").locator("td").nth(1)).to_have_text("warm")
    expect(tab.row("Placement", "readings ×\xa0200")).to_contain_text("and 197 more")
    expect(tab.row("Placement", "warm ×\xa0199")).to_contain_text("warm@park-0: It cannot run at")
    expect(listed).to_contain_text("Running")

    status["arrows"]["park-150"] |= {"state": "away", "fault": html("fault")}
    tab.refresh()
    expect(listed).to_contain_text("1 arrow down")
    expect(tab.card(arrows).locator("tbody tr").first).to_have_text(
        f"park-150AppliedDown{html('fault')}1,2003.4 kB"
    )
    status["lent"]["warm@park-7"] |= {"site": "spare", "fault": "At spare: no answer"}
    tab.refresh()
    expect(listed).to_contain_text("A lent box waits")
    expect(tab.row("Placement", "warm@park-7")).to_contain_text("spareWaitingAt spare: no answer")
    tab.look("pipelines-spread")

    tab.page.get_by_label("Find a site").fill("a+b")
    expect(tab.card("Placement").locator("td strong")).to_have_text(
        [f"readings@{odd}", f"warm@{odd}"]
    )
    expect(tab.card(arrows).locator("td strong")).to_have_text([odd])


def test_a_site_lists_its_shares_of_pipelines_from_above(tab):
    def share(name, owner):
        spec = {"owner": owner, "here": ["warm@alone"]}
        return {"name": name, "spec": spec, "status": {"state": "applied"}}

    shares = [share(f"{html('hot')}@cloud", "cloud"), share("own", "alone")]
    answer(tab, "resources/pipeline-share", resources=shares)
    cells = tab.open("Pipelines").card("Shares").locator("td")
    expect(cells).to_have_text([html("hot"), "cloud", "Applied", "warm@alone"])
    expect(tab.page.locator("main")).not_to_contain_text("no pipelines")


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
