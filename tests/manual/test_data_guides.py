"""The pages on writing, importing, querying and exporting."""

import csv
import json
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.manual.blocks import PAGES, block, blocks_of
from tests.manual.samples import assert_like, documents
from tests.support.live import ask, call, eventually, put, replicas

WRITE = block("api.md", "/v1/streams/pumps/rows")
WRITTEN = block("api.md", '"duplicate"')
QUERY = block("api.md", "/v1/query")
ANSWER = block("api.md", '"columns"')
PARTIAL = block("api.md", "complete_until")
WRITE_CSV = block("writing-formats.md", "curl")
BAD_CELL = block("writing-formats.md", '"detail"')
WRITE_LINE = block("line-protocol.md", "curl")
BAD_LINE = block("line-protocol.md", "The value 'high'")
PREVIEW = block("import.md", "--dry-run")
IMPORT = block("import.md", "--url")
IMPORT_MANY = block("import.md", "--tag-file")
IMPORT_LOCAL_TIME = block("import.md", "--repeated-hour")
IMPORT_TABLE = block("import.md", "--table")
PUT_TABLE = block("tables.md", "commissioned")
JOIN = block("tables.md", "JOIN")
HAND_DOWN = block("tables.md", "hand_down")
CHILDREN = block("tables.md", '"children"')
QUERY_COMMAND = block("query.md", "narrows query")
EXPORT = block("export.md", "narrows export")
BUCKETS = block("sql.md", "time_bucket")
LINK_USE = block("sql.md", "system.link_use")
STEPS = block("sql.md", "QUALIFY")
LATEST = block("sensors.md", "last(temperature")
ENERGY = block("sensors.md", "time_weight")
SHIFTS = block("sensors.md", "AS shift")
GAPS = block("sensors.md", "time_bucket_gapfill")

_COOKBOOK = "tests/fleet/test_cookbook.py::"
ELSEWHERE = {
    **dict.fromkeys(
        blocks_of("python.md"),
        "tests/narrows/client/test_applications.py::test_the_manual_runs_in_a_notebook",
    ),
    **{
        one: _COOKBOOK + "test_a_query_is_right_and_ships_no_raw_rows"
        for one in blocks_of("cookbook.md")
        if one.language == "sql"
    },
    block("cookbook.md", "park()"): _COOKBOOK + "test_the_export_has_every_row",
    block("cookbook.md", "narrows export"): _COOKBOOK + "test_the_export_has_every_row",
}
NOT_RUN = {block("line-protocol.md", "measurement["): "It is a grammar."}

TURBINES = "turbine,model\n007,V90\n012,E-82\n013,V90\n"


@pytest.fixture(scope="module")
def sites(shared_fleet):
    cloud = shared_fleet.start("cloud", replication="ship-only")
    return cloud, shared_fleet.start("plant-a", parent=cloud)


@pytest.fixture
def plant(sites, user):
    """It is empty, and the user is at its parent."""
    cloud, plant = sites
    user.at(cloud)
    yield plant
    for table in cloud.client.tables():
        cloud.client.delete_table(table["table"])
    for site in plant, cloud:
        for stream in site.client.streams():
            if stream["name"] != "narrows_links" and site.name in str(stream["sites"]):
                call(site, "DELETE", f"/v1/streams/{stream['name']}")
    eventually(lambda: not plant.client.tables())
    eventually(lambda: {one["name"] for one in cloud.client.streams()} <= {"narrows_links"})


def write(site, stream, tag, *rows):
    site.client.write(stream, list(rows), tags=tag, identity="series")


def assert_prints_what_is_shown(user, console):
    for command, shown in console.exchanges():
        assert user.sh(f"exec 2>&1\n{command}") == shown


def test_writing_a_row_and_asking_the_parent(user, sites, plant):
    user.at(plant)
    assert_like(json.loads(user.sh(WRITE)), WRITTEN.value(), ["position"])
    user.at(sites[0])
    assert_like(json.loads(user.sh(QUERY)), ANSWER.value(), ["stats"])


