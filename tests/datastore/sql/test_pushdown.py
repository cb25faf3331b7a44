"""Common queries are cheap: what is shipped, read and skipped."""

import pytest

from narrows_datastore.fragment import Bound

MEASURES = [
    *("count(*)", "count(v)", "sum(v)", "sum(n)", "min(v)", "max(time)", "avg(v)", "avg(n)"),
    *("variance(v)", "var_pop(v)", "stddev(v)", "stddev_pop(v)", "arg_min(v, id)"),
    *("arg_max(note, time)", "sum(v) FILTER (WHERE ok)", "max(v) - min(v)", "count_if(ok)"),
]


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("by", ["line", "1", "ALL", "ROLLUP (line)"])
def test_an_aggregate_ships_one_row_for_each_group(sites, measure, by):
    sites.query(f"SELECT line, {measure} FROM events GROUP BY {by} HAVING count(*) > 1")
    assert sites.shipped_rows == 3


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("SELECT DISTINCT machine FROM events", 6),
        ("SELECT DISTINCT upper(machine) FROM events ORDER BY 1 LIMIT 2", 2),
        ("SELECT count(DISTINCT machine) FROM events", 6),
        ("SELECT * FROM events ORDER BY time DESC LIMIT 4", 4),
        ("SELECT id, v * 2 AS d FROM events ORDER BY d, 1 LIMIT 4 OFFSET 1", 5),
        ("FROM events LIMIT 2", 2),
        ("SELECT count(*) FROM events WHERE id <> ALL([1, 2]::BIGINT[])", 1),
        (
            "SELECT time_bucket('99 years', time) b, avg(v) FROM events "
            "WHERE year(time) = 2025 GROUP BY b",
            1,
        ),
        (
            "SELECT date_trunc('year', time), avg(v) FROM events WHERE year(time)=2025 GROUP BY 1",
            1,
        ),
        ("WITH e AS (SELECT v * 2 AS d FROM events WHERE ok) SELECT avg(d) FROM e", 1),
        ("SELECT max(m) FROM (SELECT line, avg(v) m FROM events GROUP BY 1)", 3),
        ("SELECT count(*) FROM events HAVING count(*) > (SELECT max(n) FROM readings)", 2),
        ("SELECT * FROM events a JOIN readings b USING (id) WHERE id = 61", 1),
        ("SELECT * FROM events a LEFT JOIN readings b ON a.id = b.id WHERE a.id = 61", 1),
        ("WITH unused AS (FROM events) SELECT 1", 0),
    ],
)
def test_rows_shipped(sites, sql, rows):
    sites.query(sql)
    assert sites.shipped_rows == rows


@pytest.mark.parametrize(
    ("sql", "keys"),
    [
        ("SELECT median(v) FROM events WHERE n > 1", ("v",)),
        ("SELECT lag(v) OVER (ORDER BY id) FROM events WHERE ok", ("id", "v")),
        ("SELECT a.v FROM events a JOIN range(3) b(n) ON a.n = b.n WHERE a.ok", ("v", "n")),
    ],
)
def test_what_cannot_be_split_ships_only_its_columns(sites, sql, keys):
    (fragment,) = sites.plan(sql).fragments
    assert (fragment.keys, len(fragment.filters)) == (keys, 1)


def test_filters_on_site_rule_sites_out(sites):
    (fragment,) = sites.plan("FROM events WHERE _site LIKE 'plant-_' AND v > 0").fragments
    assert set(fragment.skip) == {"cloud", "plant-empty"}


def test_a_time_before_now_becomes_a_bound(sites):
    sql = "SELECT epoch_us(now()), count(*) FROM events WHERE time > now() - INTERVAL 1 HOUR"
    plan = sites.plan(sql)
    ((now,),) = sites.worker._planning.sql(plan.final.partition(",")[0]).fetchall()
    assert plan.fragments[0].bounds == (Bound(column="time", low=now - 3_600_000_000),)


@pytest.mark.parametrize(
    ("condition", "files"),
    [
        ("true", 6),
        ("time BETWEEN '2025-03-30 04:30:00' AND '2098-01-01'", 0),
        ("id = 61", 1),
        ("v > 50", 0),
        ("machine = 'a'", 6),
        ("machine = 'A'", 0),
        ("note = 'x'", 4),
    ],
)
def test_files_are_pruned_by_their_statistics(sites, condition, files):
    sites.query(f"SELECT count(*) FROM events WHERE {condition}")
    assert sites.files_read == files


@pytest.mark.parametrize("step", ["CASE WHEN v > 0 THEN v ELSE -v END", "v + 1 + 1 + 1 + 1"])
def test_a_chain_of_ctes_stays_small(sites, oracle, step):
    links = "".join(f", c{i + 1} AS (SELECT {step} AS v FROM c{i})" for i in range(25))
    sql = f"WITH c0 AS (SELECT v FROM events){links} SELECT sum(v) FROM c25"
    assert len(sites.plan(sql).final) < 10_000
    oracle.check(sql, sites.query(sql))


def test_a_comparison_copied_across_a_join_still_prunes_files(sites):
    sql = "SELECT a.v, b.v FROM events a JOIN readings b USING (time) WHERE time > '2025-03-30'"
    assert [len(fragment.bounds) for fragment in sites.plan(sql).fragments] == [1, 1]


@pytest.mark.parametrize("condition", ["h > '2025-03-30'", "machine = ANY(['m1', 'm2'])"])
def test_an_alias_or_a_list_in_where_is_pushed(sites, condition):
    sql = f"SELECT date_trunc('hour', time) AS h, avg(v) FROM events WHERE {condition} GROUP BY 1"
    (fragment,) = sites.plan(sql).fragments
    assert (fragment.grouped, len(fragment.filters)) == (True, 1)
