"""Every type, in both forms and both directions, against a real PostgreSQL."""

import json
import math
import random
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import psycopg
import pytest

COLUMNS = {
    "bool": ["true", "false"],
    "int2": ["-32768", "0", "7"],
    "int4": ["-2147483648", "2147483647"],
    "int8": ["-9223372036854775808", "9223372036854775807"],
    "float4": ["1.5", "-0.1", "NaN", "Infinity"],
    "float8": ["71.4", "-0.001", "1e+300", "NaN", "Infinity", "-Infinity", "3"],
    "numeric(38, 0)": ["0", "10000", "-1", "9" * 38, "1" + "0" * 37],
    "numeric(18, 3)": ["0", "0.001", "-12345.678", "10000.5"],
    "numeric(38, 37)": ["0." + "0" * 36 + "1", "-9.5", "0"],
    "numeric(9, 4)": ["0.0001", "99999.9999", "1"],
    "text": ["", "NULL", "a b", 'say "hi"', "back\\slash", "{a,b}", "üñï 温度", "two\nlines"],
    "date": ["2026-03-01", "0001-01-01", "1999-12-31", "9999-12-31", "infinity", "-infinity"],
    "time": ["00:00:00", "23:59:59.999999", "10:20:30.5"],
    "timestamp": ["2026-03-01 00:00:00", "1969-12-31 23:59:59.25", "infinity"],
    "timestamptz": ["2026-03-01 10:00:00.000100+02", "0001-01-01 00:00:00Z", "-infinity"],
    "interval": [
        *("0 seconds", "1 day", "-1 day", "14 months 3 days 04:05:06.7", "100 hours"),
        *("-14 months 2 days -1 second", "1 month -2 days 3 hours", "-0.000001 seconds"),
    ],
}


def cells(connection, sql, binary):
    result = connection.execute(sql, binary=binary).pgresult
    return result.ftype(0), [result.get_value(row, 0) for row in range(result.ntuples)]


def column(values):
    rows = ", ".join(f"({number}, {value})" for number, value in enumerate(values))
    return f"SELECT v FROM (VALUES {rows}) t(n, v) ORDER BY n"


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("kind", COLUMNS)
def test_values_and_their_arrays_are_the_bytes_that_postgresql_sends(ours, real, kind, binary):
    values = [f"'{text}'::{kind}" for text in COLUMNS[kind]]
    null = f"NULL::{kind}"
    arrays = [values, [], [null, values[0]], values[-1:]]
    arrays = [f"ARRAY[{', '.join(one)}]::{kind}[]" for one in arrays]
    for sql in (column([null, *values]), column([arrays[0], f"{null}[]", *arrays[1:]])):
        assert cells(ours, sql, binary) == cells(real, sql, binary)


@pytest.mark.parametrize("binary", [False, True])
def test_random_numbers_times_and_spans_match_postgresql(ours, real, binary):
    rng = random.Random(7)

    def number():
        whole = rng.randint(-(10 ** rng.randint(1, 26)), 10**9)
        return f"'{Decimal(whole).scaleb(-7):f}'::numeric(30, 7)"

    def moment():
        since = timedelta(microseconds=rng.randint(-(10**16), 10**17))
        return f"'{datetime(1970, 1, 1) + since}Z'::timestamptz"

    def span():
        parts = (rng.randint(-most, most) * rng.randint(0, 1) for most in (30, 40, 10**9))
        return "'{} months {} days {} milliseconds'::interval".format(*parts)

    for make in (number, moment, span):
        sql = column([make() for _ in range(200)])
        assert cells(ours, sql, binary) == cells(real, sql, binary)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("18446744073709551615::UBIGINT", Decimal(2**64 - 1)),
        (f"{-(2**127) + 1}::HUGEINT", Decimal(-(2**127) + 1)),
        ("200::UTINYINT", 200),
        ("4000000000::UINTEGER", 4_000_000_000),
        ("NULL", None),
        ("[NULL]", [None]),
        ("from_hex('00ff5c')", b"\0\xff\\"),
        ("[from_hex('00'), NULL, from_hex('')]", [b"\0", None, b""]),
        ("'b'::ENUM('a', 'b')", "b"),
        ("[1, 2]::INTEGER[2]", [1, 2]),
        ("TIMESTAMP_NS '1969-12-31 23:59:59.9999999'", datetime(1969, 12, 31, 23, 59, 59, 999999)),
        ("TIMESTAMP_S '2026-03-01 00:00:01'", datetime(2026, 3, 1, 0, 0, 1)),
        ("{}", {}),
        ("[[1, NULL], NULL, []]", [[1, None], None, []]),
        ("MAP {1: ['x'], 2: NULL}", {"1": ["x"], "2": None}),
        (
            """{'a"': 'q"' || chr(10) || chr(1), b: 'nan'::DOUBLE, c: true, d: 1.50, e: NULL}""",
            {'a"': 'q"\n\x01', "b": "NaN", "c": True, "d": 1.5, "e": None},
        ),
    ],
    ids=str,
)
def test_types_that_only_duckdb_has(ours, sql, value, binary):
    rows = f"SELECT if(n = 1, NULL, {sql}) FROM range(3) t(n)"
    if "INTEGER[2]" in sql:
        rows = f"SELECT {sql} UNION ALL SELECT NULL UNION ALL SELECT {sql}"
    assert ours.execute(rows, binary=binary).fetchall() == [(value,), (None,), (value,)]


