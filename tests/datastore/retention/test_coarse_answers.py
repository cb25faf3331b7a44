"""Queries over rows that have become days, hours and minutes."""

import asyncio

import pytest

from narrows.algorithms.retention import Thinning
from narrows.model.summaries import Sketch
from narrows_datastore.storage.rollups import Recipe
from tests.support.ageing import DAY_S, START_S, at, readings

RAW_FROM_S = 3 * DAY_S + 1234
SKETCHES = (
    Sketch(form="quantiles", columns=("v",), settings={"k": 200}),
    Sketch(form="distinct", columns=("n",)),
)


@pytest.fixture(scope="module")
def box(shared_box):
    """Day 0 is a day, day 1 hours, day 2 minutes, and then come raw rows, the last unsealed."""
    box = shared_box
    box.retain("coarsen")
    box.store.rollups.recipes = {"m": Recipe(width_s=60, sketches=SKETCHES)}
    for part in range(8):
        box.write(readings(START_S + part * DAY_S // 2, DAY_S // 2, 5, 2), seal=part < 7)
    for width_s, before_s in ((0, RAW_FROM_S), (60, 2 * DAY_S), (3600, DAY_S)):
        step = Thinning("m", width_s, (START_S + before_s) * 10**6)
        while asyncio.run(box.ageing.thin(step, box.rules["m"])):
            pass
    box.store.rollups.recipes = {}
    assert set(box.sizes()) == {0, 60, 3600, DAY_S}
    return box


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*), count(v), sum(v), min(v), max(v), avg(v), sum(n), min(n), max(n) FROM m",
        "SELECT time::DATE, machine, count(*), stddev(v), var_pop(v), avg(n) FROM m GROUP BY ALL",
        "SELECT date_trunc('week', time), min(time), max(time), count(time) FROM m GROUP BY 1",
        "SELECT machine, arg_min(v, time), arg_max(v, time), arg_max(n, time) FROM m GROUP BY 1",
        "SELECT status, dayofweek(time), count(*) FROM m WHERE machine LIKE '%1' GROUP BY ALL",
        "SELECT extract(day FROM time), sum(v) FILTER (status = 'fault') FROM m GROUP BY 1",
        "SELECT count_if(status = 'ok'), count(DISTINCT machine), max(upper(status)) FROM m",
        "SELECT sum(length(status)), avg(CASE WHEN status = 'ok' THEN 1.0 END) FROM m",
        "SELECT DISTINCT machine, status FROM m",
        'SELECT floor(extract(epoch from time)/172800)*172800 AS "time", avg(v) FROM m GROUP BY 1',
        "SELECT cast(time as date), sum(status = 'ok') FROM m WHERE time::Date > '2000-01-01' "
        "GROUP BY 1",
        "SELECT machine, max(v) FROM m GROUP BY ROLLUP (machine)",
        f"SELECT hour(time), avg(v) FROM m WHERE time >= {at(DAY_S)} GROUP BY 1",
        f"SELECT time_bucket(INTERVAL 5 MINUTE, time), min(v) FROM m WHERE time >= {at(2 * DAY_S)} "
        "GROUP BY 1",
        f"SELECT time_bucket(INTERVAL 1 DAY, time, 'Europe/Berlin'), sum(v) FROM m "
        f"WHERE time >= {at(DAY_S + 3600)} AND time < {at(2 * DAY_S + 60)} GROUP BY 1",
        f"SELECT count(*) FROM m WHERE time < {at(DAY_S)} OR time >= {at(2 * DAY_S + 120)}",
    ],
)
def test_what_the_buckets_can_answer_is_exact(box, sql):
    assert {one["source"] for one in box.check(sql)["sources"]} == {"coarsened"}


def test_a_query_of_the_raw_time_says_nothing(box):
    assert not box.check(f"FROM m WHERE time >= {at(RAW_FROM_S)} AND v > 1015")["sources"]


@pytest.mark.parametrize(
    "sql",
    [
        "FROM m WHERE v > 1018",
        "SELECT count(*) FROM m WHERE v > 1000",
        "SELECT median(v) FROM m",
        "SELECT sum(v * 2), count(*) FROM m",
        "SELECT second(time), count(*) FROM m GROUP BY 1",
        "SELECT max(epoch(time)) FROM m",
        "SELECT max(d) FROM (SELECT v - lag(v) OVER (PARTITION BY _site, machine ORDER BY time) d "
        "FROM m)",
    ],
)
def test_what_needs_rows_has_those_that_are_left_and_says_so(box, sql):
    answer = box.query(sql, resolution_s=DAY_S)
    box.oracle.check(sql.replace("FROM m", f"FROM (FROM m WHERE time >= {at(RAW_FROM_S)})"), answer)
    told = {(one["resolution_s"], one["use"]) for one in answer["sources"]}
    assert told == {(60, "left out"), (3600, "left out"), (DAY_S, "left out")}
    assert min(one["first"] for one in answer["sources"]) == "2024-01-01T00:00:00Z"
    assert max(one["last"] for one in answer["sources"]) == "2024-01-04T00:20:30Z"
    assert not answer["exact"]


def test_a_bucket_that_the_range_cuts_is_left_out_unless_the_resolution_is_allowed(box):
    sql = "SELECT count(*), sum(n) FROM m WHERE time >= {} AND time < {} AND status = 'ok'"
    asked = sql.format(at(DAY_S + 1800), at(DAY_S + 9000))
    for resolution_s, use, until_s in ((60, "left out", 7200), (3600, "approximate", 10_800)):
        answer = box.query(asked, resolution_s=resolution_s)
        box.oracle.check(sql.format(at(DAY_S + 3600), at(DAY_S + until_s)), answer)
        (inexact,) = (one for one in answer["sources"] if one["use"] != "exact")
        assert (inexact["use"], inexact["resolution_s"]) == (use, 3600)
        assert inexact["first"].startswith("2024-01-02T00:00")


def test_the_latest_value_of_a_machine_that_has_only_been_coarsened(box):
    sql = f"SELECT machine, arg_max(v, time), max(time) FROM m WHERE time < {at(DAY_S)} GROUP BY 1"
    box.check(sql)
    box.check("SELECT machine, arg_max(v, time), max(time) FROM m GROUP BY 1")


def test_kept_sketches_answer_within_the_error_that_the_query_allows(box):
    sql = "SELECT approx_quantile(v, 0.9) FROM m"
    assert "left out" in {one["use"] for one in box.query(sql)["sources"]}
    answer = box.query(sql, max_error=0.02)
    (sketch,) = (one for one in answer["sources"] if one["use"] != "exact")
    rank = box.oracle.value(f"SELECT avg((v <= {answer['rows'][0][0]})::INT) FROM m")
    assert 0.01 < sketch["error"] <= 0.02
    assert abs(rank - 0.9) <= sketch["error"]


def test_distinct_counts_come_from_kept_sketches_and_from_keys(box):
    answer = box.query("SELECT approx_count_distinct(n), approx_count_distinct(machine) FROM m")
    exact = box.oracle.value("SELECT count(DISTINCT n) FROM m")
    assert answer["rows"] == [[pytest.approx(exact, rel=0.02), 2]]
    assert "left out" not in {one["use"] for one in answer["sources"]}