def test_the_pages_write_to_one_stream_in_any_order(user, plant):
    user.sh(WRITE_CSV)
    user.sh(WRITE)
    rows = user.sql("SELECT pump, flow, temperature FROM pumps ORDER BY time")
    assert rows == [["007", 12.5, None], ["p1", None, 71.4]]

    answer = user.http.post(
        f"{user.url()}/v1/streams/pumps/rows",
        content="pump,flow\np1,1\np2,high\n",
        headers={"content-type": "text/csv"},
    )
    assert answer.json() == BAD_CELL.value()


def test_line_protocol(user, plant):
    assert user.sh(WRITE_LINE) == ""
    rows = user.sql("SELECT time, hall, flow, starts, running FROM pump")
    assert rows == [["2025-01-01T00:00:00Z", "north", 12.5, 4, True]]
    answer = user.http.post(f"{user.url()}/api/v2/write", content="pump,hall=a flow=high")
    assert answer.json()["message"].endswith(f"column 18: {BAD_LINE.text.strip()}")


def test_importing_a_file_after_a_preview(user, plant):
    user.save("pump.csv", "Date;Time;flow\n13/03/2024;10:00;12,5\n13/03/2024;11:00;-200\n")
    assert_prints_what_is_shown(user, PREVIEW)
    user.sh(IMPORT)
    rows = user.sql("SELECT time, flow FROM pump ORDER BY time")
    assert rows == [["2024-03-13T09:00:00Z", 12.5], ["2024-03-13T10:00:00Z", None]]


def test_importing_many_files_and_local_times(user, plant):
    for number in 1, 2:
        user.save(f"pumps/p{number}.csv", f"time,flow\n2025-01-01 08:00,{number}\n")
    user.sh(IMPORT_MANY)
    rows = user.sql("SELECT pump, hall, flow FROM pumps ORDER BY 1")
    assert rows == [["p1", "A", 1], ["p2", "A", 2]]

    times = "03-30 02:30", "10-26 01:30", "10-26 02:30", "10-26 02:00", "10-26 02:30"
    user.save("presses.csv", "time,machine,n\n" + "".join(f"2025-{t},m,1\n" for t in times))
    user.sh(IMPORT_LOCAL_TIME)
    ((stored,),) = user.sql("SELECT list(strftime(time, '%H:%M') ORDER BY time) FROM presses")
    assert stored == ["01:30", "23:30", "00:30", "01:00", "01:30"]


def test_importing_a_table(user, plant):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.title = "Turbines"
    for row in csv.reader(TURBINES.splitlines()):
        book.active.append(row)
    book.save(user.folder / "turbines.xlsx")
    assert_prints_what_is_shown(user, IMPORT_TABLE)
    assert eventually(plant.client.tables)[0]["rows"] == 3


def test_putting_a_table_and_joining_to_it(user, plant):
    printed = user.sh(PUT_TABLE)
    assert printed.splitlines()[-1].split() == ["007", "V90", "2000", "2019-01-31"]
    write(plant, "readings", "turbine", *({"turbine": t, "energy": 2} for t in ("007", "012", "x")))
    assert sorted(user.sql(JOIN)) == [["E-82", 2], ["V90", 2]]


def test_the_query_command(user, plant):
    write(plant, "pumps", "pump", {"pump": "p1", "temperature": 71.4})
    user.save("report.sql", "SELECT pump, temperature\nFROM pumps")
    # With no terminal, the prompt's statements are a script. test_prompt.py gives it one.
    printed = user.sh(f"exec <<< 'SELECT max(temperature) FROM pumps;'\n{QUERY_COMMAND.text}")
    assert printed.split()[2::3] == ["1", "71.4"]
    assert (user.folder / "report.csv").read_text() == "pump,temperature\np1,71.4\n"


def test_exporting_and_importing_again(user, plant):
    days = {"02-28": 85, "03-01": 70, "03-31": 71, "04-01": 72}
    rows = ({"time": f"2026-{day}", "pump": "p1", "temperature": t} for day, t in days.items())
    write(plant, "pumps", "pump", *rows)
    user.sh(EXPORT)
    assert pq.read_table(user.folder / "march.parquet")["temperature"].to_pylist() == [70, 71]
    hot = (user.folder / "hot.csv").read_text()
    assert hot == "time,_site,pump,temperature\n2026-02-28T00:00:00Z,plant-a,p1,85\n"
    user.sh("narrows import march.parquet --rename _site=origin")
    assert user.sql("SELECT origin, count(*) FROM march GROUP BY 1") == [["plant-a", 2]]


