"""SHOW TABLES, DESCRIBE, and the nearest name to one that does not exist."""

import pytest

from narrows.model.errors import BadInput


def rows(sites, sql):
    found = sites.query(sql)["rows"]
    assert sites.shipped_rows == 0
    return found


@pytest.mark.parametrize("sql", ["SHOW TABLES", "show tables;", "FROM (SHOW TABLES)"])
def test_streams_and_tables_are_listed(sites, sql):
    assert sorted(rows(sites, sql)) == [["Codes"], ["assets"], ["events"], ["readings"]]


def test_all_tables_come_with_their_kinds_and_columns(sites, oracle):
    listed = {name: rest for name, *rest in rows(sites, "SHOW ALL TABLES")}
    assert {name: kind for name, (kind, *_) in listed.items()} == {
        **dict.fromkeys(("events", "readings"), "stream"),
        **dict.fromkeys(("assets", "Codes"), "table"),
    }
    for name, (_, names, types) in listed.items():
        expected = {column["name"]: column["type"] for column in oracle.query(f"FROM {name}")[0]}
        assert dict(zip(names, types, strict=True)) == expected


@pytest.mark.parametrize(
    "what",
    [
        *("events", "EVENTS", '"readings"', "codes"),
        'SELECT model, avg(v) AS "it\'s" FROM events JOIN assets USING (machine) GROUP BY 1',
    ],
)
def test_columns_are_described_as_one_duckdb_describes_them(sites, oracle, what):
    sql = f"SELECT column_name, column_type FROM (DESCRIBE {what})"
    assert sorted(rows(sites, sql)) == sorted(oracle.query(sql)[1])


def test_a_streams_columns_have_roles_and_a_querys_have_none(sites):
    roles = {name: role for name, _, role in rows(sites, "DESCRIBE readings")}
    assert roles == {"time": "time", "machine": "tag", "line": "tag", "_site": "system"} | (
        dict.fromkeys(("id", "v", "n", "w", "ok", "note"), "field")
    )
    assert rows(sites, "DESCRIBE SELECT v AS time FROM readings") == [["time", "DOUBLE", None]]


def test_a_sensor_function_is_described(sites):
    sql = "DESCRIBE SELECT average(time_weight('linear', time, v)) AS mean FROM readings"
    assert rows(sites, sql) == [["mean", "DOUBLE", None]]


@pytest.mark.parametrize(
    ("sql", "hint"),
    [
        ("FROM reading", "Did you mean 'readings'"),
        ("DESCRIBE EVNTS", "Did you mean 'events'"),
        ("FROM events JOIN asets USING (machine)", "Did you mean 'assets'"),
        ("FROM CODE", "Did you mean 'codes'"),
        ("FROM turbines", "SHOW TABLES lists them"),
        ("SELECT machin FROM events", "(?s)Candidate.*machine"),
        ("SELECT modell FROM events JOIN assets USING (machine)", "(?s)Candidate.*model\\b"),
        ("SELECT time_buckt(INTERVAL 1 HOUR, time) FROM events", 'Did you mean "time_bucket"'),
        ("SELECT average(time_wieght('linear', time, v)) FROM events", "time_weight"),
        ("SELECT num_reset(counter_agg(time, v)) FROM events", "num_resets"),
    ],
)
def test_an_unknown_name_suggests_the_nearest(sites, sql, hint):
    with pytest.raises(BadInput, match=hint):
        sites.query(sql)
