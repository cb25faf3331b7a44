"""Each box against batch SQL, on rows that come out of order, late and overwritten."""

import os
import time

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from narrows.algorithms.shedding.guard import Cost
from narrows_analytics.messages import Feed, Pace
from tests.analytics.engine import Engine, assert_same, table

SEEDS = range(int(os.environ.get("PIPELINE_SEEDS", 1)))
SECONDS, PAGES, LATEST_S = 400, 14, 55
KINDS = pa.table({"machine": ["m0", "m1", "m1"], "kind": ["press", "lathe", "mill"]})

SPLITS = (
    "n: count(*), vs: count(v), total: sum(i), mean: avg(v), low: min(v), "
    "latest: 'arg_max(v, time)', hot: 'count(*) FILTER (v > 60)', span: max(i) - min(i)"
)
SPLITS_SQL = (
    "count(*) n, count(v) vs, sum(i) total, avg(v) mean, min(v) low, arg_max(v, a.time) latest, "
    "count(*) FILTER (v > 60) hot, max(i) - min(i) span"
)
WHOLE, WHOLE_SQL = (
    "mid: median(v), ids: count(DISTINCT i % 7)",
    "median(v) mid, count(DISTINCT i % 7) ids",
)
NUMBERED = "(SELECT *, row_number() OVER (PARTITION BY machine ORDER BY time) - 1 AS r FROM a)"


def by_time(size, step, items, offset=0, by="machine,"):
    starts = f"SELECT to_timestamp(range) w FROM range(1699999200 + {offset}, 1700001000, {step})"
    within = f"a.time >= w AND a.time < w + INTERVAL {size} SECOND"
    return f"SELECT w AS time, {by} {items} FROM a JOIN ({starts}) ON {within} GROUP BY ALL"


def by_count(size, step, items, first="range", whole=True):
    rows = f"{NUMBERED} a JOIN range(0, {SECONDS}, {step}) ON r >= {first} AND r < range + {size}"
    last = f"range + {size - 1}" if whole else "range"
    groups = f"GROUP BY machine, range HAVING max(r) >= {last}"
    return f"SELECT max(time) AS time, machine, {items} FROM {rows} {groups}"


CASES = {
    "filter": (
        "x: {filter: v > 50 AND machine <> 'm2', parallel: 3}",
        "FROM a WHERE v > 50 AND machine <> 'm2'",
    ),
    "map": (
        "x: {map: {V: v * 2, w: v + i, unread: 1}}",
        "SELECT time, machine, i, v * 2 AS v, v * 2 + i AS w FROM a",
    ),
    "flat-map": (
        "x: {flat_map: {part: 'range(i % 3)'}}, y: {filter: part + v > 40}",
        "FROM (SELECT *, unnest(range(i % 3)) part FROM a) WHERE part + v > 40",
    ),
    "look-up": (
        "x: {lookup: Kinds, by: machine}, y: {filter: kind IS DISTINCT FROM 'mill'}, "
        "z: {filter: v < 80}",
        "FROM a LEFT JOIN kinds USING (machine) WHERE kind IS DISTINCT FROM 'mill' AND v < 80",
    ),
    "union": (
        "x: {from: a, filter: v > 30}, y: {from: b, map: {v: i, w: v}}, z: {union: [x, y, a]}",
        "FROM a WHERE v > 30 UNION ALL BY NAME SELECT time, machine, i, i::DOUBLE v, i w FROM b "
        "UNION ALL BY NAME FROM a",
    ),
    "sort": ("x: {sort: v, slack: 40}", "FROM a"),
    "join": (
        "x: {join: [a, b], by: machine, within: 2s, parallel: 2}, y: {filter: v > b_v}",
        "SELECT greatest(a.time, b.time) AS time, a.time a_time, b.time b_time, a.machine, a.v, "
        "b.i b_i FROM a JOIN b ON a.machine = b.machine AND abs(epoch_us(a.time) - "
        "epoch_us(b.time)) <= 2000000 WHERE a.v > b.v",
    ),
    "tumbling": (
        f"x: {{aggregate: {{{SPLITS}, sd: stddev(v)}}, by: machine, window: 10s, parallel: 2}}",
        by_time(10, 10, f"{SPLITS_SQL}, stddev(v) sd"),
    ),
    "longer than the history": (
        f"x: {{aggregate: {{{SPLITS}, sd: stddev(v)}}, by: machine, window: 4m, "
        "offset: 17s, timeout: 0}",
        by_time(240, 240, f"{SPLITS_SQL}, stddev(v) sd", offset=17),
    ),
    "sliding": (
        f"x: {{aggregate: {{{SPLITS}}}, by: machine, window: 150s, every: 20s}}",
        by_time(150, 20, SPLITS_SQL),
    ),
    "sliding, not split": (
        f"x: {{aggregate: {{{WHOLE}}}, window: 150s, every: 20s}}",
        by_time(150, 20, WHOLE_SQL, by=""),
    ),
    "latching": (
        f"x: {{aggregate: {{{SPLITS}}}, by: machine, window: 20s, latch: true}}",
        f"SELECT w AS time, a.machine, {SPLITS_SQL} FROM a JOIN (SELECT DISTINCT machine m, "
        "time_bucket(INTERVAL 20 SECOND, time) w FROM a) ON machine IS NOT DISTINCT FROM m "
        "AND a.time < w + INTERVAL 20 SECOND GROUP BY ALL",
    ),
    "counted": (
        f"x: {{aggregate: {{{SPLITS}}}, by: machine, rows: 7, parallel: 2}}",
        by_count(7, 7, SPLITS_SQL),
    ),
    "counted, sliding": (
        f"x: {{aggregate: {{{WHOLE}}}, by: machine, rows: 9, every_rows: 4}}",
        by_count(9, 4, WHOLE_SQL),
    ),
    "counted, latching": (
        f"x: {{aggregate: {{{SPLITS}}}, by: machine, rows: 5, latch: true}}",
        by_count(5, 5, SPLITS_SQL, first="0"),
    ),
    "counted, timing out": (
        f"x: {{aggregate: {{{SPLITS}}}, by: machine, rows: 11, timeout: 0}}",
        by_count(11, 11, SPLITS_SQL, whole=False),
    ),
    "windows of windows, joined": (
        "p: {from: a, aggregate: {top: max(v)}, by: machine, window: 10s}, f: {filter: top > 70}, "
        "q: {from: b, aggregate: {n: count(*)}, by: machine, window: 10s}, "
        "j: {join: [f, q], by: machine, within: 0}, "
        "x: {aggregate: {s: sum(top * q_n)}, window: 1m}",
        "SELECT time_bucket(INTERVAL 1 MINUTE, w) AS time, sum(top * n) s FROM "
        "(SELECT time_bucket(INTERVAL 10 SECOND, time) w, machine, max(v) top FROM a GROUP BY ALL) "
        "p JOIN (SELECT time_bucket(INTERVAL 10 SECOND, time) w, machine m, count(*) n FROM b "
        "GROUP BY ALL) USING (w) WHERE top > 70 AND machine = m GROUP BY ALL",
    ),
}