def test_sql(user, plant):
    start = datetime.fromtimestamp(datetime.now(UTC).timestamp() // 300 * 300 - 600, UTC)
    readings = {-7200: 70, 0: 70, 60: 72, 300: 80}
    rows = [
        {"time": start + timedelta(seconds=s), "pump": "p1", "temperature": t}
        for s, t in readings.items()
    ]
    write(plant, "pumps", "pump", *rows)
    first, second = (f"{rows[n]['time']:%FT%TZ}" for n in (1, 3))
    assert user.sql(BUCKETS) == [["plant-a", first, 71], ["plant-a", second, 80]]
    assert user.sql(STEPS) == [["plant-a", "p1", second, 8]]
    assert {purpose: n for _, purpose, n in user.sql(LINK_USE)}["query"] > 0
    steps = user.sql("EXPLAIN SELECT pump, avg(temperature) FROM pumps GROUP BY pump")
    assert f"| `{steps[0][2]}` |" in PAGES["sql.md"].read_text()


def test_sql_for_sensors(user, plant):
    def at(minute, **values):
        return {"time": datetime(2026, 3, 1) + timedelta(minutes=minute), **values}

    write(
        plant,
        "machines",
        "machine",
        at(0, machine="m", temperature=60.0, pressure=1.0),
        at(2, machine="m", pressure=3.0),
    )
    assert user.sql(LATEST) == [["m", 60, "2026-03-01T00:02:00Z"]]
    filled = [row[2:] for row in sorted(user.sql(GAPS))]
    assert filled == [[60, 1], [60, 2], [60, 3], *[[60, None]] * 1437]

    power = {0: 100, 30: 300, 120: 300}
    write(plant, "turbines", "turbine", *(at(m, turbine="t", power_kw=p) for m, p in power.items()))
    assert user.sql(ENERGY) == [["t", "2026-03-01T00:00:00Z", pytest.approx(100)]]

    write(plant, "presses", "press", *(at(m, press="p", parts=1) for m in (299, 300, 779)))
    assert sorted(user.sql(SHIFTS)) == [["2026-02-28T21:00:00Z", 1], ["2026-03-01T05:00:00Z", 2]]


def test_sites_that_refuse_a_table_or_are_away(user, fleet):
    cloud = user.at(fleet.start("cloud"))
    _, b, c, d = (fleet.start(f"plant-{n}", parent=cloud, wait=False) for n in "abcd")
    line = fleet.start("line-2", parent=b, wait=False)
    fleet.wait()
    c.client.put_table("turbines", pa.table({"turbine": ["its own"]}))
    put(cloud, "pin", "pumps", stream="pumps")
    write(d, "pumps", "pump", {"time": "2025-01-01", "pump": "p1", "temperature": 71.4})
    d.client.flush()
    eventually(lambda: replicas(cloud, "pumps"))
    assert ask(cloud, "FROM pumps").is_success
    d.kill()

    answer = ask(cloud, "SELECT temperature FROM pumps", allow_partial=True).json()
    shown = json.loads(PARTIAL.text.replace("plant-b", "plant-d"))
    assert_like({key: answer[key] for key in shown}, shown, ["complete_until"])
    assert answer["rows"] == [[71.4]]

    line.kill()
    user.save("turbines.csv", TURBINES)
    (stored,) = documents(user.sh(HAND_DOWN))
    assert stored["hand_down"]
    shown = json.loads(f"{{{CHILDREN.text}}}")["children"]
    reason = shown[2].pop("detail").removesuffix("...")

    def stands_as_shown():
        children = cloud.client.tables()[0]["children"]
        details = [one.pop("detail", "") for one in children]
        return children == shown and details[2].startswith(reason)

    eventually(stands_as_shown)
