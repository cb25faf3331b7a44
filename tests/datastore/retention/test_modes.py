"""What each mode keeps, and what a write may still do."""

import asyncio
import math

import numpy as np
import pyarrow as pa
import pytest

from narrows.algorithms.retention import Thinning
from narrows.model.errors import Conflict, NarrowsError, Unavailable
from narrows.model.summaries import Sketch
from narrows_datastore.storage.commit import Key
from narrows_datastore.storage.rollups import Recipe
from tests.support.ageing import DAY_S, START_S, at, readings

DAILY = "SELECT time::DATE, machine, count(*), count(v), sum(v), min(v), max(v), sum(n) FROM m "
DAILY += "GROUP BY ALL"
COUNT = "SELECT count(*) FROM m"
LATEST = "SELECT machine, arg_max(v, time) FROM m GROUP BY 1"


def coarsen(box, before_s, width_s=0):
    box.rules or box.retain("coarsen")
    step = Thinning("m", width_s, (START_S + before_s) * 10**6)
    while asyncio.run(box.ageing.thin(step, box.rules["m"])):
        pass


def test_a_year_of_writes_stays_within_its_budget_with_exact_days(box):
    budget, written = 1_500_000, 0
    box.retain("coarsen", max_bytes=budget)
    for day in range(0, 366, 6):
        box.now = START_S + (day + 6) * DAY_S
        box.write(readings(START_S + day * DAY_S, 6 * DAY_S, 120, 2))
        written += box.stream.partitions[-1].contents.size
        box.settle()
        assert sum(path.stat().st_size for path in box.store.files.folder.iterdir()) <= budget
    assert written > 4 * budget
    box.reopen()
    assert len(box.check(DAILY)["rows"]) == 2 * 366
    # Rows two minutes apart would be no smaller by the minute.
    assert set(box.sizes()) == {0, 3600, DAY_S}
    assert len(box.stream.summaries) < 20


def test_days_go_last_and_only_when_they_fill_the_budget(box):
    box.retain("coarsen", max_bytes=100_000)
    for day in range(0, 360, 30):
        box.write(readings(START_S + day * DAY_S, 30 * DAY_S, 3600, 5))
        box.settle()
    assert box.stream.size <= 100_000
    (expired,) = (one for one in box.query(DAILY)["sources"] if one["use"] != "exact")
    assert (expired["source"], expired["first"]) == ("expired", "2024-01-01T00:00:00Z")
    since = f"'{expired['last']}'::TIMESTAMPTZ::DATE + 1"
    assert len(box.check(DAILY.replace("GROUP", f"WHERE time >= {since} GROUP"))["rows"]) > 100


def test_the_level_that_queries_miss_gets_more_of_the_budget(box):
    box.retain("coarsen", max_bytes=600_000)

    def write(hours):
        for hour in hours:
            box.write(readings(START_S + hour * 3600, 3600, 2, 3))
            box.settle()
        return box.sizes()[60]

    before = write(range(30))
    for _ in range(30):
        box.query("SELECT date_trunc('minute', time), avg(v) FROM m GROUP BY 1")
    assert write(range(30, 60)) > 1.5 * before


def test_rows_expire_by_their_own_time_and_a_query_of_that_time_says_so(box):
    box.write(readings(START_S, 10 * DAY_S, 600))
    box.write(readings(0, 1).slice(0, 1).set_column(1, "machine", [["unset clock"]]))
    box.write(readings(START_S + 9000 * DAY_S, 1), seal=False)
    box.query(LATEST)
    box.now = START_S + 10 * DAY_S
    box.retain("expire", after="3d")
    box.settle()
    box.reopen()
    box.oracle.run(f"DELETE FROM m WHERE time < {at(7 * DAY_S)}")
    for sql in (COUNT, LATEST):
        box.oracle.check(sql, answer := box.query(sql))
        assert answer["sources"] == [
            {"stream": "m", "source": "expired", "use": "left out", "sites": ["plant"]}
            | {"first": "1970-01-01T00:00:00Z", "last": "2024-01-07T23:50:00Z"}
        ]
    assert not box.check(f"FROM m WHERE time >= {at(7 * DAY_S)}")["sources"]


