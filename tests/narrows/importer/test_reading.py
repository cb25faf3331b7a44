import gzip
import io
import json
import re
import zipfile
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from narrows.formats.rows import text
from narrows.importer import ImportOptions, read_file, workbook_size
from narrows.model.errors import BadInput
from tests.narrows.formats.rows.bodies import fields, ns, times_ns

MOMENTS = [datetime(2024, 3, 13, 0, 0), datetime(2024, 3, 13, 10, 30)]
ROWS = [{"stamp": MOMENTS[0], "v": 1.5}, {"stamp": MOMENTS[1], "v": 2.0}]
CSV = "stamp,v\n2024-03-13 00:00,1.5\n2024-03-13 10:30,2\n"


def read(path, **options):
    tables = (batch.table for batch in read_file(path, ImportOptions(**options)))
    return pa.concat_tables(tables, promote_options="permissive")


def refusal(path, **options):
    with pytest.raises(BadInput) as caught:
        read(path, **options)
    return caught.value.detail


def workbook(**sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


def parquet(rows):
    out = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), out)
    return out.getvalue()


FILES = {
    "a.csv": CSV,
    "a.TSV": CSV.replace(",", "\t"),
    "a.json": json.dumps(ROWS, default=str),
    "a.log": "\n".join(json.dumps(row, default=str) for row in ROWS),
    "a.parquet": parquet(ROWS),
    "date and clock.parquet": parquet(
        [{"d": r["stamp"].date(), "c": r["stamp"].time(), "v": r["v"]} for r in ROWS]
    ),
    "a.xlsx": workbook(
        cover=[["Made on", date(2024, 4, 1)]],
        data=[
            [],
            [None, "Pump 3"],
            [None, "stamp", "v"],
            [None, None, "kW"],
            [None, MOMENTS[0], 1.5],
            [],
            [None, MOMENTS[1], 2],
        ],
    ),
    "date and clock.xlsx": workbook(
        data=[
            ["Date", "Time", "v"],
            [MOMENTS[0], time(0), 1.5],
            [date(2024, 3, 13), time(10, 30), 2],
        ]
    ),
    "a.lp": "m v=1.5 1710288000\n# seconds\nm v=2 1710325800\n",
    "lines.txt": "m v=1.5 1710288000000000000\nm v=2 1710325800000000000",
    "epoch.csv": "v,unix_time_ms\n1.5,1710288000000\n2,1710325800000\n",
    "date and clock.csv": "Tag;Zeit;v;;\n13.03.2024;00.00.00;1,5;;,\n13.3.2024;10.30.00;2\n;;;;,,",
    "units.csv": CSV.replace("v\n", "v\nUTC,kW\n"),
    "restarted.csv": CSV.replace("1.5\n", "1.5\nstamp,v\n"),
    "index.csv": CSV.replace("stamp", ""),
    "edited toa5.dat": "Station 4\nTOA5,1\nTIMESTAMP,v\nTS,\n\n,Avg\n" + CSV.partition("\n")[2],
    "toa5.dat": '"TOA5","1","CR1000","2"\n"TIMESTAMP","v"\n"TS",""\n"",""\n'
    + CSV.partition("\n")[2],
}


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_rows(save, name, gzipped):
    content = FILES[name].encode() if isinstance(FILES[name], str) else FILES[name]
    table = read(save(gzip.compress(content), name + ".gz") if gzipped else save(content, name))
    assert times_ns(table) == list(map(ns, MOMENTS))
    assert fields(table) == {"v": [1.5, 2]}


