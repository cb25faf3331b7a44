"""What is called sliceable gives the same answer over slices, in plain DuckDB."""

import duckdb
import pytest

from narrows.model.exports import Slicing
from narrows_datastore.jobs import FindSlicing
from narrows_datastore.sql.worker import Worker

SLICEABLE = [
    "FROM m",
    "SELECT v * 2, upper(k), [x + 1 FOR x IN [v]], unnest([1, 2]) FROM M WHERE time < now()",
    "WITH a AS (FROM m WHERE v > 3), b AS (SELECT k, v FROM a) FROM (FROM b) WHERE v < 20",
    "FROM m JOIN r USING (k)",
    "FROM m LEFT JOIN r USING (k)",
    "FROM r RIGHT JOIN m USING (k)",
    "FROM m ANTI JOIN r USING (k)",
    "FROM r, m, (VALUES (1), (2)) t(n)",
    "FROM m WHERE k IN (SELECT k FROM r)",
    "FROM m ORDER BY time",
    "SELECT v FROM m AS x ORDER BY x.time DESC",
    "SELECT v, time AS t FROM m ORDER BY t",
    "SELECT v, time FROM m JOIN r USING (k) ORDER BY 2, name",
    "FROM (SELECT * EXCLUDE (k) FROM m) ORDER BY Time DESC, v",
]
WHOLE = {
    "SELECT count(*) FROM m": "aggregates",
    "SELECT k FROM m GROUP BY k": "aggregates",
    "SELECT k FROM m GROUP BY ALL": "aggregates",
    "SELECT 1 FROM m HAVING true": "aggregates",
    "SELECT (SELECT max(v)) FROM m": "aggregates",
    "SELECT DISTINCT k FROM m": "has a DISTINCT",
    "FROM m LIMIT 3": "has a LIMIT",
    "FROM (FROM m OFFSET 3)": "has a LIMIT",
    "FROM m USING SAMPLE 3": "sample",
    "FROM m QUALIFY row_number() OVER () = 1": "window",
    "SELECT locf(v) FROM m": "calls locf",
    "FROM m UNION ALL FROM m": "combines",
    "FROM m a JOIN m b USING (k)": "more than once",
    "WITH a AS (FROM m) FROM a, a b": "more than once",
    "FROM m WHERE v + 1 IN (SELECT v FROM m)": "more than once",
    "WITH m AS (FROM m) FROM m, m b": "gives a CTE",
    "FROM r WHERE k IN (SELECT k FROM m)": "in a subquery",
    "FROM r LEFT JOIN m USING (k)": "in a join",
    "FROM m FULL JOIN r USING (k)": "in a join",
    "FROM r SEMI JOIN m USING (k)": "in a join",
    "FROM m POSITIONAL JOIN r": "in a join",
    "FROM m ASOF JOIN r USING (k)": "in a join",
    "FROM m PIVOT (sum(v) FOR k IN ('a'))": "aggregates",
    "FROM (FROM m ORDER BY v)": "sorts in a subquery",
    "FROM m ORDER BY v, time": "not sorted by time",
    "SELECT v AS time FROM m ORDER BY time": "not sorted by time",
    "SELECT *, time FROM m ORDER BY 2": "not sorted by time",
    "FROM (SELECT -v AS time FROM m) ORDER BY time": "may not be",
    "SELECT * REPLACE (-v AS time) FROM m ORDER BY time": "may not be",
    "SELECT * EXCLUDE (time) RENAME (v AS time) FROM m ORDER BY time": "may not be",
    "FROM m t(a, b, time) ORDER BY time": "may not be",
    "FROM (SELECT {'time': -v} AS s FROM m) ORDER BY s.time": "may not be",
}


@pytest.fixture(scope="module")
def slicing():
    worker = Worker(2**28)
    return lambda sql, timed=False: worker.do(FindSlicing(sql, "m", timed))


@pytest.fixture(scope="module")
def over():
    db = duckdb.connect()
    db.execute("CREATE TABLE r AS FROM (VALUES ('a', 'one'), ('a', 'two'), ('z', 'x')) t(k, name)")

    def answer(sql, first, end):
        db.execute(
            "CREATE OR REPLACE VIEW m AS SELECT make_timestamp(n) AS time, chr(97 + n::INT % 3) "
            f"AS k, n * 7 % 30 AS v FROM range({first}, {end}) t(n)"
        )
        return db.sql(sql).fetchall()

    return answer


@pytest.mark.parametrize("sql", SLICEABLE)
def test_slices_add_up_to_the_answer(slicing, over, sql):
    found = slicing(sql)
    assert isinstance(found, Slicing), found
    cuts = [(0, 1), (1, 1), (1, 17), (17, 30)][:: -1 if found.descending else 1]
    rows, whole = [row for cut in cuts for row in over(sql, *cut)], over(sql, 0, 30)
    assert whole and sorted(rows, key=repr) == sorted(whole, key=repr)
    assert "ORDER" not in sql or rows == whole
    assert found.divisible == ("," not in sql.partition("ORDER BY")[2])


@pytest.mark.parametrize("sql", WHOLE)
def test_any_other_query_runs_whole_for_a_stated_reason(slicing, sql):
    assert WHOLE[sql] in slicing(sql)


def test_a_table_with_a_time_of_its_own_matters_only_to_the_order(slicing):
    assert slicing("FROM m, r", timed=True) == Slicing()
    assert "may not be" in slicing("SELECT r.time FROM m, r ORDER BY 1", timed=True)
