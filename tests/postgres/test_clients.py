"""psql, psycopg and asyncpg, as their users drive them."""

import asyncio
from datetime import timedelta

import asyncpg
import psycopg
import pytest

from tests.postgres.clients import connect, psql
from tests.postgres.conftest import ROWS, START


def test_psql_queries_lists_and_describes(cloud):
    commands = "SELECT count(*) FROM pumps", r"\dt", r"\d pumps", r"\d+ system.sites", r"\l", r"\dn"
    done = psql(cloud.postgres, cloud.reader, *commands)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert (done.returncode, done.stderr) == (0, "")
    assert {str(2 * ROWS), "public | Boiler Room | table | narrows", "system | narrows"} < set(
        lines
    )
    assert {"time | timestamp with time zone | | |", 'Table "system.sites"'} < set(lines)


def test_psql_describes_a_query(cloud):
    done = psql(cloud.postgres, cloud.reader, script=r"SELECT starts AS pg_type FROM pumps \gdesc")
    assert (done.stderr, done.stdout.split()[-5:]) == ("", ["pg_type", "|", "bigint", "(1", "row)"])


def test_psql_points_at_a_syntax_error_and_goes_on(cloud):
    done = psql(cloud.postgres, cloud.reader, "SELECT 'ü'; SELECT 1 FROM WHERE", "SELECT 41 + 1")
    *_, line, pointer = done.stderr.splitlines()
    assert line[pointer.index("^") :] == "WHERE"
    assert "42" in done.stdout


def test_psql_takes_settings_from_its_options(cloud):
    options = {"PGOPTIONS": "-c allow_partial=on --max-link-bytes=2MB", "PGTZ": "Asia/Tokyo"}
    done = psql(
        cloud.postgres, cloud.reader, "SHOW allow_partial", "SHOW max_link_bytes", **options
    )
    assert {"on", "2MB"} < set(done.stdout.split())
    assert "TimeZone is always UTC" in done.stderr


UNSUPPORTED = {
    "INSERT INTO pumps (pump) VALUES ('p9')": "25006",
    "WITH gone AS (DELETE FROM pumps RETURNING 1) SELECT * FROM gone": "25006",
    "CREATE TEMP TABLE t (a int)": "25006",
    "COPY pumps TO STDOUT": "0A000",
    "LISTEN news": "0A000",
    "DECLARE c CURSOR FOR SELECT 1": "0A000",
    "PREPARE p AS SELECT 1": "0A000",
    "COMMIT PREPARED 'a'": "0A000",
    "BEGIN ISOLATION LEVEL SERIALIZABLE": "0A000",
    "SET TIME ZONE 'Europe/Berlin'": "0A000",
    "SET client_encoding = 'LATIN1'": "0A000",
    "EXPLAIN ANALYZE SELECT 1": "0A000",
    "SELECT pg_sleep(1)": "0A000",
    "SELECT * FROM pg_catalog.pg_locks": "0A000",
    "SELECT version(), pump FROM pumps": "0A000",
    "SELECT version() FROM '/etc/hostname'": "0A000",
    "SELECT version() FROM duckdb_settings()": "0A000",
    "SELECT version() FROM (WITH duckdb_views AS (SELECT 1) SELECT 1), duckdb_views": "0A000",
    "SELECT set_config('allow_partial', 'on', false)": "42000",
    "SET work_mem = '1GB'": "42704",
    "SHOW nothing": "42704",
    "SET": "42601",
    "SET allow_partial = perhaps": "22023",
    "SET max_link_bytes = -1": "22023",
    "SET statement_timeout = 'soon'": "22023",
    "SELECT * FROM pumsp": "42P01",
    "SELECT * FROM system.nothing": "42P01",
    "SELECT heat FROM pumps": "42703",
    "SELECT to_nothing(1)": "42883",
    "SELECT 'x'::int": "22P02",
    "SELEC 1": "42601",
}


@pytest.mark.parametrize("prepare", [False, True])
@pytest.mark.parametrize("autocommit", [False, True])
def test_what_is_unsupported_has_its_error_and_the_connection_lives(cloud, autocommit, prepare):
    states = {}
    with connect(cloud.postgres, cloud.reader, autocommit=autocommit) as connection:
        for sql in UNSUPPORTED:
            with pytest.raises(psycopg.Error) as refused:
                connection.execute(sql, prepare=prepare)
            states[sql] = refused.value.sqlstate
            assert connection.execute("SELECT 1").fetchone() == (1,)
    assert states == UNSUPPORTED


@pytest.mark.parametrize("form", ["s", "t", "b"])
def test_parameters_are_pushed_down(ours, real, form):
    values = timedelta(hours=1), START + timedelta(hours=20), "plant-b", ["p0", "p2"], [1, 2], 3
    rest = "count(*), max(temperature) FROM pumps WHERE time >= %s AND _site = %s AND "
    rest += "pump = ANY(%s) AND starts <> ALL(%s) GROUP BY 1 ORDER BY 1 LIMIT %s"
    sql = f"SELECT time_bucket(%s, time), {rest}".replace("%s", f"%{form}")
    expected = real.execute(f"SELECT date_bin(%s, time, 'epoch'), {rest}", values).fetchall()
    assert ours.execute(sql, values).fetchall() == expected
    (_, sites, fragment), _ = ours.execute(f"EXPLAIN {sql}", values).fetchall()
    assert sites == "plant-b"
    assert all(part in fragment for part in ("GROUP BY", "'p2'", "starts", "2026-03-01"))
    for names in (["plant-a"], []):
        sql = f"EXPLAIN SELECT count(*) FROM pumps WHERE _site = ANY(%{form}::text[])"
        assert "plant-b" not in ours.execute(sql, [names]).fetchone()[1]


