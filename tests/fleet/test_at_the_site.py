"""What needs all of one site's rows together is right wherever copies of them lie."""

import random
import shutil

import duckdb
import pyarrow as pa
import pytest

from narrows_loadgen.wire import Wire
from tests.support import intervals as plain
from tests.support.intervals import DAY, HOUR, MINUTE, Buckets, assert_answer, at
from tests.support.live import ask, eventually, replicas, set_policy, write_table
from tests.support.machines import TAGS, arrivals, as_table, history
from tests.support.oracle import as_json

START = at("2026-03-28")
END = START + 2 * DAY
MACHINES = {"line": ["m1", "m2", "m3"], "plant": ["m1"]}
WRITES = {
    site: arrivals(
        1, [row for m in names for row in history(1, site, m, START, END, MINUTE)], 4, late=0.4
    )
    for site, names in MACHINES.items()
}
_pick = random.Random(1)
ALARMS = [
    {"time": START + _pick.random() * 2 * DAY, "_site": site, "machine": machine}
    for site, names in MACHINES.items()
    for machine in names * 4
]

MEASURES = {
    "integral(time_weight('linear', time, power), 'hour')": plain.integral("linear", "power", HOUR),
    "delta(counter_agg(time, parts))": plain.delta("parts"),
    "epoch(duration_in(state_agg(time, status), 'idle'))": plain.seconds_in("status", "idle"),
    "count(*)": len,
}
INTERVALS = f"""SELECT _site, machine, time_bucket(INTERVAL 1 DAY, time), {", ".join(MEASURES)}
                FROM {{0}} GROUP BY ALL"""
WINDOW = """SELECT _site, machine, count(*) FILTER (WHERE step > 0), max(step) FROM (
                SELECT _site, machine,
                       power - lag(power) OVER (PARTITION BY _site, machine ORDER BY time) AS step
                FROM {0}) GROUP BY ALL"""
ASOF = """SELECT a._site, a.machine, a.time, m.time, m.power FROM {0}_alarms a ASOF LEFT JOIN {0} m
          ON a._site = m._site AND a.machine = m.machine AND a.time >= m.time"""


@pytest.fixture(scope="module")
def tiers(shared_fleet):
    options = {"replication": "ship-only", "seal_after_s": 3600, "wait": False}
    cloud = shared_fleet.start("cloud", **options)
    plant = shared_fleet.start("plant", parent=Wire(cloud), **options)
    line = shared_fleet.start("line", parent=Wire(plant), **options)
    shared_fleet.wait()
    return cloud, plant, line


class Stream:
    """A stream of readings and one of alarms, at the line and at the plant."""

    def __init__(self, tiers, name, identity="append"):
        self.cloud, self.plant, self.line = tiers
        self.name, self.identity = name, identity
        self.rows = []
        for site in (self.plant, self.line):
            alarms = pa.Table.from_pylist([row for row in ALARMS if row["_site"] == site.name])
            write_table(site, f"{name}_alarms", alarms.drop_columns("_site"), tags="machine")
            site.client.flush()

    def write(self, turn, seal=True):
        for site in (self.plant, self.line):
            self.send(site, WRITES[site.name][turn])
            self.rows = self.rows + WRITES[site.name][turn]
            if seal:
                site.client.flush()

    def send(self, site, rows):
        write_table(site, self.name, as_table(rows), tags=TAGS, identity=self.identity)

    def copy_to(self, *sites):
        """Each of `sites` copies all that has been written below it so far, and then no more."""
        for site in sites:
            for stream, rows in ((self.name, self.rows), (f"{self.name}_alarms", ALARMS)):
                below = sum(row["_site"] != site.name for row in rows)
                set_policy(site, "replicate-all", stream, stream=stream)
                eventually(lambda: sum(r["rows"] for r in replicas(site, stream)) == below)  # noqa: B023
                set_policy(site, "ship-only", stream, stream=stream)

    def check(self, rows, asker=None, **terms):
        """Returns each answer, with the bytes that went up the busier link for it."""
        db = duckdb.connect()
        db.execute("SET TimeZone = 'UTC'")
        db.from_arrow(pa.Table.from_pylist(rows)).create(self.name)
        db.from_arrow(pa.Table.from_pylist(ALARMS)).create(f"{self.name}_alarms")
        by = {"tags": TAGS, "by": ("_site", "machine"), "buckets": Buckets(DAY)}
        expected = {INTERVALS: plain.grouped(rows, list(MEASURES.values()), **by)}
        for sql, keys in ((WINDOW, 2), (ASOF, 3)):
            found = as_json(db.sql(sql.format(self.name)).fetchall())
            expected[sql] = {tuple(row[:keys]): row[keys:] for row in found}

        answers = [self.ask(sql, asker or self.cloud, **terms) for sql in expected]
        for answer, groups in zip(answers, expected.values(), strict=True):
            assert_answer(answer["rows"], groups)
        return answers

    def ask(self, sql, asker, **terms):
        wires = [self.plant.parent, self.line.parent]
        before = [wire.up for wire in wires]
        answer = asker.client.query(sql.format(self.name), **terms)
        return answer | {"up": max(w.up - b for w, b in zip(wires, before, strict=True))}

    def check_is_cheap(self):
        costs = [answer["up"] for answer in self.check(self.rows)]
        raw = self.ask("SELECT time, power FROM {0}", self.cloud)["up"]
        assert max(costs) < 3000 < raw / 5


