"""Values keep their meaning through sealing, across sites and in each format of answer."""

import csv
import io
import math
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from narrows.model.batch import TIME_TYPE
from narrows.model.errors import BadInput


def table(**columns):
    rows = len(next(iter(columns.values())))
    return pa.table({"time": pa.array(range(rows), TIME_TYPE), **columns})


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("TIMESTAMPTZ '2025-01-02 03:04:05.25+01'", "2025-01-02T02:04:05.25Z"),
        ("TIMESTAMP '2025-01-02 03:04:05'", "2025-01-02T03:04:05Z"),
        ("TIMESTAMP_NS '2025-01-02 03:04:05.000000001'", "2025-01-02T03:04:05.000000001Z"),
        ("'infinity'::TIMESTAMPTZ", "infinity"),
        ("TIMESTAMP '0001-01-01 (BC) 00:00:00'", "0000-01-01T00:00:00Z"),
        ("TIMESTAMPTZ '0044-03-15 (BC) 12:00:00.5'", "-0043-03-15T12:00:00.5Z"),
        ("'2025-01-02 03:04:05.000000001+01'::TIMESTAMPTZ_NS", "2025-01-02T02:04:05.000000001Z"),
        ("TIMESTAMP_S '2025-01-02 03:04:05'", "2025-01-02T03:04:05Z"),
        ("NULL::TIMESTAMPTZ", None),
        ("DATE '2025-01-02'", "2025-01-02"),
        ("INTERVAL 90 MINUTE", "01:30:00"),
        ("170141183460469231731687303715884105727::HUGEINT", 2**127 - 1),
        ("18446744073709551615::UBIGINT", 2**64 - 1),
        ("0.1::DOUBLE + 0.2", 0.1 + 0.2),
        ("1 / 0", "Infinity"),
        ("-1 / 0", "-Infinity"),
        (
            r"""('NaN', 'a "-Infinity\', -1, 0 / 0, -1 / 0, 'I', NULL, (1 / 0)::FLOAT)""",
            ["NaN", 'a "-Infinity\\', -1, "NaN", "-Infinity", "I", None, "Infinity"],
        ),
        ("'nan'::FLOAT", "NaN"),
        ("NULL::DOUBLE", None),
        ("NULL", None),
        ("[[1 / 0, NULL, 2]]", [["Infinity", None, 2]]),
        (
            "{'a \"b': 1 / 0, 't': [TIMESTAMP '2025-01-02']}",
            {'a "b': "Infinity", "t": ["2025-01-02T00:00:00Z"]},
        ),
        ("NULL::STRUCT(a DOUBLE)", None),
        ("MAP {'k': 1 / 0}", {"k": "Infinity"}),
        ("(1, 1 / 0)", [1, "Infinity"]),
        ("to_json([1])", "[1]"),
        ("union_value(a := 1 / 0)", "inf"),
        ("'a\"\\' || chr(10) || '炉'", 'a"\\\n炉'),
    ],
)
def test_json(sites, expression, value):
    assert sites.query(f"SELECT {expression}")["rows"] == [[value]]


def test_csv_keeps_text_as_text(sites):
    sql = """SELECT 'a,"b"' || chr(10) AS "x,y", '' e, NULL n, -1.5 d, '=1+1' f, '-7' AS "@g",
             TIMESTAMPTZ '2025-01-02' t, 1 / 0 i, [1, 2] l"""
    body = sites.render(sql, "csv").body.decode()
    assert list(csv.reader(io.StringIO(body))) == [
        ["x,y", "e", "n", "d", "f", "'@g", "t", "i", "l"],
        ['a,"b"\n', "", "", "-1.5", "'=1+1", "-7", "2025-01-02T00:00:00Z", "Infinity", "[1, 2]"],
    ]
    assert ',"",,' in body


def test_arrow(sites):
    body = sites.render("SELECT TIMESTAMPTZ '2025-01-02' t, true ok, '=1' t", "arrow").body
    answer = pa.ipc.open_stream(body).read_all()
    assert answer.column_names == ["t", "ok", "t"]
    assert [c[0].as_py() for c in answer.columns] == [datetime(2025, 1, 2, tzinfo=UTC), True, "=1"]


def test_arrow_has_as_text_what_it_cannot_hold(sites):
    sql = f"SELECT '{2**128 - 1}'::UHUGEINT u, '01:00:00+02'::TIMETZ t, 1 n"
    answer = pa.ipc.open_stream(sites.render(sql, "arrow").body).read_all()
    assert answer.to_pylist() == [{"u": str(2**128 - 1), "t": "01:00:00+02", "n": 1}]


