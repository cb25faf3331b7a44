import csv
import io
import math
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.formats.rows import text
from narrows.model.errors import Conflict, TooLarge, UnsupportedFormat
from tests.narrows.formats.rows.bodies import (
    ARRIVAL_NS,
    decode,
    fields,
    ns,
    place,
    refusal,
    schema,
    times_ns,
    typed,
)

CLEAN = "time,temp,note\n2024-03-13 10:00:00,1200.5,ok\n2024-03-14 10:00:00,-2.25,café\n"
SEMICOLONS = CLEAN.replace(",", ";")

SAVED = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "typographic minus": CLEAN.replace("-2.25", "−2.25"),
    "spaces": CLEAN.replace(",", " , "),
    "space before a quote": CLEAN.replace(",ok", ', "ok"'),
    "title": "Pump 3, hall A\n\n" + CLEAN,
    "export details": "Exported,2024-03-15\nInterval,10\n" + CLEAN,
    "group names": ",Readings,\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("ok\n", "ok\n\n   \n,,\n") + ",,\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": CLEAN.replace("ok", "ok,").replace("é", "é,"),
    "capitals": CLEAN.replace("time", "TIME"),
}


@pytest.mark.parametrize("body", SAVED.values(), ids=SAVED)
def test_a_body_as_people_save_it_equals_the_clean_one(body):
    table = decode(body).table
    assert times_ns(table) == [ns(datetime(2024, 3, day, 10)) for day in (13, 14)]
    assert fields(table) == {"temp": [1200.5, -2.25], "note": ["ok", "café"]}


words = st.text('ab ,;"\n\r\t|é\x00', max_size=6).map(lambda inner: f"x{inner}x")
readings = st.tuples(
    st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False) | st.none(), words | st.none()
)


@given(
    rows=st.lists(readings, min_size=1, max_size=12),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block_bytes=st.sampled_from([97, 1 << 20]),
)
def test_what_the_csv_module_writes_is_read_back(rows, separator, quoting, block_bytes):
    rows = [(0, 0.5, "x"), *rows]
    moments = [datetime(2024, 1, 1) + timedelta(seconds=at) for at in range(len(rows))]
    out = io.StringIO()
    writer = csv.writer(out, delimiter=separator, quoting=quoting)
    writer.writerow(["time", "n", "x", "s"])
    writer.writerows((moment, *row) for moment, row in zip(moments, rows, strict=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", block_bytes)
        table = decode(out.getvalue()).table
    assert times_ns(table) == list(map(ns, moments))
    assert list(zip(*fields(table).values(), strict=True)) == rows


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        ("1 +2 -9223372036854775808", "BIGINT", [1, 2, -(2**63)]),
        ("1 18446744073709551615", "UBIGINT", [1, 2**64 - 1]),
        ("1 2.5 1e3 inf", "DOUBLE", [1, 2.5, 1000, math.inf]),
        ("0.5 9007199254740994", "DOUBLE", [0.5, 2**53 + 2]),
        ("1.234 2", "DOUBLE", [1.234, 2]),
        ("1 NULL n/a", "BIGINT", [1, None, None]),
        ("08 10", "BIGINT", [8, 10]),
        ("007 12", "VARCHAR", ["007", "12"]),
        ("89490200001234567890123 1", "VARCHAR", ["89490200001234567890123", "1"]),
        ("TRUE false", "BOOLEAN", [True, False]),
        ("Na True Infinity Ann Bo", "VARCHAR", ["Na", "True", "Infinity", "Ann", "Bo"]),
        ("0x10 0x11", "VARCHAR", ["0x10", "0x11"]),
        ("192.168.100.200", "VARCHAR", ["192.168.100.200"]),
        ("2024-01-01", "VARCHAR", ["2024-01-01"]),
    ],
)
def test_a_new_column_keeps_every_digit(cells, kind, values):
    body = "time,v\n" + "".join(f"1,{cell}\n" for cell in cells.split())
    assert typed(decode(body), "v") == (kind, values)


def test_nan_is_a_float_and_an_empty_column_is_left_out():
    columns = fields(decode("time,a,b\n1,NaN,\n2,1,\n").table)
    assert list(columns) == ["a"]
    assert math.isnan(columns["a"][0])


