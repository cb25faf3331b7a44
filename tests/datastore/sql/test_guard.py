"""Only one read-only query over streams is admitted, at the asker and again at the plant."""

import pytest

from narrows.model.errors import BadInput
from narrows_datastore import jobs
from narrows_datastore.fragment import Fragment, Sort, State


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("", "0 statements"),
        ("SELECT 1; SELECT 2", "2 statements"),
        ("SELECT 1 +", "cannot be parsed at character 10"),
        ("DROP TABLE events", "not a SELECT"),
        ("COPY events TO 'partitions/x.csv'", "not a SELECT"),
        ("SET memory_limit = '1TB'", "not a SELECT"),
        ("ATTACH 'x.db'", "not a SELECT"),
        ("PRAGMA version", "not a SELECT"),
        ("EXPLAIN DELETE FROM events", "not a SELECT"),
        ("EXPLAIN ANALYZE SELECT 1", "stats"),
        ("WITH x AS (DELETE FROM events RETURNING *) FROM x", "would write"),
        ("PIVOT events ON line USING sum(v)", "IN list"),
        ("FROM read_parquet('partitions/*.parquet')", "table function read_parquet"),
        ("SELECT (SELECT count(*) FROM glob('*'))", "table function glob"),
        ("FROM query('FROM duckdb_settings()')", "table function query"),
        ("FROM 'partitions/*.parquet'", "no stream"),
        (
            'WITH a AS (FROM "partitions/*.parquet"), "partitions/*.parquet" AS (SELECT 1) FROM a',
            "no stream",
        ),
        ('SELECT (WITH "catalog.csv" AS (SELECT 1) SELECT 1) FROM "catalog.csv"', "no stream"),
        ("FROM duckdb_tables", "no stream"),
        ("FROM information_schema.tables", "not a stream"),
        ("FROM __narrows_0", "no stream"),
        ("WITH __narrows_0 AS (SELECT 1) FROM events", "reserved"),
        ("SELECT current_setting('allowed_directories')", "not allowed"),
        ("SELECT 'threads'.CURRENT_SETTING()", "not allowed"),
        ("SELECT json_serialize_plan('FROM events')", "not allowed"),
        ("SELECT get_block_size('memory')", "not allowed"),
        ("SUMMARIZE events", "only SHOW TABLES"),
        ("SHOW DATABASES", "only SHOW TABLES"),
        ("DESCRIBE duckdb_tables", "no stream"),
        ("DESCRIBE FROM read_csv('catalog.csv')", "not allowed"),
        ("SELECT main.events.n FROM events", "main.events.n names a schema"),
        ("SELECT v" + " + v" * 84 + " FROM events", "nested too deeply.*list_sum"),
        ("SELECT $1", "parameter"),
        ("SELECT nope FROM events", '"nope" not found'),
        ("SELECT _seq FROM events", '"_seq" not found'),
        ("SELECT rowid FROM events", '"rowid" not found'),
        ("SELECT note::INT FROM events", "Could not convert"),
        ("SELECT " + "(" * 5000 + "1" + ")" * 5000 + " + " * 2, "cannot be parsed"),
        ("SELECT 1" + " + 1" * 5000, "depth|deeply"),
        (" UNION ALL ".join(f"FROM events WHERE n = {n}" for n in range(65)), "over 64 ways"),
    ],
    ids=lambda value: value[:40],
)
def test_refused_at_the_asker(sites, sql, cause):
    with pytest.raises(BadInput, match=cause):
        sites.query(sql)


@pytest.mark.parametrize(
    "parts",
    [
        {"keys": ("(SELECT count(*) FROM 'partitions/*.parquet')",)},
        {"keys": ("1 FROM read_text('x')",)},
        {"keys": ("1; COPY (SELECT 1) TO 'partitions/x'",)},
        {"keys": ("1, 2",)},
        {"keys": ("current_setting('threads')",)},
        {"keys": ("*",)},
        {"keys": ("1",), "filters": ("true UNION SELECT 1",)},
        {"keys": ("1",), "filters": ("true) OR (true",)},
        {"keys": ("1",), "order": (Sort(key=1),)},
        {"states": (State(kind="list", arguments=("1",)),)},
        {"states": (State(kind="sum", arguments=("1) FROM glob('*') --",)),)},
        {"states": (State(kind="rows", filter="EXISTS (FROM glob('*'))"),)},
    ],
)
def test_refused_at_the_plant(sites, parts):
    with pytest.raises(BadInput):
        sites.worker.do(jobs.CheckFragments((Fragment(stream="events", **parts),)))


def steps(text):
    """A step for each place that takes an expression, with this one in it."""
    measures = ({"kind": "locf", "value": "v"},)
    intervals = {"kind": "intervals", "series": ("machine",), "measures": measures}
    return [
        {"kind": "windows", "calls": {"x": f"max({text}) OVER ()"}},
        {"kind": "windows", "calls": {"x": f"max(v) OVER (PARTITION BY {text})"}},
        {"kind": "windows", "calls": {"x": f"max(v) OVER (ORDER BY {text})"}},
        {"kind": "windows", "calls": {"x": f"max(v) OVER (ORDER BY v ROWS {text} PRECEDING)"}},
        {"kind": "asof", "condition": f"time >= theirs AND {text}", "renamed": {"theirs": "time"}},
        intervals | {"measures": ({"kind": "locf", "value": text},)},
        intervals | {"cuts": ({"bucket": text, "width_us": 1},)},
        *(intervals | {place: (text,)} for place in ("series", "ties", "within")),
    ]


def admit(sites, step, source=None):
    inputs = (source or Fragment(stream="events"),) * (2 if step["kind"] == "asof" else 1)
    fragment = Fragment(stream="events", keys=("1",), step=step, inputs=inputs)
    return sites.worker.do(jobs.CheckFragments((fragment,)))


@pytest.mark.parametrize("text", ["(SELECT count(*) FROM glob('*'))", "current_setting('threads')"])
@pytest.mark.parametrize("place", range(len(steps(""))))
def test_a_step_may_only_compute_on_its_columns(sites, place, text):
    assert admit(sites, steps("1")[place])
    with pytest.raises(BadInput, match="only compute on its columns"):
        admit(sites, steps(text)[place])


@pytest.mark.parametrize(
    "parts", [{"filters": ("EXISTS (FROM glob('*'))",)}, {"keys": ("v",)}, {"limit": 1}]
)
def test_a_steps_inputs_are_checked_too(sites, parts):
    with pytest.raises(BadInput, match="may only"):
        admit(sites, steps("1")[0], Fragment(stream="events", **parts))


def test_a_comment_in_a_fragment_cannot_swallow_what_follows(sites):
    fragment = Fragment(stream="events", keys=("1 -- x",))
    assert sites.worker.do(jobs.CheckFragments((fragment,)))[0].keys == ("1",)


@pytest.mark.parametrize("sql", ["FROM read_text('FORMAT')", "FROM glob('../*')"])
def test_the_engine_itself_reads_nothing_but_partitions(sites, sql):
    with pytest.raises(BadInput, match="Permission"):
        sites.worker.do(jobs.RunFinal(sql, ("x",), (), "arrow", 1000))
