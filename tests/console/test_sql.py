"""The SQL page, and what the console costs on a link."""

import re
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from narrows.model.system_tables import SCHEMA, SYSTEM_TABLES
from narrows_loadgen.wire import Wire
from tests.console.tab import NARROW, PAGES, WIDE, html
from tests.support.live import ask, eventually, put

PLANT, STREAM, TABLE, FIELD, TAG = map(html, ["plant", "stream", "table", "field", "tag"])
MEANS = f'SELECT time, _site, pump, avg("{FIELD}") AS "{FIELD}" FROM "{STREAM}" GROUP BY ALL'
ODD_VALUES = """
    SELECT * FROM (VALUES
        ('=1+1', 9007199254740993, 12345678901234567890.10, [-9007199254740993], 1.0::DOUBLE),
        ('@SUM(A1)', -5, -0.50, [], 1e300), ('-7.5', NULL, NULL, NULL, 'nan'),
        ('+a, "b"', 0, 0, [1], 0.1), (E'\\tx\\ny', 1, 1, [2], -2.5), ('', 2, 2, [3], NULL)
    ) t("=name", whole, exact, list, float)
"""


@pytest.fixture(scope="module")
def fleet(browser, shared_fleet):
    # So that nothing crosses the links unless it is asked for.
    quiet = {"heartbeat_s": 600, "report_interval_s": 3600, "wait": False}
    cloud = shared_fleet.start("cloud", replication="ship-only", **quiet)
    wire = Wire(cloud)
    plant = shared_fleet.start(PLANT, parent=wire, **quiet)
    other = shared_fleet.start("constructor", parent=cloud, **quiet)
    shared_fleet.wait()
    for site, minutes in ((plant, 50), (other, 10)):
        rows = [
            {"time": f"2025-01-01T08:{n:02}:00Z", "pump": TAG, FIELD: minutes + n % 7 / 3}
            for n in range(minutes)
        ]
        site.client.write(STREAM, rows)
    table = f"{cloud.url}/v1/tables/{quote(TABLE, safe='')}"
    cloud.http.put(table, json=[{"pump": TAG, "rated_kw": 15}]).raise_for_status()
    return SimpleNamespace(cloud=cloud, plant=plant, other=other, wire=wire)


@pytest.fixture
def tab(open_tab, fleet):
    return open_tab(fleet.cloud.url).open("SQL")


def test_an_answer_as_a_table_a_chart_a_plan_and_bytes(tab):
    with tab.page.expect_response("**/v1/query") as asked:
        answer = tab.run(f"{MEANS} ORDER BY ALL")
    expect(answer.get_by_role("status")).to_contain_text("60 rows")
    expect(answer.locator("th").last).to_contain_text(FIELD)
    first = ["2025-01-01T08:00:00Z", PLANT, TAG, "50.0"]
    expect(answer.locator("tbody tr").first.locator("td")).to_have_text(first)
    tab.look("sql-table")

    chart = tab.show("Chart")
    expect(chart.get_by_role("img", name=f"{FIELD} over time")).to_be_visible()
    expect(chart.locator(".area .line")).to_have_count(2)
    chart.locator(".area").hover(position={"x": 1, "y": 50})
    readings = ["Near 2025-01-01 08:00:00 UTC:", f"{PLANT} · {TAG}50", f"constructor · {TAG}10"]
    expect(chart.locator(".legend li")).to_have_text(readings)
    chart.locator(".legend").hover()
    expect(chart.locator(".legend strong")).to_have_text(["50", "–"])
    tab.look("sql-chart")

    tab.page.get_by_role("tab", name="Chart").press("ArrowRight")
    expect(answer.locator(".plan li").first).to_contain_text(f"runs at {PLANT}, constructor")
    tab.look("sql-plan")

    tab.show("Bytes by site")
    by_site = asked.value.json()["stats"]["link_bytes_by_site"]
    assert by_site.keys() == {PLANT, "constructor"}
    for site, size in by_site.items():
        expect(tab.row("Answer", site).locator("td").nth(1)).to_have_text(f"{size:,}")
    tab.look("sql-bytes")
    assert (len(tab.calls("query")), tab.refusals) == (2, [])


def test_bars_and_dots(tab):
    tab.run(f"""SELECT _site, count(*) - 20 AS n FROM "{STREAM}" GROUP BY 1 ORDER BY n""")
    expect(tab.show("Chart").locator(".bars li")).to_have_text(["constructor-10", f"{PLANT}30"])
    tab.look("sql-bars")
    tab.run("SELECT DATE '2025-01-01' + range::INT AS day, 7 AS n FROM range(2)")
    tab.page.get_by_label("Over", exact=True).select_option("Each row, as a bar")
    expect(tab.page.locator(".bars li > :first-child")).to_have_text(["2025-01-01", "2025-01-02"])
    tab.run("SELECT range AS x, range ^ 2 AS y FROM range(30)")
    assert tab.page.locator(".area .dots").get_attribute("d").count("M") == 30
    tab.look("sql-dots")
    expect(tab.run("SELECT 'text'")).to_contain_text("No column has numbers")
    expect(tab.run("SELECT 1 WHERE false")).to_contain_text("no rows")
    recent = f'FROM "{STREAM}" WHERE time > now() - INTERVAL 1 HOUR'
    expect(tab.run(recent)).to_contain_text("the rows may be older")