def test_a_clock_that_was_far_ahead_does_not_refuse_later_writes(box):
    box.write(readings(START_S, 600))
    box.retain("expire", after="1d")
    box.now = START_S + 20_000 * DAY_S
    box.settle()
    box.now = START_S + 700
    assert box.write(readings(START_S + 600, 10)).rows == 30


def test_drop_keeps_the_newest_rows_whole(box):
    box.retain("drop", max_bytes=300_000)
    for hour in range(12):
        box.write(readings(START_S + hour * 3600, 3600, 2))
        box.settle()
        assert box.stream.size <= 300_000
    assert box.stream.size > 200_000
    (expired,) = box.query(COUNT)["sources"]
    box.oracle.check(f"{COUNT} WHERE time > '{expired['last']}'", box.query(COUNT))


def test_a_write_older_than_the_raw_rows_is_refused_by_name_and_a_late_one_counts(box):
    first = readings(START_S, 7200)
    box.write(first, key=Key("k", "digest"))
    coarsen(box, 3630)
    with pytest.raises(
        Conflict, match=r"'m' is 2024-01-01T01:00:20Z.*at 2024-01-01T01:00:29"
    ) as old:
        box.write(readings(START_S + 3620, 20, 10, 1))
    assert old.value.rows.tolist() == [True, False]
    box.write(readings(START_S + 3640, 1, 1, 1).set_column(1, "machine", [["late"]]), seal=False)
    coarsen(box, 3700)
    box.check("SELECT date_trunc('minute', time), count(*), sum(v) FROM m GROUP BY 1")
    box.oracle.add = lambda _: None
    assert box.write(first, key=Key("k", "digest")).duplicate


def test_odd_values_and_a_widened_column_survive_coarsening(box):
    def table(first_s, values):
        times = pa.array((first_s + np.arange(len(values))) * 10**6, pa.timestamp("us", "UTC"))
        return pa.table({"time": times, "v": values})

    box.write(table(-3 * DAY_S, [1, 2, None, 3] * 20))
    coarsen(box, -START_S)
    box.write(table(START_S, [0.5, math.nan] * 60 + [math.inf, 1e300] * 60 + [None] * 120))
    coarsen(box, DAY_S)
    sql = "SELECT date_trunc('minute', time), count(*), count(v), sum(v), min(v), max(v) FROM m "
    box.check(sql + "GROUP BY 1")
    coarsen(box, DAY_S, 60)
    box.check(sql.replace("minute", "day") + "GROUP BY 1")
    box.check("SELECT stddev(v), arg_min(v, time) FROM m WHERE time < '2000-01-01'")


def test_text_that_would_keep_rows_apart_is_no_key_unless_it_is_named(box):
    rows = readings(START_S, 3000)
    rows = rows.set_column(4, "status", [[f"id {number}" for number in range(len(rows))]])
    box.write(rows, identity="append")
    coarsen(box, DAY_S)
    assert sum(one.contents.rows for one in box.stream.summaries) == 150
    box.check("SELECT machine, count(status), max(status), arg_max(status, time) FROM m GROUP BY 1")
    assert not box.query("SELECT count(*) FROM m WHERE status = 'id 7'")["exact"]


def test_a_step_whose_rows_are_overwritten_meanwhile_is_taken_again(box):
    box.write(readings(START_S, 600))
    run = box.ageing._run

    async def with_an_overwrite(job):
        box.ageing._run = run
        box.oracle.run(f"DELETE FROM m WHERE time = {at(5)}")
        box.write(readings(START_S + 5, 1, seed=1).drop_columns("v"), seal=False)
        return await run(job)

    box.ageing._run = with_an_overwrite
    coarsen(box, 300)
    assert not box.stream.summaries
    coarsen(box, 300)
    box.check("SELECT count(*), sum(n) FROM m")
    box.store.files.delete_retired()
    assert len(list(box.store.files.folder.iterdir())) == len(box.stream.files)