def test_without_replicas(tiers):
    stream = Stream(tiers, "plain")
    for turn in range(4):
        stream.write(turn, seal=turn < 3)
    stream.check_is_cheap()


def test_late_rows_and_overwrites_among_rows_that_are_replicated(tiers):
    cloud, plant, line = tiers
    stream = Stream(tiers, "copied", "series")
    stream.write(0)
    stream.copy_to(plant)
    stream.write(1)
    stream.check_is_cheap()

    stream.copy_to(plant, cloud)
    assert max(answer["up"] for answer in stream.check(stream.rows)) < 3000
    stream.write(2)
    stream.copy_to(plant)
    stream.write(3, seal=False)
    stream.check_is_cheap()

    changed = {row["time"]: row | {"power": 5000.0} for row in WRITES["line"][0][::40]}
    stream.send(line, list(changed.values()))
    stream.rows = [
        row | {"power": 5000.0} if row | {"power": 5000.0} == changed.get(row["time"]) else row
        for row in stream.rows
    ]
    stream.check_is_cheap()


def test_a_window_that_spares_no_row_reads_the_replicas(tiers):
    cloud, plant, _ = tiers
    stream = Stream(tiers, "unreduced")
    sql = """SELECT _site, machine, time,
                    lag(power) OVER (PARTITION BY _site, machine ORDER BY time)
             FROM {0} WHERE machine <> 'm2'"""

    def cost():
        db, answer = duckdb.connect(), stream.ask(sql, cloud)
        db.execute("SET TimeZone = 'UTC'")
        db.from_arrow(pa.Table.from_pylist(stream.rows)).create(stream.name)
        found = as_json(db.sql(sql.format(stream.name)).fetchall())
        assert_answer(answer["rows"], {tuple(row[:3]): row[3:] for row in found})
        return answer["up"]

    stream.write(0)
    shipped = cost()
    stream.copy_to(plant, cloud)
    assert cost() < shipped / 4
    stream.write(1, seal=False)
    cost()


def test_the_replicas_of_a_site_that_is_down_answer_for_it(tiers):
    cloud, plant, line = tiers
    stream = Stream(tiers, "down")
    stream.write(0)
    stream.copy_to(plant, cloud)
    at_cloud = stream.rows
    stream.write(1)
    stream.copy_to(plant)
    at_plant = stream.rows + WRITES["plant"][2]
    stream.write(2)

    try:
        for site, rows in ((line, at_plant), (plant, at_cloud)):
            site.parent.cut()
            refusal = ask(cloud, INTERVALS.format("down"))
            assert refusal.status_code == 503
            for answer in stream.check(rows, allow_partial=True):
                assert site.name in answer["missing_sites"]
    finally:
        for site in (plant, line):
            site.parent.mend()
        line.wait()


def test_max_staleness_answers_from_replicas(tiers):
    cloud, plant, _ = tiers
    stream = Stream(tiers, "stale")
    stream.write(0)
    assert not any("as_of" in answer for answer in stream.check(stream.rows, max_staleness="1h"))

    stream.write(1)
    stream.copy_to(plant, cloud)
    copied = stream.rows
    for name in ("stale", "stale_alarms"):
        cloud.client.query(f"SELECT count(*) FROM {name}")
    stream.write(2)
    for answer in stream.check(copied, max_staleness="1h"):
        assert ("as_of" in answer, answer["stats"]["link_bytes"]) == (True, 0)
    stream.check(stream.rows, max_staleness=1e-6)


def test_rows_that_survive_only_in_an_archive_pair_with_the_new_boxs(tiers):
    cloud, plant, line = tiers
    stream = Stream(tiers, "lost")
    stream.write(0)
    stream.copy_to(plant, cloud)
    stream.write(1)
    stream.copy_to(plant)
    line.kill()
    shutil.rmtree(line.folder_of("datastore"))
    line.restart()
    stream.write(2)
    stream.write(3, seal=False)

    for asker in (cloud, plant):
        stream.check(stream.rows, asker)
    assert {one["state"] for one in replicas(plant, "lost")} == {"archived"}