def test_each_series_of_dots_has_a_shape_that_is_not_stretched(tab):
    tab.run("SELECT range AS x, range AS y, 's' || range AS name FROM range(8)")
    chart = tab.show("Chart")
    chart.get_by_label("Over", exact=True).select_option("y")
    keys = chart.locator(".legend .dots").evaluate_all(
        "all => all.map(one => one.getAttribute('d'))"
    )
    assert len(set(keys)) == 8

    def is_like_its_key():
        dot, key = (chart.locator(f"{part} .series-1 .dots") for part in (".area", ".legend"))
        sizes = "one => (({width, height}) => [width, height])(one.getBoundingClientRect())"
        return dot.evaluate(sizes) == pytest.approx(key.evaluate(sizes), abs=0.3)

    for size in (NARROW, WIDE):
        tab.page.set_viewport_size(size)
        eventually(is_like_its_key)


def test_any_values_can_be_charted(tab):
    for rows in (
        "(now(), 0)",
        "('0001-01-01'::DATE, 1e308), ('9999-01-01', -1e308), ('infinity', 'inf')",
        "('2025-01-01'::TIMESTAMP, 5e-324), ('2025-01-01 00:00:00.001', 0), (NULL, NULL)",
        "(9007199254740993, 9007199254740993), (9007199254740995, 9007199254740997)",
    ):
        tab.run(f"VALUES {rows}")
        chart = tab.show("Chart")
        assert re.fullmatch(r"(M\d+ \d+h0)+", chart.locator(".area .dots").get_attribute("d")), rows
        assert not re.search("NaN|∞", "".join(chart.locator(".axis").all_inner_texts())), rows


def test_values_keep_every_digit_and_the_download_is_the_apis_own_csv(tab, fleet):
    cells = tab.run(ODD_VALUES).locator("tbody tr").first.locator("td")
    digits = ["9007199254740993", "12345678901234567890.10", "[-9007199254740993]", "1.0"]
    expect(cells).to_have_text(["=1+1", *digits])

    sql = f"SELECT * EXCLUDE (list, float) FROM ({ODD_VALUES})"
    tab.run(sql)
    with tab.page.expect_download() as download:
        tab.press("Download CSV")
    saved = download.value.path().read_bytes()
    csv = {"json": {"sql": sql}, "headers": {"accept": "text/csv"}}
    assert saved == fleet.cloud.http.post(f"{fleet.cloud.url}/v1/query", **csv).content
    assert saved.startswith(b"'=name,whole,exact\n'=1+1,9007199254740993,")
    assert (download.value.suggested_filename, len(tab.calls("query"))) == ("answer.csv", 2)


def test_an_older_browser_says_that_it_rounds(tab):
    tab.page.add_init_script("delete JSON.rawJSON")
    tab.page.reload()
    expect(tab.run("SELECT 1.50").locator("td")).to_have_text("1.5")
    expect(tab.card("Answer").get_by_role("alert")).to_be_empty()
    expect(tab.run("SELECT 9007199254740993")).to_contain_text("This browser rounds integers")


def test_a_large_answer_is_paged_and_its_chart_keeps_a_spike(tab):
    sql = "SELECT to_timestamp(range) AS t, if(range = 31337, 99, 1) AS v FROM range(50000)"
    answer = tab.run(sql)
    expect(answer.locator("tbody tr")).to_have_count(100)
    tab.press("Last")
    expect(answer).to_contain_text("Rows 49,901 to 50,000 of 50,000")
    path = tab.show("Chart").locator(".area .line").get_attribute("d")
    assert len(path) < 40_000
    assert min(map(int, re.findall(r"V(\d+)", path))) < 50
    expect(tab.run("SELECT repeat('x', 1000000) FROM range(34)")).to_contain_text("over 32 MiB")


def test_failures_limits_and_cancelling(tab):
    expect(tab.run(f'SELECT "{html("absent")}" FROM "{STREAM}"')).to_contain_text(html("absent"))
    tab.look("sql-error")

    tab.page.get_by_label("Link limit").select_option("10 kB")
    with tab.page.expect_request("**/v1/query") as sent:
        tab.page.get_by_label("SQL", exact=True).fill(
            "SELECT sum(hash(range)) FROM range(1e12::BIGINT)"
        )
        tab.press("Run")
    assert sent.value.post_data_json["max_link_bytes"] == 10_000
    tab.press("Cancel")
    expect(tab.card("Answer")).to_contain_text("The query was cancelled")