def test_psycopg_prepares_pipelines_and_nests_transactions(cloud):
    with connect(cloud.postgres, cloud.reader, autocommit=False, prepare_threshold=1) as connection:
        with connection.pipeline():
            cursors = [connection.execute("SELECT %s + 1", [number]) for number in range(4)]
        assert [cursor.fetchone()[0] for cursor in cursors] == [1, 2, 3, 4]
        with connection.transaction(force_rollback=True):
            connection.execute("SET narrows.allow_partial TO on")
            shown = connection.execute("SELECT current_setting('allow_partial')")
            assert (shown.description[0].name, shown.fetchone()) == ("current_setting", ("on",))
        assert connection.execute("SHOW allow_partial").fetchone() == ("off",)
        connection.rollback()
        assert connection.execute("SHOW TABLES").fetchall()[-1] == ("pumps",)


@pytest.mark.parametrize(
    ("setting", "sql", "state"),
    [
        ("max_link_bytes = '2kB'", "SELECT temperature FROM pumps", "54000"),
        ("max_result_bytes = 1000", "SELECT * FROM range(1000)", "54000"),
        ("statement_timeout = 300", "SELECT sum(hash(range)) FROM range(100000000000)", "57014"),
    ],
)
def test_set_changes_the_limits(ours, setting, sql, state):
    ours.execute(f"SET {setting}")
    with pytest.raises(psycopg.Error, match="limit") as refused:
        ours.execute(sql)
    assert refused.value.sqlstate == state
    ours.execute(f"RESET {setting.split()[0]}")
    assert len(ours.execute(sql.replace("100000000000", "1")).fetchall()) in (1, 1000, 2 * ROWS)


def test_a_timeout_names_the_sessions_own_setting(ours):
    ours.execute("SET statement_timeout = 300")
    with pytest.raises(psycopg.Error, match=r"of 0\.3 s\. Narrow it, or raise statement_timeout"):
        ours.execute("SELECT sum(hash(range)) FROM range(100000000000)")
    ours.execute("RESET statement_timeout")


async def test_asyncpg_finds_the_types_of_parameters_and_arrays(cloud, real):
    url = f"postgresql://reader:{cloud.reader}@{cloud.postgres}/any"
    sql = "SELECT pump, array_agg(starts ORDER BY time, _site) FROM pumps p "
    sql += "WHERE p.time BETWEEN $1 AND $2 AND $3 < p.temperature "
    sql += "AND starts = ANY($4) AND running = $5 GROUP BY 1 ORDER BY 1"
    values = START, START + timedelta(hours=9), 60.5, list(range(20)), True
    expected = psycopg.RawCursor(real).execute(sql, values).fetchall()
    async with asyncpg.create_pool(url, min_size=1, max_size=2) as pool:
        answers = await asyncio.gather(*(pool.fetch(sql, *values) for _ in range(3)))
        assert [list(map(tuple, rows)) for rows in answers] == [expected] * 3
        async with pool.acquire() as connection, connection.transaction():
            cursor = connection.cursor("SELECT * FROM range($1::int8)", 120, prefetch=50)
            assert [number async for (number,) in cursor] == list(range(120))
            assert len(await connection.fetch("EXPLAIN SELECT count(*) FROM pumps")) == 2


@pytest.mark.parametrize(
    ("condition", "kinds"),
    [
        ("starts > $1 AND $2 < p.starts AND p.starts NOT IN ($3, $4)", "int8 " * 4),
        ("temperature / starts > $1 AND $2 < starts * 0.001 AND starts > $3 * 2.0", "text " * 3),
        ("starts::float8 > $1 AND starts > $2::float AND pump IN ($3)", "text float8 text"),
        ("EXISTS (FROM (SELECT avg(n) AS starts FROM range(2) t(n)) WHERE starts > $1)", "text"),
    ],
)
async def test_a_parameter_has_a_columns_type_only_beside_that_column(cloud, condition, kinds):
    connection = await asyncpg.connect(f"postgresql://reader:{cloud.reader}@{cloud.postgres}/any")
    prepared = await connection.prepare(f"SELECT count(*) FROM pumps p WHERE {condition}")
    assert [one.name for one in prepared.get_parameters()] == kinds.split()
    with pytest.raises(asyncpg.ProgramLimitExceededError):
        await connection.prepare("SELECT $70000")
    await connection.close()


async def test_a_prepared_statement_is_prepared_again_when_a_column_widens(fleet, port):
    site = fleet.start("alone", postgres_listen=port)
    site.client.write_lines("tanks level=1i 1000")
    connection = await asyncpg.connect(f"postgresql://anyone@{port}/any")
    assert await connection.fetchval("SELECT max(level) FROM tanks") == 1
    site.client.write_lines("tanks level=2.5 2000")
    assert await connection.fetchval("SELECT max(level) FROM tanks") == 2.5
    await connection.close()
