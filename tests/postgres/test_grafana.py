"""What Grafana's PostgreSQL source sends, replayed in the simple protocol as it sends it."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from tests.postgres.clients import Bare, query
from tests.postgres.conftest import ROWS

RANGE = "\"time\" BETWEEN '2026-03-01T06:10:00.123Z' AND '2026-03-01T11:10:00.123Z'"
GROUP = 'floor(extract(epoch from "time")/1800)*1800'
PANELS = {
    "timeGroupAlias": f'SELECT {GROUP} AS "time", avg(temperature) AS "avg" FROM pumps '
    f"WHERE {RANGE} GROUP BY 1 ORDER BY 1",
    "a series for each tag": f"SELECT {GROUP} AS time, _site || ' ' || pump AS metric, sum(starts) "
    f"FROM pumps WHERE {RANGE} AND pump IN ('p0','p1') GROUP BY 1, 2 ORDER BY 1, 2",
    "grouped by the macro": f"SELECT {GROUP}, max(temperature), count(*) FROM public.pumps "
    f"WHERE time >= '2026-03-01T06:10:00Z' AND time <= '2026-03-01T11:10:00Z' "
    f"GROUP BY {GROUP} ORDER BY 1",
    "timeEpoch": 'SELECT extract(epoch from time) as "time", temperature FROM pumps '
    f"WHERE {RANGE} AND _site = 'plant-a' ORDER BY temperature DESC LIMIT 5",
    "the builder's table": f'SELECT "time", pump, running FROM pumps WHERE {RANGE} '
    'ORDER BY "time" DESC LIMIT 50 ',
    "casts": "SELECT round(avg(temperature)::numeric, 6), CAST(max(starts) * 1e-7 AS decimal), "
    "max(extract(epoch from time))::float, (SELECT 1 AS float), 1.005::numeric(4, 2) FROM pumps",
    "a list as text": "SELECT count(*) FROM pumps WHERE starts = ANY('{1,2}') "
    "AND pump <> ALL('{p0}'::text[]) AND _site = ANY(ARRAY['plant-a'])",
    "a variable": "SELECT DISTINCT pump FROM pumps ORDER BY 1",
    "an annotation": f"SELECT time, pump AS text, _site AS tags FROM pumps WHERE {RANGE} "
    "AND starts = 999 ORDER BY 1",
}
ON_THE_PATH = """quote_ident(table_schema) IN (
    SELECT CASE WHEN trim(s[i]) = '"$user"' THEN user ELSE trim(s[i]) END
    FROM generate_series(
        array_lower(string_to_array(current_setting('search_path'),','),1),
        array_upper(string_to_array(current_setting('search_path'),','),1)
    ) as i, string_to_array(current_setting('search_path'),',') s)"""
TABLES = f"""SELECT CASE WHEN {ON_THE_PATH} THEN quote_ident(table_name)
    ELSE quote_ident(table_schema) || '.' || quote_ident(table_name) END AS "table"
    FROM information_schema.tables
    WHERE quote_ident(table_schema)
        NOT IN ('information_schema', 'pg_catalog', '_timescaledb_cache')
    ORDER BY CASE WHEN {ON_THE_PATH} THEN 0 ELSE 1 END, 1"""


def columns_of(table):
    return f"""SELECT quote_ident(column_name) AS "column", data_type AS "type"
        FROM information_schema.columns
        WHERE CASE WHEN array_length(parse_ident('{table}'),1) = 2
            THEN quote_ident(table_schema) = (parse_ident('{table}'))[1]
                AND quote_ident(table_name) = (parse_ident('{table}'))[2]
            ELSE quote_ident(table_name) = '{table}' AND {ON_THE_PATH} END;"""


def plain(row):
    """PostgreSQL's extract gives a numeric, where DuckDB's gives a double."""
    return [float(v) if isinstance(v, Decimal) else v for v in row]


def test_the_health_check(cloud):
    with Bare(cloud.postgres, cloud.reader) as client:
        client.send(query("-- ping"))
        assert client.until_ready() == [("I", b""), ("Z", b"I")]


@pytest.mark.parametrize("panel", PANELS)
def test_a_panel_is_right_and_pushed_down(ours, real, panel):
    found, expected = (one.execute(PANELS[panel]).fetchall() for one in (ours, real))
    assert found
    for row, same in zip(map(plain, found), map(plain, expected), strict=True):
        assert row == [pytest.approx(v, rel=1e-12) if isinstance(v, float) else v for v in same]
    # The range has a fifth of the rows. This is under a byte for each.
    assert int(ours.execute("SHOW link_bytes").fetchone()[0]) < 2 * ROWS / 5


@pytest.mark.parametrize("width", ["1800", "2.592e+06"])
def test_both_macros_are_in_the_fragment(ours, width):
    sql = PANELS["timeGroupAlias"].replace("1800", width)
    (_, sites, fragment), _ = ours.execute(f"EXPLAIN {sql}").fetchall()
    assert sites == "plant-a, plant-b"
    assert all(part in fragment for part in ("time_bucket", "BETWEEN", "GROUP BY"))


def test_times_and_numbers_have_the_types_that_grafana_charts(ours):
    sql = (
        f"SELECT time, {GROUP}, temperature, starts, sum(starts) OVER (), pump, running FROM pumps"
    )
    names = [one.type_display for one in ours.execute(f"{sql} WHERE {RANGE}").description]
    assert names == ["timestamptz", "float8", "float8", "int8", "numeric", "text", "bool"]


def test_the_editor_finds_the_version_and_no_timescale(ours):
    found = ours.execute("SELECT current_setting('server_version_num')::int/100 as version")
    assert (found.description[0].type_display, found.fetchall()) == ("int4", [(1400,)])
    extension = "SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'"
    assert ours.execute(extension).fetchall() == []


def test_each_table_and_column_that_the_editor_offers_can_be_queried(ours):
    tables = [name for (name,) in ours.execute(TABLES)]
    assert tables[0] == '"Boiler Room"'
    assert {"pg_up", "pumps", "system.sites"} < set(tables)
    for table in tables:
        columns = ours.execute(columns_of(table)).fetchall()
        found = ours.execute(
            f"SELECT {', '.join(name for name, _ in columns)} FROM {table} LIMIT 1"
        )
        shown = [f"format_type({one.type_code}, NULL)" for one in found.description]
        kinds = ours.execute(f"SELECT {', '.join(shown)} FROM pg_type LIMIT 1").fetchone()
        assert [kind for _, kind in columns] == ["ARRAY" if "[" in k else k for k in kinds]


@pytest.mark.parametrize("table", ["pumps", "public.pumps", '"Boiler Room"', "absent"])
def test_the_editor_gets_the_columns_that_postgresql_would_give(ours, real, table):
    found, expected = (sorted(one.execute(columns_of(table))) for one in (ours, real))
    assert found == expected


def test_the_provisioned_dashboards_queries_run(ours):
    dashboard = Path(__file__).parents[2] / "deploy/grafana/dashboards/readings.json"
    board = json.loads(dashboard.read_text())
    streams, fields = (one["query"] for one in board["templating"]["list"])
    assert ("Boiler Room", '"Boiler Room"') in ours.execute(streams).fetchall()
    for stream, numbers in (("pumps", ["temperature", "starts"]), ('"Boiler Room"', ["level"])):
        offered = ours.execute(fields.replace("${stream:raw}", stream)).fetchall()
        assert [name for name, _ in offered] == numbers
    panels = board["panels"]
    for target in (target for panel in panels for target in panel["targets"]):
        sql = target["rawSql"].replace("$__timeFilter(time)", RANGE)
        sql = sql.replace("$__timeGroupAlias(time, $__interval)", f'{GROUP} AS "time"')
        sql = sql.replace("${stream:raw}", "pumps").replace("${field:raw}", "temperature")
        assert ours.execute(sql).fetchall(), sql
