"""docs/cookbook.md, run as it is written, against a plain calculation on its example files."""

import csv
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pyarrow.parquet as pq
import pytest

from tests.support import intervals as plain
from tests.support.intervals import DAY, HOUR, MINUTE, Buckets, assert_answer, at
from tests.support.live import eventually

PAGE = (Path(__file__).parents[2] / "docs" / "cookbook.md").read_text()
BLOCKS = [
    (section.partition("\n")[0], language, code)
    for section in PAGE.split("\n## ")
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", section, re.DOTALL | re.MULTILINE)
]
QUERIES = [(heading, code) for heading, language, code in BLOCKS if language == "sql"]
SERVE, MAKE_DATA, EXPORT = (code for _, language, code in BLOCKS if language != "sql")
BERLIN, GAP = "Europe/Berlin", 10 * MINUTE
FEW_BYTES = 3000


class Reader:
    """Types the page's commands, with each of its addresses replaced by a site of the test's."""

    def __init__(self, fleet, folder):
        self.folder, self.sites = folder, {}
        for name, address in re.findall(r"--site (\S+) .*--listen (\S+)", SERVE):
            parent = next(iter(self.sites.values()), None)
            site = fleet.start(name, parent=parent, replication="ship-only", wait=False)
            self.sites[f"http://{address}"] = site
        fleet.wait()
        self.cloud = next(iter(self.sites.values()))

    def type(self, commands):
        script = re.sub(r"http://[\w.:]+", lambda found: self.sites[found[0]].url, commands)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = {"PATH": path, "NARROWS_URL": self.cloud.url}
        done = subprocess.run(
            ["bash", "-ec", script], cwd=self.folder, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

    def rows(self, pattern):
        kinds = {"time": at, "power_kw": float, "temperature": float, "revolutions": int}
        return [
            {"_site": path.parent.name} | {k: kinds.get(k, str)(v) for k, v in record.items()}
            for path in self.folder.glob(pattern)
            for record in csv.DictReader(path.read_text().splitlines())
        ]


@pytest.fixture(scope="module")
def reader(shared_fleet, tmp_path_factory):
    reader = Reader(shared_fleet, tmp_path_factory.mktemp("cookbook"))
    reader.type(MAKE_DATA)
    eventually(lambda: ["narrows_links"] in reader.cloud.client.query("SHOW TABLES")["rows"])
    return reader


@pytest.fixture(scope="module")
def data(reader):
    models = {row["turbine"]: row["model"] for row in reader.rows("assets.csv")}
    rows = [row | {"model": models[row["turbine"]]} for row in reader.rows("*/turbines.csv")]
    return SimpleNamespace(rows=rows, alarms=reader.rows("*/alarms.csv"), models=models)


def by(data, columns, *measures, **terms):
    return plain.grouped(data.rows, measures, tags=("turbine",), by=columns.split(), **terms)


def steps(data):
    return plain.neighbours(data.rows, "status", ("_site", "turbine"))


def energy(data, _):
    shifts = Buckets(8 * HOUR, BERLIN, datetime(2000, 1, 1, 6))
    return by(data, "model", plain.integral("linear", "power_kw", HOUR, GAP), buckets=shifts)


def last_readings(data, _):
    return by(data, "_site turbine", *map(plain.latest, ("time", "status", "power_kw")))


def silent(data, _):
    return {("t3",): by(data, "turbine", plain.latest("time"))["t3",], ("t5",): [None]}


def counter(data, _):
    measures = plain.delta("revolutions"), plain.num_resets("revolutions")
    days = by(data, "turbine", *measures, buckets=Buckets(DAY, BERLIN))
    assert any(resets for _, resets in days.values())
    return {(t, day.astimezone(ZoneInfo(BERLIN)).date()): v for (t, day), v in days.items()}


def seconds_by_state(data, **terms):
    return by(data, "turbine status", plain.seconds_covered("status", GAP), state="status", **terms)


def states(data, _):
    return {key: [seconds / 3600] for key, (seconds,) in seconds_by_state(data).items()}


def availability(data, yesterday):
    shares = defaultdict(float)
    for (turbine, status), (seconds,) in seconds_by_state(data, **yesterday).items():
        if status == "fault" or seconds:
            shares[turbine] += 0 if status == "fault" else seconds / 86_400
    return {(turbine,): [share] for turbine, share in shares.items()}


def average(data, _):
    return by(data, "turbine", plain.average("linear", "temperature"))


def chart(data, yesterday):
    rows = [row for row in data.rows if row["turbine"] == "t1"]
    terms = {"buckets": Buckets(15 * MINUTE), **yesterday}
    measured = plain.grouped(
        rows, [*[plain.mean("temperature")] * 2, plain.latest("status")], **terms
    )
    fills = [plain.unfilled, plain.interpolate(2 * HOUR), plain.locf()]
    return plain.gap_filled(measured, fills, **terms)


def outages(data, _):
    long = [(a, b) for a, b in steps(data) if b["time"] - a["time"] > GAP]
    return {(a["_site"], a["turbine"], a["time"]): [b["time"]] for a, b in long}


def starts(data, _):
    counts = Counter(
        b["turbine"] for a, b in steps(data) if a["status"] != b["status"] == "running"
    )
    return {(turbine,): [count] for turbine, count in counts.items()}


def at_alarms(data, _):
    expected = {}
    for alarm in data.alarms:
        own = [row for row in data.rows if row["turbine"] == alarm["turbine"]]
        row = max((r for r in own if r["time"] <= alarm["time"]), key=lambda r: r["time"])
        expected[row["turbine"], alarm["time"]] = [
            alarm["code"],
            row["temperature"],
            row["power_kw"],
        ]
    return expected


def tables(_data, _):
    return {(name,): [] for name in ("alarms", "assets", "narrows_links", "turbines")}


def columns(_data, _):
    return {
        ("time",): ["TIMESTAMP WITH TIME ZONE", "time"],
        ("turbine",): ["VARCHAR", "tag"],
        ("status",): ["VARCHAR", "field"],
        ("power_kw",): ["DOUBLE", "field"],
        ("temperature",): ["DOUBLE", "field"],
        ("revolutions",): ["BIGINT", "field"],
        ("_site",): ["VARCHAR", "system"],
    }


CHECKS = {
    "Which tables are there?": tables,
    "Which columns does a stream have?": columns,
    "How much energy did each model make in each shift?": energy,
    "What was each machine's last reading?": last_readings,
    "Which machines have gone silent?": silent,
    "How far did a counter rise on each local day?": counter,
    "How long was each machine in each state?": states,
    "What was the availability yesterday?": availability,
    "What was the average, with readings unevenly spaced?": average,
    "How do I chart a series that has gaps?": chart,
    "When were the outages?": outages,
    "How often did each machine start?": starts,
    "What was the reading at each alarm?": at_alarms,
}


def test_every_query_has_one_check():
    assert [heading for heading, _ in QUERIES] == list(CHECKS)


@pytest.mark.parametrize(("heading", "sql"), QUERIES, ids=[heading for heading, _ in QUERIES])
def test_a_query_is_right_and_ships_no_raw_rows(reader, data, heading, sql):
    today = None
    while today != datetime.now(UTC).date():
        today = datetime.now(UTC).date()
        answer = reader.cloud.client.query(sql)
    yesterday = {"since": at(str(today)) - DAY, "until": at(str(today))}
    assert_answer(answer["rows"], CHECKS[heading](data, yesterday))
    assert answer["stats"]["link_bytes"] < FEW_BYTES


def test_the_fewest_raw_rows_that_a_query_reads_would_cost_more(reader):
    sql = """SELECT time, temperature FROM turbines
             WHERE turbine = 't1' AND time >= current_date - 1 AND time < current_date"""
    assert reader.cloud.client.query(sql)["stats"]["link_bytes"] > FEW_BYTES


def test_the_export_has_every_row(reader, data):
    reader.type(EXPORT)
    exported = pq.read_table(reader.folder / "week.parquet").to_pylist()
    written = [{name: row[name] for name in exported[0]} for row in data.rows]
    assert Counter(tuple(row.values()) for row in exported) == Counter(
        tuple(row.values()) for row in written
    )
