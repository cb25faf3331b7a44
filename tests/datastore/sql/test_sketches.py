"""With few rows a sketch holds them all, so its answers are those of exact aggregates."""

import pytest


@pytest.mark.parametrize(
    ("sql", "splits"),
    [
        ("SELECT approx_count_distinct(id) AS c, approx_quantile(v, 0.5) AS q FROM events", True),
        ("SELECT machine, approx_quantile(n, [0, 0.25, 1]) AS q FROM readings GROUP BY 1", True),
        ("SELECT ok, approx_count_distinct(note) FILTER (n > 0) AS c FROM events GROUP BY 1", True),
        ("SELECT approx_count_distinct(time) AS c FROM events GROUP BY ROLLUP (line)", True),
        (
            "SELECT approx_count_distinct(id) c, approx_quantile(w, .5) q FROM events WHERE false",
            True,
        ),
        ("SELECT approx_quantile(v, 0.5) AS q, median(w) FROM events", False),
        ("SELECT approx_quantile(time, 0.5) AS q FROM events", False),
        ("SELECT approx_count_distinct(n) OVER (PARTITION BY line) AS c FROM events", False),
    ],
)
def test_an_estimate_is_a_sketch_where_it_splits_and_exact_elsewhere(sites, oracle, sql, splits):
    exact = sql.replace("approx_quantile", "quantile_disc")
    exact = exact.replace("approx_count_distinct(", "count(DISTINCT ")
    assert any(fragment.sketches for fragment in sites.plan(sql).fragments) == splits
    oracle.check(exact, sites.query(sql))


def test_an_estimate_without_an_alias_keeps_its_name(sites):
    inner = "SELECT approx_count_distinct(n), median(n) FROM events"
    sql = f'SELECT "approx_count_distinct(n)" FROM ({inner})'
    assert sites.query(sql)["rows"][0][0] > 1
