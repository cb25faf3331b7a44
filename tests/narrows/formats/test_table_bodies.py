"""Reference tables as people save them."""

import io
import json
from datetime import UTC, date, datetime

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from narrows.formats.rows.options import ReadOptions
from narrows.formats.table_bodies import decode_reference
from narrows.model.errors import BadInput, TooLarge

ARROW, PARQUET = "application/vnd.apache.arrow.stream", "application/vnd.apache.parquet"
TURBINES = pa.table(
    {
        "id": ["007", "12"],
        "_site": ["north", "south"],
        "kw": [1500.5, None],
        "blades": [3, 2],
        "live": [True, False],
        "built": [date(2019, 1, 31), None],
        "time": [datetime(2024, 1, 1, 6, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)],
    }
)
CSV = """id,_site,kw,blades,live,built,time
007,north,1500.5,3,true,2019-01-31,2024-01-01T06:00:00Z
12,south,,2,false,,9999-12-31
"""
OBJECTS = json.loads(json.dumps(TURBINES.to_pylist(), default=str))


def read(body, kind="text/csv", before=None, limit=2**20, **options):
    content = body.encode() if isinstance(body, str) else body
    return decode_reference(content, kind, ReadOptions(**options), before, limit)[0]


def packed(table, kind):
    sink = io.BytesIO()
    if kind == PARQUET:
        pq.write_table(table, sink, compression="zstd")
    else:
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
    return sink.getvalue()


SAVED = {
    "csv": (CSV, "text/csv"),
    "windows": ("\ufeff" + CSV.replace("\n", "\r\n") + ",,,,,,\r\n", "text/csv"),
    "german": (
        CSV.replace(",", ";").replace("0.5", "0,5").replace("2019-01-31", "31.01.2019"),
        "text/csv",
    ),
    "american": (CSV.replace("2019-01-31", "1/31/19").replace("false,", "false,N/A"), "text/csv"),
    "titled": ("Turbines,,,,,,\nExported,2024-05-01\n\n" + CSV, "text/csv"),
    "json": (json.dumps(OBJECTS), "application/json"),
    "ndjson": ("\n".join(map(json.dumps, OBJECTS)), "application/x-ndjson"),
    "arrow": (
        packed(TURBINES.set_column(0, "id", TURBINES["id"].dictionary_encode()), ARROW),
        ARROW,
    ),
    "parquet": (packed(TURBINES, PARQUET), PARQUET),
}


@pytest.mark.parametrize("saved", SAVED)
def test_every_format_gives_the_same_table(saved):
    assert read(*SAVED[saved]).equals(TURBINES)


def test_duckdb_reads_the_types():
    rows = read(CSV)
    found = duckdb.from_arrow(rows).filter("built < DATE '2020-01-01' AND year(time) = 2024")
    assert found.project("id, kw + blades").fetchall() == [("007", 1503.5)]


@pytest.mark.parametrize(
    "values",
    [["01", "2"], ["007", "1.5"], ["1.2.10", "2.13.11"], ["01-02-03"], ["NA"], ["06:00", "14:00"]],
    ids="/".join,
)
def test_codes_stay_as_written(values):
    assert read("\n".join(["key", *values]))["key"].to_pylist() == values


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ("signal,kind\na,power\nb,time\nc,date", [["a", "power"], ["b", "time"], ["c", "date"]]),
        ("id,model\nA1,x\nB2,y\n7,z", [["A1", "x"], ["B2", "y"], ["7", "z"]]),
        ("id,model,note\na,x,\nb,y,new", [["a", "x", None], ["b", "y", "new"]]),
        ("id;name\na;Lee, J\nb;Roy, K", [["a", "Lee, J"], ["b", "Roy, K"]]),
        ("Our pumps\nid,name\na,b", [["a", "b"]]),
        ("Plant,North\n\nid,name,hall\na,b,c", [["a", "b", "c"]]),
    ],
    ids=["time as a value", "words above a number", "gaps", "commas", "title", "details"],
)
def test_no_row_of_words_is_taken_for_the_header(body, rows):
    assert [list(row.values()) for row in read(body).to_pylist()] == rows