def test_a_step_that_the_catalog_refuses_changes_nothing(box, monkeypatch):
    box.write(readings(START_S, 600))

    def refuse():
        raise Unavailable("The disk is full.")

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(box.store.catalog, "transaction", refuse)
        coarsen(box, 300)
    box.store.files.delete_retired()
    assert len(list(box.store.files.folder.iterdir())) == 1
    box.write(readings(START_S + 600, 10), seal=False)
    box.reopen()
    assert not box.check("FROM m")["sources"]


def test_a_damaged_summary_without_its_rows_is_reported(box):
    box.write(readings(START_S, 600))
    coarsen(box, 300)
    (box.store.files.folder / (file := box.stream.summaries[0].file)).write_bytes(b"damage")
    with pytest.raises(NarrowsError, match=file):
        box.query(COUNT)
    box.check(f"{COUNT} WHERE time >= {at(300)}")
    fault = next(box.keeper.faults(box.rules))
    assert "delete the rows from 2024-01-01T00:00:00Z to 2024-01-01T00:04:59.000001Z" in fault

    box.retain("coarsen", max_bytes=100_000)
    box.write(readings(START_S + 600, 2 * DAY_S, 20))
    box.settle()
    assert box.stream.size <= 100_000
    box.deleter.delete_times("m", START_S * 10**6, (START_S + 299) * 10**6)
    assert not list(box.keeper.faults(box.rules))


@pytest.mark.parametrize(("fields", "with_ids", "budget"), [(0, True, 0.75), (24, False, 0.6)])
def test_neither_ids_nor_many_fields_cost_a_day_that_fits(box, fields, with_ids, budget):
    rows = readings(START_S, 4 * DAY_S, 30, 2)
    if with_ids:
        rows = rows.set_column(4, "status", [[f"id {number}" for number in range(len(rows))]])
    box.oracle.add(rows)
    box.oracle.add, random = lambda _: None, np.random.default_rng(1)
    for number in range(fields):
        rows = rows.append_column(f"f{number}", [random.integers(0, 4, len(rows)) / 2])
    box.write(rows)
    box.retain("coarsen", max_bytes=(most := int(budget * box.stream.size)))
    box.settle()
    box.check(DAILY)
    assert 0.6 * most < box.stream.size <= 0.8 * most
    assert box.stream.partitions


def test_nothing_ages_by_a_misspelt_key(box):
    box.write(readings(START_S, 7200))
    box.retain("coarsen", max_bytes=100_000, by=["stauts"])
    box.settle()
    assert not box.stream.summaries
    assert "lacks 'stauts'" in next(box.keeper.faults(box.rules))


@pytest.mark.parametrize("after", ["6M", 90, "90", "1y", "0d"])
def test_an_age_that_could_mean_far_more_is_refused(box, after):
    with pytest.raises(ValueError, match="after"):
        box.retain("expire", after=after)


def test_sketches_begin_at_the_resolution_that_was_asked_for(box):
    sketch = Sketch(form="quantiles", columns=("v",))
    box.store.rollups.recipes = {"m": Recipe(width_s=900, sketches=(sketch,))}
    box.write(readings(START_S, 7200))
    coarsen(box, 3600)
    assert set(box.sizes()) == {0, 900}
    coarsen(box, 3600, 900)
    assert set(box.sizes()) == {0, 3600}


def test_the_sites_quota_takes_from_streams_with_a_retention_and_then_refuses(box):
    quota = 16 * 2**20
    box.reopen(max_data_bytes=quota)
    box.retain("coarsen")

    def fill(stream, turns):
        for turn in turns:
            box.write(readings(START_S + turn * 7200, 7200, 1, 4), stream, seal=False)
            assert box.store.used_bytes <= quota
            box.settle()

    fill("m", range(40))
    assert box.stream.summaries
    with pytest.raises(Unavailable, match="max_data_bytes"):
        fill("kept", range(40))
    rows = box.query("SELECT count(*), epoch(max(time)) - epoch(min(time)) + 1 FROM kept")["rows"]
    assert rows[0][0] == 4 * rows[0][1]
    box.deleter.delete_stream("kept")
    assert box.write(readings(START_S, 7200), "other").rows
