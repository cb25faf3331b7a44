"""A parameter is one value to DuckDB, whatever it holds and whatever stands around it."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import IntEnum, StrEnum

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from narrows.client import BadInput, Name
from narrows.client._sql import bind

SIGNS = [
    "'",
    '"',
    "\\",
    "--",
    "/*",
    "*/",
    "$$",
    "$t$",
    "$v",
    "?",
    "\n",
    "\r",
    " ",
    "e",
    "\xa0",
    "水",
]
signs = st.lists(st.sampled_from(SIGNS), max_size=6).map("".join)
texts = signs | st.text()


@st.composite
def noise(draw):
    """SQL that ends a select list's item or adds none, with marks inside that are not marks."""
    # DuckDB itself may change this one, in text that is no parameter.
    text = draw(signs).replace("\xa0", "")
    return draw(
        st.sampled_from(
            [
                "'" + text.replace("'", "''") + "',",
                "E'" + text.replace("\\", "\\\\").replace("'", "\\'") + "',",
                '1 AS "x' + text.replace('"', '""') + '",',
                "$$" + text.replace("$", "") + "$$,",
                f"$q${text} $q$,",
                "--" + text.replace("\n", "").replace("\r", "") + draw(st.sampled_from("\n\r")),
                "/* /* " + text.replace("*", "") + " */ ' $v */",
                "1 AS a$v,",
                "1 AS 水$v,",
                "E'a'\n'b\\',",
                "1 AS e$$,",
                "date'2025-01-01',",
            ]
        )
    )


@pytest.fixture(scope="module")
def db():
    with duckdb.connect(config={"threads": 1}) as db:
        yield db


@settings(max_examples=500)
@given(before=st.lists(noise(), max_size=3), value=texts, after=st.lists(noise(), max_size=2))
def test_text_stays_text(db, before, value, after):
    sql = f"SELECT {' '.join(before)} $v, {' '.join(after)} [$v]"
    assert (
        db.execute(bind(sql, {"v": value})).fetchall() == db.execute(sql, {"v": value}).fetchall()
    )


@given(value=st.floats() | st.integers(-(2**127), 2**127 - 1) | st.booleans() | st.none())
def test_numbers_keep_every_bit(db, value):
    assert repr(db.execute(bind("SELECT ?", [value])).fetchone()) == repr((value,))


def test_values_at_a_site(client):
    noon, utc = datetime(2025, 1, 1, 12), datetime(2025, 1, 1, 12, tzinfo=UTC)
    pairs = [
        *((one, one) for one in ["'; DROP TABLE x; --", "a\\", "a\0b", "\xa0", date(1, 2, 3)]),
        *((one, one) for one in [Decimal("-1.50"), timedelta(days=-40, microseconds=1), [[1], []]]),
        (StrEnum("E", {"A": "it's"}).A, "it's"),
        (IntEnum("E", {"A": -1}).A, -1),
        (noon, utc),
        (utc.astimezone(timezone(timedelta(hours=5, seconds=1))), utc),
        (pd.Timestamp("2025-01-01 12:00:00.000000999"), utc),
        (np.datetime64(noon, "ns"), utc),
        (np.timedelta64(10**9, "ns"), timedelta(seconds=1)),
        (pd.Series(["a", "'"]), ["a", "'"]),
        (np.array([0.5]), [0.5]),
        (np.True_, True),
        (pd.NaT, None),
        (pd.NA, None),
    ]
    sql = f"SELECT {', '.join(f'? AS c{n}' for n in range(len(pairs)))}"
    (row,) = client.sql(sql, [given for given, _ in pairs]).to_dicts()
    assert list(row.values()) == [expected for _, expected in pairs]
    assert client.query("SELECT 1-$2, $1::INT, $2", ["7", -1])["rows"] == [[2, 7, -1]]


def test_names_lists_and_filters_that_are_still_pushed_down(client):
    odd = 'a "b" $c'
    client.write(odd, [{"time": n, odd: f"p'{n}"} for n in range(4)], tags=odd)
    sql = "SELECT count(*) FROM $name WHERE $name IN $pumps AND time >= $since"
    values = {"name": Name(odd), "pumps": {"p'0", "p'1", "p'2"}, "since": "1970-01-01T00:00:01Z"}
    assert client.query(sql, values)["rows"] == [[2]]
    assert client.query(sql, values | {"pumps": []})["rows"] == [[0]]
    fragment = client.query(f"EXPLAIN {sql}", values)["rows"][0][-1]
    assert all(part in fragment for part in ("count", "p''2", "1970-01-01"))


@pytest.mark.parametrize(
    ("sql", "values", "words"),
    [
        ("SELECT $a, $b", {"a": 1}, r"\$b, which has no value"),
        ("SELECT ?, ?", [1], r"\$2, which has no value"),
        ("SELECT '$a'", {"a": 1}, "outside quotes"),
        ("SELECT 'open $a", {"a": 1}, "outside quotes"),
        ("SELECT /* /* */ $a", {"a": 1}, "outside quotes"),
        ("SELECT $$ $a", {"a": 1}, "outside quotes"),
        ("SELECT ?", "a", "a dict or a list"),
        ("SELECT ?", [b"a"], "type bytes"),
        ("SELECT ?", [{"a": 1}], "type dict"),
        ("SELECT ?", [Name("")], "cannot be a name"),
    ],
)
def test_slips_are_named(sql, values, words):
    with pytest.raises(BadInput, match=words):
        bind(sql, values)