@pytest.mark.parametrize(
    ("content", "cause", "options", "moment"),
    [
        ("t,v\n01/02/2024,1\n", "--date-order dmy or", {"date_order": "mdy"}, datetime(2024, 1, 2)),
        ("t,v\n13/02/24,1\n", "--date-order ymd", {"date_order": "dmy"}, datetime(2024, 2, 13)),
        (
            "time,v\n45364.25,1\n",
            "--time-format excel",
            {"time_format": "excel"},
            datetime(2024, 3, 13, 6),
        ),
        (
            "time,v\n2024031310,1\n",
            "--time-format %Y%m%d%H,",
            {"time_format": "%Y%m%d%H"},
            datetime(2024, 3, 13, 10),
        ),
        (
            "time,v\n2024|060|0.5,1\n",
            "--time-format",
            {"time_format": "%Y|%j|%S.%f"},
            datetime(2024, 2, 29, 0, 0, 0, 500_000),
        ),
        ("time,v\n60,1\n", "--precision", {"precision": "s"}, datetime(1970, 1, 1, 0, 1)),
        (
            "a,b,v\n2024-01-01,2024-01-02,1\n",
            "--time",
            {"time_columns": ("b",), "drop": ("a",)},
            datetime(2024, 1, 2),
        ),
        (
            "time,at,v\n0.5,2024-01-02,1\n",
            "--time",
            {"time_columns": ("at",), "drop": ("time",)},
            datetime(2024, 1, 2),
        ),
        ("2024-01-02,1\n", "--columns", {"column_names": ("t", "v")}, datetime(2024, 1, 2)),
        (
            "t,v\n2024-01-02,1\nTotal,1\n",
            "--skip-line 3",
            {"skip_lines": frozenset({3})},
            datetime(2024, 1, 2),
        ),
        ("t;v\n2024-01-02;1.000\n", "--decimal", {"decimal": "."}, datetime(2024, 1, 2)),
        (
            "t,v\n2024-01-02,1\n".encode("utf-16"),
            "--encoding",
            {"encoding": "utf-16"},
            datetime(2024, 1, 2),
        ),
        (
            workbook(a=[["t", "v"], [date(2024, 1, 1), 5]], b=[["t", "v"], [date(2024, 1, 2), 1]]),
            "--sheet",
            {"sheet": "b"},
            datetime(2024, 1, 2),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("--") else "",
)
def test_an_ambiguity_names_the_flag_that_settles_it(save, content, cause, options, moment):
    path = save(content)
    assert cause in refusal(path)
    table = read(path, **options)
    assert (times_ns(table), fields(table)) == ([ns(moment)], {"v": [1]})


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_evidence_far_into_the_file_counts(save, monkeypatch, form):
    monkeypatch.setattr(text, "BLOCK_BYTES", 4096)
    moments = [datetime(2024, 2, 1) + timedelta(minutes=15 * at) for at in range(1200)]
    lines = [f"{moment:{form}};1.234;7\n" for moment in moments[:-1]]
    table = read(save("".join(["when;v;n\n", *lines, f"{moments[-1]:{form}};0,5;0,5\n"])))
    assert times_ns(table) == list(map(ns, moments))
    assert fields(table) == {"v": [1234] * 1199 + [0.5], "n": [7] * 1199 + [0.5]}


def test_local_times_take_the_zone_and_written_offsets_win(save):
    local = [datetime(2004, 3, 28, 1, 59), datetime(2004, 3, 28, 3), datetime(2050, 7, 1)]
    path = save("time\n" + "".join(f"{moment}\n" for moment in local) + "2004-10-31T02:30Z\n")
    expected = [ns(moment.replace(tzinfo=ZoneInfo("Europe/Rome"))) for moment in local]
    assert times_ns(read(path, timezone="Europe/Rome")) == [
        *expected,
        ns(datetime(2004, 10, 31, 2, 30)),
    ]


@pytest.mark.parametrize(
    ("day", "event"), [("03-28", "never happened"), ("10-31", "happened twice")]
)
def test_a_time_that_daylight_saving_skips_or_repeats_is_refused(save, day, event):
    path = save(f"time,v\n2004-01-01 00:00,1\n2004-{day} 02:30,2\n")
    detail = refusal(path, timezone="Europe/Rome")
    assert detail.startswith("Line 3")
    assert event in detail
    assert "--timezone +01:00" in detail
    assert times_ns(read(path, timezone="+01:00"))[0] == ns(datetime(2003, 12, 31, 23))


def test_missing_values(save):
    path = save(
        "time;a;b;s\n2024-01-01;-200,0;NAN;-\n2024-01-02;1,5;ERR;NAN\n2024-01-03;-200;3;ok\n"
    )
    assert "--null 'ERR'" in refusal(path)
    assert fields(read(path, nulls=("-200", "ERR", "-"))) == {
        "a": [None, 1.5, None],
        "b": [None, None, 3],
        "s": [None, "NAN", "ok"],
    }


def test_tags_names_and_types(save):
    path = save('{"t":"2024-01-01","id":7,"n":"1.5","_site":"x","raw":[1]}\n', "pump 3.ndjson")
    options = ImportOptions(
        tags={"hall": "A"},
        tag_columns=("ID",),
        file_tag="file",
        number_columns=("n",),
        rename={"_site": "origin"},
        drop=("raw",),
    )
    (batch,) = read_file(path, options)
    assert (batch.stream, batch.tags) == ("pump 3", ("id", "hall", "file"))
    assert fields(batch.table) == {
        "id": ["7"],
        "n": [1.5],
        "origin": ["x"],
        "hall": ["A"],
        "file": ["pump 3"],
    }


@pytest.mark.parametrize(
    ("name", "content", "options", "cause"),
    [
        ("a.csv", "", {}, "empty"),
        ("a.csv", "a,b\n1,2\n", {}, "--arrival-time"),
        ("a.csv", CSV, {"time_columns": ("when",)}, "'stamp', 'v'"),
        ("a.csv", CSV, {"text_columns": ("w",)}, "--text names 'w'"),
        ("a.csv", CSV, {"tags": {"V": "x"}}, "also a column"),
        ("a.csv", CSV, {"timezone": "../Mars"}, "not a time zone"),
        ("a.csv", CSV, {"time_format": "%Y-%m-%d %H:%m"}, "twice"),
        ("a.csv.gz", gzip.compress(CSV.encode(), mtime=0)[:-9], {}, "gzip"),
        ("a.parquet", FILES["a.parquet"][:-9], {}, "Parquet"),
        ("a.xlsx", FILES["a.xlsx"][:900], {}, "workbook"),
        ("a.xlsx", CSV, {}, "workbook"),
        ("a.lp", "m v=1 1710288000\nm v=2\n", {}, "Line 2 has no timestamp"),
        ("a.lp", "m v=1 1710288000\nm v=x 1710288001\n", {}, "Line 2, column 5"),
        ("a.lp", "m v=1 5\n", {}, "--precision"),
        ("a.lp", "m v=1 1710288000\nn v=1 1710288000\n", {"stream": "s"}, "several measurements"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(save, name, content, options, cause):
    assert cause in refusal(save(content, name), **options)


def test_a_workbook_has_a_size_limit(save, monkeypatch):
    monkeypatch.setattr(workbook_size, "MAX_UNPACKED_BYTES", 1000)
    assert "Save the sheet as CSV" in refusal(save(FILES["a.xlsx"], "a.xlsx"))


@pytest.mark.parametrize("block", [7, 1 << 20])
def test_a_stray_value_far_from_the_table_is_named(save, monkeypatch, block):
    monkeypatch.setattr(workbook_size, "_BLOCK_BYTES", block)
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("Tidy")):
        sheet.append(["time", "heat"])
        sheet.append(["2025-01-01 00:00:00", 71.5])
    book.active["AH1000000"] = "oops"
    book["Tidy"]["AH1000000"].number_format = "0.00"
    book.save(file := io.BytesIO())
    path = save(file.getvalue(), "a.xlsx")
    assert "'Sheet' has values as far as column AH and row 1,000,000" in refusal(path)
    assert fields(read(path, sheet="Tidy")) == {"heat": [71.5]}


def with_cells(rows, prologue=b""):
    """A workbook whose one sheet has this XML for its rows."""
    openpyxl.Workbook().save(blank := io.BytesIO())
    with zipfile.ZipFile(blank) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b"<sheetData>", b"<sheetData>" + rows.encode())
            new.writestr(name, prologue + content)
    return file.getvalue()


@pytest.mark.parametrize("block", [7, 1 << 20])
@pytest.mark.parametrize(
    "stray",
    [
        f'<row r="1000000">{"<c/>" * 33}<c><v>1</v></c></row>',
        '<row r="999999"/><row><c r="AG1000000"/><c t="n"><v>1</v></c></row>',
        '<row><c r = "AH1000000"><v>1</v></c></row>',
    ],
)
def test_cells_that_do_not_say_where_they_are_count_too(save, monkeypatch, block, stray):
    monkeypatch.setattr(workbook_size, "_BLOCK_BYTES", block)
    text = '<c t="inlineStr"><is><t>{}</t></is></c>'.format
    table = f"<row>{text('time')}{text('heat')}</row>"
    table += f"<row>{text('2025-01-01 00:00:00')}<c><v>71.5</v></c></row>"
    assert fields(read(save(with_cells(table), "a.xlsx"))) == {"heat": [71.5]}
    path = save(with_cells(table + stray), "b.xlsx")
    assert "as far as column AH and row 1,000,000" in refusal(path)
    assert "not a readable workbook" in refusal(
        save(with_cells(table + "<row><c></row>"), "c.xlsx")
    )


@pytest.mark.parametrize("encoding", [b"nonesuch", b"shift_jis"])
def test_a_workbook_in_an_encoding_that_cannot_be_read_is_refused(save, encoding):
    content = with_cells("", b'<?xml version="1.0" encoding="%s"?>' % encoding)
    assert re.search("not a readable workbook: .*encoding", refusal(save(content, "a.xlsx")))


def test_line_protocol_is_checked_across_blocks(save, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 50)
    lines = "".join(f'm s="a\nb",v={at} {1710288000 + at}\n' for at in range(20))
    assert fields(read(save(lines, "a.lp"))) == {"s": ["a\nb"] * 20, "v": list(range(20))}
    assert refusal(save(lines + "\n" * 50 + "m v=true 1710288100\n", "a.lp")).startswith("Line 91")
