"""What joins to tables, windows and ASOF joins ship. The oracle counts the rows that should go."""

import pytest

BELOW = "_site <> 'cloud'"
STEP = "v - lag(v) OVER (PARTITION BY _site, machine ORDER BY id)"
PAIRS = "events a ASOF JOIN readings b ON a._site = b._site AND a.id >= b.id"


def check(sites, oracle, sql, shipped):
    oracle.check(sql, sites.query(sql))
    assert sites.shipped_rows == len(oracle.query(shipped)[1]) > 0


@pytest.mark.parametrize(
    ("sql", "keys", "kept"),
    [
        ("SELECT model, avg(v) FROM events LEFT JOIN assets USING (machine)", "machine", "true"),
        ("SELECT model, sum(v) FROM events FULL JOIN assets USING (machine)", "machine", "true"),
        ("SELECT count(*) FROM events ANTI JOIN assets USING (machine)", "machine", "true"),
        (
            "SELECT model, line, stddev(v) FROM events JOIN assets USING (machine)",
            "machine, line",
            "machine IN (SELECT machine FROM assets)",
        ),
        (
            "SELECT max(rated), sum(v) FROM assets JOIN events USING (machine) WHERE model = 'A'",
            "machine",
            "machine IN ('m1', 'm2')",
        ),
        (
            "SELECT sum(v) FROM events "
            "WHERE machine IN (SELECT machine FROM assets WHERE rated > 3)",
            "machine",
            "machine = 'pump ''a'''",
        ),
        (
            "SELECT model, weight, count(*) FROM events JOIN assets USING (machine) "
            "JOIN codes ON code = n",
            "machine, n",
            "machine IN (SELECT machine FROM assets) AND n IN (SELECT code FROM codes)",
        ),
    ],
)
def test_a_joined_aggregate_ships_a_row_for_each_key_that_can_match(sites, oracle, sql, keys, kept):
    groups = f"SELECT DISTINCT {keys} FROM events WHERE {BELOW} AND {kept}"
    check(sites, oracle, f"{sql} GROUP BY ALL", groups)


@pytest.mark.parametrize("select", ["id, model", "sum(v * rated)"])
def test_a_join_that_needs_rows_ships_only_those_that_can_match(sites, oracle, select):
    sql = f"SELECT {select} FROM events JOIN assets USING (machine) WHERE rated = 2"
    check(sites, oracle, sql, f"FROM events WHERE {BELOW} AND machine = 'm1'")


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT _site, id, {STEP} AS step FROM events QUALIFY step > 50",
        f"SELECT _site, max(step) FROM (SELECT _site, {STEP} AS step FROM events) GROUP BY 1",
        "SELECT _site, id FROM events "
        "QUALIFY row_number() OVER (PARTITION BY machine, _site ORDER BY id DESC) = 1",
        "SELECT _site, id FROM events WHERE _site = 'plant-b' "
        "QUALIFY v > lag(v) OVER (ORDER BY id) + 50",
        f"SELECT a._site, a.id, b.id FROM {PAIRS} WHERE a.v - b.v > 50",
        f"SELECT a._site, a.line, sum(b.v) FROM {PAIRS} GROUP BY ALL",
    ],
)
def test_a_step_within_a_site_ships_only_its_answer(sites, oracle, sql):
    check(sites, oracle, sql, f"FROM ({sql}) WHERE {BELOW}")


def test_a_window_across_sites_ships_every_row(sites, oracle):
    sql = "SELECT id FROM events QUALIFY v > lag(v) OVER (PARTITION BY machine ORDER BY id) + 50"
    check(sites, oracle, sql, f"FROM events WHERE {BELOW}")