def generated(random, overwritten):
    """Pages in order of arrival, and the rows that stand in the end."""
    machines = np.array(["m0", "m1", "m2", None])
    seconds = np.repeat(np.arange(SECONDS), 4) + np.tile(random.random(4), SECONDS)
    numbers = np.flatnonzero(random.random(len(seconds)) < 0.6)
    arrivals = seconds[numbers] + np.where(
        random.random(len(numbers)) < 0.1,
        random.random(len(numbers)) * LATEST_S,
        random.random(len(numbers)) * 2,
    )
    if overwritten:
        again = random.choice(len(numbers), len(numbers) // 5)
        later = np.maximum(
            arrivals[again], seconds[numbers[again]] + random.random(len(again)) * LATEST_S
        )
        numbers, arrivals = np.append(numbers, numbers[again]), np.append(arrivals, later)
    order = np.argsort(arrivals, kind="stable")
    numbers, count = numbers[order], len(order)
    rows = table(
        seconds[numbers],
        machine=pa.array(machines[numbers % 4], pa.string()),
        v=pa.array(np.round(random.random(count) * 100, 2), mask=random.random(count) < 0.05),
        i=random.integers(0, 1000, count),
    )

    def standing(places):
        """As in the change feed, a row that is overwritten comes once."""
        return rows.take(
            np.sort(places[::-1][np.unique(numbers[places][::-1], return_index=True)[1]])
        )

    edges = np.searchsorted(arrivals[order], np.linspace(0, SECONDS + LATEST_S, PAGES)[1:-1])
    return [standing(one) for one in np.split(np.arange(count), edges)], standing(np.arange(count))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("optimise", "overwritten", "shedding"),
    [(True, True, False), (False, True, False), (True, False, False), (True, True, True)],
)
@pytest.mark.parametrize("name", CASES)
def test_a_box_gives_what_batch_sql_does(name, optimise, overwritten, shedding, seed, monkeypatch):
    """With time to spare, shedding only runs each batch in parts, to learn its cost."""
    monkeypatch.setattr(Cost, "to_try", lambda _, rows, *__: rows // 2 if rows > 12 else rows)
    pace = Pace(10**6, time.monotonic(), 0) if shedding else None
    boxes, sql = CASES[name]
    random, db = np.random.default_rng([seed, optimise, overwritten]), duckdb.connect()
    db.execute("SET TimeZone = 'UTC'")
    db.register("kinds", KINDS)
    pages, feeds = {}, {}
    for source in "ba":
        pages[source], whole = generated(random, overwritten)
        feeds[source] = Feed(whole.schema, ("machine",) if overwritten else None)
        db.register(source, whole)
    sources = "b: {source: b, delay: 2s}, a: {source: a, delay: 2s}"
    pipeline = f"{{history: 1m, boxes: {{{sources}, {boxes}}}}}"
    with Engine(pipeline, feeds, {"kinds": KINDS}, optimise=optimise, shedding=shedding) as engine:
        for number in range(len(pages["a"])):
            engine.step(a=pages["a"][number], b=pages["b"][number], pace=pace)
            if number % 5 == 4:
                engine.restart()
        engine.step(waited_s=3600)
    assert not engine.letters
    assert_same(engine.results(), db.sql(sql).to_arrow_table().to_pylist())
