import gzip
import json
from datetime import date

import pytest

from narrows.formats.rows import text
from narrows.importer import reference
from tests.narrows.importer.test_reading import parquet, workbook

NAMES = ["id", "serial", "kw", "built"]
VALUES = [["T1", "007", 2.5, date(2019, 3, 14)], ["T2", "010", None, date(2020, 1, 2)]]
ROWS = [dict(zip(NAMES, row, strict=True)) for row in VALUES]
STORED = [["T1", "007", 2.5, "2019-03-14"], ["T2", "010", None, "2020-01-02"]]
CSV = "id,serial,kw,built\nT1,007,2.5,2019-03-14\nT2,010,,2020-01-02"
FILES = {
    "a.csv": CSV,
    "b.csv": "Park\r\n\r\nid;serial;kw;built\r\nT1;007;2,5;14.03.2019\r\nT2;010;;02.01.2020\r\n",
    "a.csv.gz": gzip.compress(CSV.encode()),
    "a.json": json.dumps(ROWS, default=str),
    "a.ndjson": "\n".join(json.dumps(row, default=str) for row in ROWS),
    "a.parquet": parquet(ROWS),
    "a.xlsx": workbook(turbines=[["Turbines"], [], NAMES, *VALUES]),
}


@pytest.fixture
def put(import_site, stream, run_import):
    return lambda *more: run_import("--url", import_site.url, "--table", stream.name, *more)


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file_gives_the_same_table(save, put, stream, name):
    assert "now has 2 rows." in put(save(FILES[name], name)).output
    assert stream.select("*") == STORED
    assert stream.select("DISTINCT typeof(kw), typeof(built)") == [["DOUBLE", "DATE"]]


def test_flags_shape_the_table(save, put, stream):
    path = save("a,?,x,1\nb,01/02/2024,y,-9\n")
    flags = ("--columns=id,day,junk,n", "--drop=junk", "--rename=n=time", "--null=?", "--null=-9")
    assert "Give --date-order" in put(path, *flags).output
    put(path, *flags, "--date-order=dmy")
    assert stream.select("id, day, time") == [["a", None, 1], ["b", "2024-02-01", None]]
    put(save("x,y\nid,n\na,none\nb,5\n"), "--header-line=2", "--null=none")
    assert stream.select("*") == [["a", None], ["b", 5]]
    put(save("id,n\na,\n"))
    assert stream.select("typeof(n)") == [["BIGINT"]]


def test_a_table_stays_handed_down_until_told_otherwise(save, put):
    steps = (["--hand-down"], [], ["--no-hand-down"])
    assert ["handed down" in put(save(CSV), *step).output for step in steps] == [True, True, False]


def test_a_failure_or_a_dry_run_leaves_the_old_table(save, put, stream):
    put(save(CSV))
    assert "Would replace" in put(save("id\nx\n"), "--dry-run").output
    failures = {
        "the line ends after 2 of 4": save(CSV + "\nT3,011", "cut.csv"),
        "no rows": save("id,kw\n", "header.csv"),
        "valid gzip": save(FILES["a.csv.gz"][:-9], "cut.gz"),
        "Line protocol": save("m v=1 1700000000\n", "a.lp"),
        "limit of 16777216 bytes": save(parquet([{"a": "x" * 2**20}] * 17), "big.parquet"),
    }
    for cause, path in failures.items():
        result = put(path)
        assert result.exit_code == 1
        assert cause in result.output
        assert "Nothing was replaced." in result.output
    assert stream.select("*") == STORED


def test_a_huge_file_is_not_read_to_its_end(save, preview, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1 << 16)
    monkeypatch.setattr(reference, "MAX_READ_BYTES", 1 << 20)
    path = save(b"id,n\n" + b"a,1\n" * 200_000 + b"\xff\n")
    assert "limit of 1 MiB" in preview(path, "--table=t").output


@pytest.mark.parametrize(
    "flag",
    [
        "--stream=s",
        "--tag=a=b",
        "--time=t",
        "--as-new",
        "--closing-midnight",
        "--skipped-hour=drop",
    ],
)
def test_a_flag_for_streams_is_refused(save, preview, flag):
    result = preview(save(CSV), "--table=t", flag)
    assert result.exit_code == 2
    assert f"Error: {flag.partition('=')[0]} " in result.output


def test_a_table_needs_a_name_and_one_file(save, preview):
    assert "Give --table" in preview(save(CSV), "--hand-down").output
    assert "only one" in preview(save(CSV), save(CSV), "--table=t").output
    assert "name is empty" in preview(save(CSV), "--table=").output


def test_a_row_of_totals_is_pointed_out(save, preview):
    path = save(CSV + "\nTotal,,2.5,\n")
    assert "unless you give --skip-line 4" in preview(path, "--table=t").output
    assert "with 2 rows" in preview(path, "--table=t", "--skip-line=4").output