@pytest.mark.parametrize(
    ("body", "options", "value"),
    [
        ("a\n10\n", {"text_columns": ("A",)}, "10"),
        ("a\n2024-01-31\n", {"text_columns": ("a",)}, "2024-01-31"),
        (
            "a\n2024-10-27 02:30\n",
            {"timezone": "Europe/Rome", "repeated_hour": "later"},
            datetime(2024, 10, 27, 1, 30, tzinfo=UTC),
        ),
        ("a\n06\n", {"number_columns": ("a",)}, 6),
        ("a;b\n1.250;x\n", {"decimal": ","}, 1250),
        ("a\n01/02/2024\n", {"date_order": "dmy"}, date(2024, 2, 1)),
        ("a\n2024-07-01\n", {"timezone": "Europe/Rome"}, date(2024, 7, 1)),
        (
            "a\n2024-07-01 06:00\n",
            {"timezone": "Europe/Rome"},
            datetime(2024, 7, 1, 4, tzinfo=UTC),
        ),
    ],
)
def test_the_sender_can_settle_a_column(body, options, value):
    assert read(body, **options)["a"].to_pylist() == [value]


def test_json_takes_the_senders_word_too():
    options = {"text_columns": ("a",), "number_columns": ("b",)}
    rows = read('[{"a": 1.10, "b": "06"}, {"a": "x", "b": null}]', "application/json", **options)
    assert rows.to_pydict() == {"a": ["1.10", "x"], "b": [6, None]}


@pytest.mark.parametrize(
    ("body", "options", "cause"),
    [
        ("", {}, "empty"),
        ("1,2\n3,4\n", {}, "no column names"),
        ("a,A\n1,2\n", {}, "differ only in case"),
        ("a,__narrows\n1,2\n", {}, "reserved"),
        ("name\nx\ny\nLee, J\n", {}, "Line 4"),
        (",name,hall\n0,a,b\n", {}, "Column 1 has no name"),
        ("id,kw\n,kW\na,5\nb,6\n", {}, "Line 2.*text="),
        ("a\n01/02/2024\n", {}, "date_order="),
        ("a\n2024-01-01\n2024-01-02\nsoon\n", {}, "Line 4.*text="),
        ("a\n2024-02-30\n", {}, "Line 2"),
        ("a\n1\n", {"text_columns": ("b",)}, "not among the columns"),
        ("a\nx\n", {"number_columns": ("a",)}, "not a number"),
        ("a\n1\n", {"timezone": "Europe/Roam"}, "Europe/Roam"),
        ("a\n2024-10-27 02:30\n", {"timezone": "Europe/Rome"}, r"repeated_hour=earlier.later\."),
        ("a;b\n1.250;x\n", {}, "decimal="),
        ("a;b\n1.5;x\n", {"decimal": ","}, "does not fit decimal="),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(body, options, cause):
    with pytest.raises(BadInput, match=cause):
        read(body, **options)


@pytest.mark.parametrize("kind", [ARROW, PARQUET])
def test_an_empty_typed_table_keeps_its_types(kind):
    assert read(packed(TURBINES.slice(0, 0), kind), kind).equals(TURBINES.slice(0, 0))


def test_a_column_without_values_has_the_type_that_it_had():
    assert read("KW,new", before=TURBINES.schema).schema.types == [pa.float64(), pa.string()]
    assert read("id,kw\na,", before=TURBINES.schema)["kw"].type == pa.float64()
    assert read("[]", "application/json", TURBINES.schema).equals(TURBINES.slice(0, 0))
    with pytest.raises(BadInput, match="names no columns"):
        read("[]", "application/json")


@pytest.mark.parametrize("kind", [ARROW, PARQUET])
@pytest.mark.parametrize("bomb", ["rows", "text"])
def test_a_small_body_of_a_large_table_is_refused_with_the_limit(kind, bomb):
    text = pa.DictionaryArray.from_arrays(pa.repeat(0, 10_000), ["x" * 100_000])
    body = packed(pa.table({"a": text if bomb == "text" else pa.repeat(0, 1_000_000)}), kind)
    assert len(body) < 50_000
    with pytest.raises(TooLarge, match=r"1048576 bytes.*max_table_bytes"):
        read(body, kind)


def test_the_limit_counts_eight_bytes_a_cell_and_the_text():
    assert len(read("a,b\nxyz,1", limit=19)) == 1
    with pytest.raises(TooLarge):
        read("a,b\nxyz,1", limit=18)