@pytest.mark.parametrize(
    ("sql", "state"),
    [("union_value(a := 1)", "0A000"), ("[1::BIGNUM]", "0A000"), ("DATE '12000-01-01'", "22008")],
)
def test_a_value_with_no_form_is_refused_with_the_remedy(ours, sql, state):
    with pytest.raises(psycopg.Error, match="Cast it to TEXT") as refused:
        ours.execute(f"SELECT {sql}")
    assert refused.value.sqlstate == state
    assert ours.execute(f"SELECT ({sql})::TEXT").fetchone()[0]


@pytest.mark.parametrize("binary", [False, True])
def test_a_large_answer_arrives_whole_and_in_order(ours, binary):
    sql = "SELECT n, repeat('x', n % 50), if(n % 7, [n], NULL), {a: n}, to_seconds(n), "
    sql += "n::DECIMAL(12, 2) FROM range(70000) t(n)"
    assert ours.execute(sql, binary=binary).fetchall() == [
        (n, "x" * (n % 50), [n] if n % 7 else None, {"a": n}, timedelta(seconds=n), n)
        for n in range(70_000)
    ]


PARAMETERS = [
    *(True, False, 5, -70_000, 2**62, 10**30, 1.5, -1e300, math.inf),
    *(Decimal("-12.3400"), Decimal("0.00001"), Decimal(50_000), Decimal(0)),
    *("", "it's", "\\'); DROP TABLE pumps; --", "$1 /* \n' ü", b"\0'\xff"),
    *(date(1999, 12, 31), time(1, 2, 3, 4), datetime(2026, 3, 1, 1, 2, 3, 4)),
    datetime(2026, 3, 1, tzinfo=timezone(timedelta(hours=5, minutes=30))),
    *(timedelta(days=-1, seconds=5, microseconds=1), timedelta(0)),
    *([1, None, 3], [1.5], [datetime(2026, 3, 1, tzinfo=UTC)]),
]


@pytest.mark.parametrize("form", ["t", "b"])
def test_a_parameter_comes_back_as_it_was_sent(ours, form):
    sql = f"SELECT {', '.join([f'%{form}'] * len(PARAMETERS))}"
    assert list(ours.execute(sql, PARAMETERS).fetchone()) == PARAMETERS
    texts, unique = ["a,b", None, 'q"\\', "NULL", ""], uuid.UUID(int=5)
    others = f"SELECT %{form}::text[], %{form}, %{form}, %{form}"
    found = ours.execute(others, [texts, unique, None, psycopg.types.json.Json([1])]).fetchone()
    assert (*found[:3], json.loads(found[3])) == (texts, str(unique), None, [1])


def test_what_only_looks_like_a_parameter_or_an_end_is_left_alone(ours, real):
    sql = r"""SELECT '$1;' AS "$1;", E'\'$1;', $x$ $1; $$ $x$, 1 AS a$1 /* $1; /* ; */ ' */, -- '
        $1::text, 5-$2::int4"""
    found = [
        psycopg.RawCursor(one).execute(sql, ["'\u00a0\u3000", -2]).fetchall()
        for one in (ours, real)
    ]
    assert found[0] == found[1]