@pytest.mark.parametrize("condition", ["o.code::INT > 9", "o.code = 10"])
def test_a_filter_copied_across_a_join_cannot_fail_there(sites, condition):
    sites.write("plant-a", "orders", table(code=["9", "10"]))
    sites.write("plant-a", "stock", table(code=["10", "n/a"]))
    sql = f"SELECT DISTINCT s.code FROM orders o JOIN stock s ON o.code = s.code WHERE {condition}"
    assert sites.query(sql)["rows"] == [["10"]]


@pytest.mark.parametrize(("form", "body"), [("json", b""), ("csv", b"a\n")])
def test_no_rows(sites, form, body):
    assert sites.render("SELECT 1 a WHERE false", form).body == body


def test_nan_is_above_every_number_sealed_or_not(sites):
    for seal in (True, False):
        sites.write("plant-a", "nans", table(v=[1.0, math.nan]), seal=seal)
    assert sites.query("SELECT count(*) FROM nans WHERE v > 100")["rows"] == [[2]]
    assert sites.query("SELECT min(v), max(v) FROM nans")["rows"] == [[1, "NaN"]]


def test_a_column_that_widened_reads_as_floats_in_every_file(sites):
    sites.write("plant-a", "widened", table(v=[1]), seal=True)
    sites.write("plant-a", "widened", table(v=[1.6]), seal=True)
    sites.write("plant-b", "widened", table(V=[2]), seal=True)
    assert sites.query("SELECT v FROM widened ORDER BY v")["rows"] == [[1], [1.6], [2]]


def test_signed_and_unsigned_integers_keep_every_digit(sites):
    sites.write("plant-a", "signs", table(v=[-(2**63)]), seal=True)
    sites.write("plant-b", "signs", table(v=pa.array([2**64 - 1], pa.uint64())))
    assert sites.query("SELECT v FROM signs ORDER BY v")["rows"] == [[-(2**63)], [2**64 - 1]]


def test_variance_does_not_cancel(sites):
    for site, offset in (("plant-a", 0), ("plant-b", 1), ("cloud", 2)):
        sites.write(site, "steady", table(v=[1e9 + offset] * 1000), seal=True)
    assert sites.query("SELECT var_pop(v) FROM steady")["rows"] == [[pytest.approx(2 / 3)]]


def test_names_stay_data(sites):
    names = ["file_index", "file_row_number", "filename", 'a"; --', "a.b", "c0", "{0}", "Ü", "k0"]
    sites.write("plant-a", 'we"ird.', table(**{n: [i, 0] for i, n in enumerate(names)}), seal=True)
    answer = sites.query('SELECT * EXCLUDE (time, _site) FROM "WE""IRD." ORDER BY k0 DESC LIMIT 1')
    assert [column["name"] for column in answer["columns"]] == names
    assert answer["rows"] == [list(range(len(names)))]
    assert sites.query('SELECT sum("{0}"), max("a.b") FROM "we""ird."')["rows"] == [[6, 4]]


class TestTypeConflict:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _written(cls, sites):
        sites.write("plant-a", "mixed", table(v=[9.5], n=[1]), seal=True)
        sites.write("plant-b", "mixed", table(v=["10", "off"], n=[2, 3]), seal=True)

    @pytest.mark.parametrize(
        "sql",
        [
            "FROM mixed",
            "WITH c AS (SELECT * FROM mixed WHERE n > 0) SELECT sum(n) FROM c",
            "SELECT avg(v) FROM mixed",
            "SELECT max(v) AS v FROM mixed",
            "SELECT n FROM mixed WHERE v > '1'",
        ],
    )
    def test_using_the_column_names_the_sites_and_the_cast(self, sites, sql):
        with pytest.raises(BadInput, match=r"DOUBLE at plant-a and VARCHAR at plant-b.*TRY_CAST"):
            sites.query(sql)

    @pytest.mark.parametrize(
        ("sql", "rows"),
        [
            ("SELECT sum(n) FROM mixed", [[6]]),
            ("SELECT * EXCLUDE (v, time) FROM mixed WHERE n = 1", [[1, "plant-a"]]),
            ("SELECT max(TRY_CAST(v AS DOUBLE)) AS v FROM mixed ORDER BY v", [[10]]),
            ("SELECT v::VARCHAR FROM mixed ORDER BY n", [["9.5"], ["10"], ["off"]]),
            (
                "SELECT sum(v) FROM (SELECT * REPLACE (TRY_CAST(v AS DOUBLE) AS v) FROM mixed)",
                [[19.5]],
            ),
        ],
    )
    def test_other_queries_work(self, sites, sql, rows):
        assert sites.query(sql)["rows"] == rows