def test_an_approximate_answer_says_so(tab):
    answer = tab.run(f'SELECT approx_quantile("{FIELD}", 0.5) FROM "{STREAM}"')
    expect(answer.get_by_role("alert")).to_contain_text(re.compile("not exact.*sketch"))
    tab.look("sql-approximate")


def test_a_link_fills_the_editor_and_runs_nothing(tab):
    editor = tab.open("SQL", sql=MEANS).page.get_by_label("SQL", exact=True)
    tab.page.reload()
    expect(editor).to_have_value(MEANS)
    tab.card("Streams and tables").get_by_role("link", name=FIELD).click()
    expect(editor).to_have_value(re.compile("time_bucket"))
    tab.visit("Sites")
    tab.visit("SQL")
    expect(editor).to_have_value(re.compile("time_bucket"))
    assert tab.calls("query") == []
    tab.press("Explain")
    expect(tab.card("Answer")).to_contain_text("The query has not been run")
    expect(tab.run("-- why\n/* so */ EXPLAIN SELECT 42").locator(".plan")).to_contain_text("42")


def test_the_list_has_reference_and_system_tables(tab):
    system = tab.page.get_by_role("list", name="System tables").get_by_role("link")
    expect(system).to_have_text([f"{SCHEMA}.{name}" for name in SYSTEM_TABLES])
    editor = tab.page.get_by_label("SQL", exact=True)
    tab.settle()
    system.first.click()
    expect(editor).to_have_value("SELECT * FROM system.sites")
    tab.press("Run")
    expect(tab.row("Answer", PLANT)).to_contain_text("cloud")

    finder = tab.page.get_by_label("Find a stream or table")
    finder.fill("<b>table")
    expect(system).to_have_count(0)
    tab.press(f"{TABLE} 1 row")
    tab.page.get_by_role("link", name="Query its rows").click()
    expect(editor).to_have_value(f'SELECT * FROM "{TABLE}"')
    expect(finder).to_have_value("<b>table")
    tab.press("Run")
    expect(tab.card("Answer").locator("td")).to_have_text([TAG, "15"])
    tab.look("sql-tables")


def test_no_page_puts_a_byte_on_a_link(tab, fleet):
    def cost_of(action):
        before = fleet.wire.up + fleet.wire.down
        action()
        return fleet.wire.up + fleet.wire.down - before

    def tour():
        tab.page.reload()
        for name in PAGES:
            tab.visit(name)

    assert cost_of(fleet.cloud.client.streams) > 0
    # What the sites have left to say of earlier tests may fall into one tour, but not into all.
    assert any(cost_of(tour) == 0 for _ in range(4))
    assert tab.refusals == []


def test_a_privacy_rule_is_named_as_the_cause(tab, fleet):
    fleet.other.client.write("power", [{"time": "2100-01-01T00:00:00Z", "watts": 5.5}])
    put(fleet.other, "privacy", "power", stream="power", granularity="1h")
    expect(tab.run("FROM power")).to_contain_text("A privacy rule at constructor forbids")
    answer = tab.run("SELECT count(*) FROM power")
    expect(answer).to_contain_text("are shared only in whole buckets of 1 h")

    tab.open("Partitions", stream="power").press("Show the rows at each site")
    expect(tab.card("Map of power")).to_contain_text("This stream is private at constructor")
    tab.open("Partitions", stream="absent")
    expect(tab.page.locator("main")).to_contain_text("No stream absent is known here")


def test_an_answer_from_replicas_says_how_old_it_is(tab, fleet):
    fleet.other.client.write("pumps", [{"v": 1}])
    fleet.other.client.flush()
    put(fleet.cloud, "pin", "pumps", stream="pumps")
    sql = "FROM pumps WHERE _site = 'constructor'"
    eventually(lambda: "as_of" in ask(fleet.cloud, sql, max_staleness=3600).json())
    tab.page.get_by_label("Data age").select_option("Up to 1 h")
    expect(tab.run(sql)).to_contain_text("It has every write up to 20")


def test_a_site_that_is_down_fails_a_query_or_marks_it_partial(tab, fleet):
    fleet.other.kill()
    try:
        eventually(lambda: ask(fleet.cloud, MEANS).status_code == 503)
        answer = tab.run(MEANS)
        expect(answer).to_contain_text("Some sites cannot answer")
        tab.look("sql-down")
        tab.press("Run without them")
        expect(answer.get_by_role("alert")).to_contain_text("Partial answer: constructor")
        expect(answer.get_by_role("status")).to_contain_text("50 rows")
        expect(tab.page.get_by_label("Allow a partial answer")).to_be_checked()
        tab.look("sql-partial")
        with tab.page.expect_download() as download:
            tab.press("Download CSV")
        assert download.value.suggested_filename == "answer-partial.csv"
    finally:
        fleet.other.restart()