def test_the_stream_and_the_tags_settle_types():
    known = schema(
        code="VARCHAR", n="BIGINT", x="DOUBLE", at="TIMESTAMPTZ", hall="tag", e="BOOLEAN"
    )
    batch = decode(
        "CODE,n,x,at,hall,unit,e\n1.50,007,2,1970-01-02,1,02,\n", known=known, tags=["Unit"]
    )
    assert batch.tags == ("hall", "unit")
    assert [typed(batch, name) for name in ("CODE", "n", "x", "hall", "unit", "e")] == [
        ("VARCHAR", ["1.50"]),
        ("BIGINT", [7]),
        ("DOUBLE", [2.0]),
        ("VARCHAR", ["1"]),
        ("VARCHAR", ["02"]),
        ("BOOLEAN", [None]),
    ]
    assert batch.table["at"][0].value == 86_400 * 10**6
    assert times_ns(batch.table) == [ARRIVAL_NS]


@pytest.mark.parametrize(
    ("body", "line", "column", "cause"),
    [
        ("time,a,b\n1,2,3\n\n2,3\n", 4, "b", "ends after 2 of 3"),
        ("time,a\n1,2\n2,3,5\n", 3, 3, "decimal comma"),
        ('time,a\n1,"two\nlines"\n2,"open\n3,x\n', 4, "a", "quote"),
        ('time,a\n1,"x\n2,"y"\n', 2, "a", "quote"),
        ("time,a\n1,2\n,3\n", 3, "time", "Give every row a time"),
        ("time,a\n1,2\n2,about 3\n", 3, "a", "not a number"),
        ("time,a\n1,(2.5)\n", 2, "a", "not a number"),
        ("time,a\n1,0.5\n2,9007199254740993\n", 3, "a", "lose digits"),
        ("time,a\n1,1.5\n2,1e999\n", 3, "a", "outside the range"),
        ("time;a\n1;1.234\n", 2, "a", "thousands point"),
        ('time,a\n1,"1,234"\n', 2, "a", "thousands comma"),
        ("time;a\n1;1.5\n2;2,5\n", 3, "a", "another decimal mark"),
        ("time,a\nUTC,kW\n2024-01-01,3\n", 2, "time", "units"),
        ("time,,a\n1,2,3\n", 2, 2, "no name"),
        ("2024-01-01,5\n2024-01-02,6\n", 1, None, "column names"),
        ("time,a,a\n1,2,3\n", 1, "a", "twice"),
        ("time,Time\n1,2\n", 1, "Time", "only in case"),
        ("time,_site\n1,a\n", None, "_site", "reserved"),
        ("time,_nanos\n1,5\n", None, "_nanos", "reserved"),
        (b"time,a\n1,x\n2,caf\xe9\n", 3, None, "charset"),
        ('{"a": 1}\n{"a": 2}\n', 1, None, "JSON"),
        ("pump,hall=a flow=1 17\n", 1, None, "no rows"),
        (" \n", 1, None, "empty"),
    ],
)
def test_a_fault_is_named(body, line, column, cause):
    error = refusal(body)
    assert place(error) == (line, column)
    assert cause in error.detail


def test_a_fault_far_into_the_body_has_its_own_line(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 256)
    body = "time,a,s\r\n" + '1,2,"x\r\ny"\r\n\r\n' * 100 + "1,oops,z\r\n"
    assert place(refusal(body, known=schema(a="BIGINT"))) == (302, "a")


def test_a_value_of_another_type_than_the_stream_has_is_a_conflict():
    error = refusal("time,on\n1,true\n2,maybe\n", known=schema(on="BOOLEAN"))
    assert isinstance(error, Conflict)
    assert place(error) == (3, "on")


def test_a_misspelt_tag_is_refused_because_it_would_merge_series():
    assert place(refusal("time,hall\n1,a\n", tags=["hal"])) == (None, "hal")


def test_the_limit_on_columns():
    def body(count):
        return "time," + ",".join(f"c{at}" for at in range(count)) + "\n1" + ",1" * count

    assert decode(body(1000)).table.num_columns == 1001
    assert place(refusal(body(1001))) == (None, "c1000")


def test_content_types():
    assert fields(decode(b"a\ncaf\xe9", 'Text/CSV; charset="ISO-8859-1"').table) == {"a": ["café"]}
    assert fields(decode("a,b\tc\nx,y\tz", "text/tab-separated-values").table)["a,b"] == ["x,y"]
    assert "application/x-ndjson" in refusal("a\n1", "text/html").detail
    assert isinstance(refusal("a\n1", "text/csv; charset=zlib"), UnsupportedFormat)


def test_a_header_alone_has_no_rows():
    assert len(decode("time,a\n").table) == 0


def test_short_values_count_against_the_limit_once_decoded():
    body = "a\n" + "1\n" * 1000
    assert isinstance(refusal(body, max_bytes=len(body) // 2), TooLarge)
