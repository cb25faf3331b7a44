"""Each operation that Flink is given, run by the Java operators and compared with DuckDB."""

import json
import math
import random
import subprocess
import zlib
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
import yaml

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import connect
from narrows.backends.sql.functions import Functions
from narrows.model.errors import BadInput
from narrows.model.pipelines import Pipeline
from narrows_analytics.engine.workbench import Workbench
from narrows_analytics.flink import wire
from narrows_analytics.flink.aggregates import AGGREGATES, Results
from narrows_analytics.flink.functions import FUNCTIONS
from narrows_analytics.flink.terms import Terms
from narrows_analytics.flink.translation import translated
from narrows_analytics.messages import Design, Feed
from narrows_loadgen.servers import JAVA
from tests.support.flink import FLINK_LIB, Flink

WHOLE = [0, 1, -1, 2, 7, -7, 22, 300, 2**31, 2**53 + 1, 2**63 - 1, -(2**63), None]
REAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 71.456, 1e19, 1e308, 0.49999999999999994, None]
REAL += [math.inf, -math.inf, math.nan]
TEXT = ["", "a", "ab", "abc", "Straße", "É", "\uffee", "😀b", "a%", "_b", "%", "'\"\\`", "\0", None]
POOLS = {
    "time": (
        [0, -1, 1_700_000_040_123_456, -86_400_000_001, 3_599_999_999],
        pa.timestamp("us", "UTC"),
    ),
    **dict.fromkeys("ab", (WHOLE, pa.int64())),
    **dict.fromkeys("xy", (REAL, pa.float64())),
    **dict.fromkeys("st", (TEXT, pa.string())),
    **dict.fromkeys("pq", ([True, False, None], pa.bool_())),
    "u": ([0, 5, 2**64 - 1, None], pa.uint64()),
    "v": ([0.25, 1.5, -8.0, 100.125, 3.0, None], pa.float64()),
}
_random = random.Random(0)
ROWS = pa.table(
    {name: pa.array(_random.choices(pool, k=900), kind) for name, (pool, kind) in POOLS.items()}
    | {"n": _random.sample(range(900), 900)}
)
GROUPS = [_random.sample(range(900), size) for size in (1, 1, 1, 1, 2, 2, 2, 3, 3, 5, 8, 40) * 3]

PAIRS = ("a", "b"), ("x", "y"), ("a", "x"), ("a", "0.5"), ("u", "a"), ("a::INT", "7")
SIGNS = "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"
OF_ROWS = [
    *(f"{a} {sign} {b}" for a, b in PAIRS for sign in ("+", "-", "*", "/", "%")),
    *(f"{a} {sign} {b}" for a, b in (*PAIRS[:5], ("s", "t"), ("p", "q")) for sign in SIGNS),
    *("a // b", "u // 2", "-a", "-x", "+x", "x ^ y", "x ** 2", "pow(a, 2)", "power(x, 0.5)"),
    *(f"{name}(x)" for name in ("floor", "ceil", "round", "sqrt", "exp", "ln", "log10", "abs")),
    *("abs(a)", "abs(a * 0.5)", "floor(a)", "round(x, 2)", "isfinite(x)", "sqrt(a)"),
    *("p AND q", "p OR q", "NOT p", "p IS TRUE", "p IS NOT FALSE", "s IS NULL", "x IS NOT NULL"),
    *("a IN (22, 7)", "a NOT IN (1, b)", "s IN ('a', NULL)", "x BETWEEN 0 AND y"),
    *(
        "CASE WHEN p THEN a WHEN q THEN 0.5 END",
        "CASE s WHEN 'a' THEN x ELSE a END",
        "if(p, s, 'no')",
    ),
    *("coalesce(a, x, 0)", "nullif(a, 0)", "nullif(a, x)", "least(a, b, 3)", "greatest(x, y)"),
    *("greatest(s, t)", "s || t", "s || '''); DROP --'", "lower(s)", "upper(s)", "length(s)"),
    *("starts_with(s, t)", "ends_with(s, t)", "contains(s, t)", "s LIKE t", "s NOT LIKE '%b_'"),
    *(f"{column}::{to}" for column in "axpu" for to in ("BIGINT", "TINYINT", "DOUBLE", "BOOLEAN")),
    *("a::UBIGINT", "x::HUGEINT", "(a * 0.5)::BIGINT", "a::DECIMAL(9, 2)", "a::TEXT", "p::TEXT"),
    *("u::TEXT", "s || a", "epoch_us(time)", "epoch(time)", "hour(time)", "minute(time)"),
    *("date_trunc('minute', time)", "date_trunc('day', time)", "time > '2020-01-01'"),
    *("time + INTERVAL 90 SECOND", "time - INTERVAL '1 day 3 microseconds'", "x + pi()"),
]
OF_GROUPS = [
    *("count(*)", "count(s)", "count(DISTINCT x)", "count(*) FILTER (WHERE p)", "count_if(p)"),
    *(f"{name}({column})" for name in ("sum", "avg") for column in ("a", "v", "u", "n * 0.5")),
    *(f"{name}({column})" for name in ("min", "max") for column in ("a", "x", "s", "time")),
    *("sum(DISTINCT a)", "sum(p)", "bool_and(p)", "bool_or(p)", "any_value(7)", "median(v)"),
    *("arg_min(s, n)", "arg_max(x, n)", "quantile_cont(v, 0.95)", "quantile_cont(n, 0.1)"),
    *(f"{name}(v)" for name in ("variance", "var_samp", "var_pop", "stddev", "stddev_samp")),
    *(
        "stddev_pop(n)",
        "sum(n) * 8 / 60",
        "1 - sum(n) / nullif(sum(p::INT), 0)",
        "sum(n) // count(s)",
    ),
]


@pytest.fixture(scope="module")
def bench():
    db = connect(2**30)
    return Workbench(db, Functions.of(db), Design("", None, {}))


def by_duckdb(bench, sql, rows, *, grouped):
    kind = bench.type_of(sql, rows.schema)
    sql = f"epoch_us({sql})" if kind.startswith("TIMESTAMP") else f"({sql})"
    if grouped:
        try:
            return bench.query(f"SELECT {sql} FROM rows", rows=rows)[0].to_pylist()
        except BadInput:
            return [ArithmeticError]
    found = bench.query(f"SELECT TRY({sql}), TRY({sql} IS NULL) IS NULL FROM rows", rows=rows)
    pairs = zip(found[0].to_pylist(), found[1].to_pylist(), strict=True)
    return [ArithmeticError if failed else value for value, failed in pairs]


def by_java(folder, cases):
    if reason := Flink.absent():
        pytest.skip(reason)
    path = f"{folder}:{FLINK_LIB}/*"
    source = Path(__file__).with_name("Evaluate.java")
    javac = "javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC"
    subprocess.run([*javac, "-proc:none", "-cp", path, "-d", folder, source], check=True)
    message = zlib.decompress(
        b"".join(one[9:] for one in wire.records(1, {"cases": cases}, [ROWS]))
    )
    output = subprocess.check_output([*JAVA, "-cp", path, "narrows.flink.Evaluate"], input=message)
    readers = {"Long": int, "Double": float, "BigDecimal": Decimal, "String": str}
    readers |= {"Boolean": json.loads, "null": lambda _: None, "fails": lambda _: ArithmeticError}
    return [
        [readers[kind](text) for kind, _, text in (one.partition(":") for one in answers)]
        for answers in json.loads(output)
    ]


def test_every_operation_gives_what_duckdb_does_and_fails_where_it_does(bench, tmp_path):
    rows = Terms(bench, ROWS.schema, {name: at for at, name in enumerate(ROWS.column_names)})
    cases = [{"term": rows.written(sql)} for sql in OF_ROWS]
    expected = [by_duckdb(bench, sql, ROWS, grouped=False) for sql in OF_ROWS]
    for sql in OF_GROUPS:
        results = Results(rows, ())
        cases.append({"term": results.written(sql), "calls": results.calls, "groups": GROUPS})
        expected.append([by_duckdb(bench, sql, ROWS.take(g), grouped=True)[0] for g in GROUPS])

    differences = {}
    for sql, found, wanted in zip(
        OF_ROWS + OF_GROUPS, by_java(tmp_path, cases), expected, strict=True
    ):
        for number, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
            if isinstance(theirs, float):
                theirs = pytest.approx(theirs, rel=1e-12, abs=0, nan_ok=True)
            if ours != theirs:
                differences.setdefault(sql, (ours, theirs, ROWS.take([number]).to_pylist()))
    assert not differences, "\n".join(map(str, differences.items()))


def test_no_function_is_allowed_without_a_case(bench):
    trees = (syntax.parse_expression(bench.db, sql) for sql in OF_ROWS + OF_GROUPS)
    called = {part.get("function_name") for tree in trees for part in syntax.walk(tree)}
    assert {*FUNCTIONS, *AGGREGATES} - called == set()


@pytest.mark.parametrize(
    ("box", "place", "named"),
    [
        ("{python: anomaly}", "", "the Python operator 'anomaly'"),
        ("{python: pause, image: models}", "", "an operator from an `image`"),
        ("{sort: time, slack: 5}", "", "a `sort`"),
        ("{flat_map: {w: 'range(a)'}}", "", "a `flat_map`"),
        ("{aggregate: {c: count(*)}, rows: 5}", "", "a window with `rows`"),
        ("{aggregate: {c: count(*)}, window: 1s, latch: true}", "", "a window with `latch`"),
        ("{aggregate: {c: mode(a)}, window: 1s}", ".aggregate.c", "the aggregate mode"),
        ("{aggregate: {c: avg(time)}, window: 1s}", ".aggregate.c", "avg in this form"),
        ("{filter: \"regexp_matches(s, 'a')\"}", ".filter", "the function regexp_matches"),
        ("{map: {m: 's::DOUBLE'}}", ".map.m", "a cast from VARCHAR to DOUBLE"),
        ("{map: {m: 'x::TEXT'}}", ".map.m", "a cast from DOUBLE to VARCHAR"),
        ("{map: {m: 'x::FLOAT'}}", ".map.m", "a value of the type FLOAT"),
        ("{map: {m: 'TRY_CAST(x AS INT)'}}", ".map.m", "(TRY_CAST("),
        ("{map: {m: time + INTERVAL 1 MONTH}}", ".map.m", "+ with these arguments"),
        ("{map: {m: '[1, 2]'}}", ".map.m", "a value of the type INTEGER[]"),
        (f"{{map: {{m: {'abs(' * 20}a{')' * 20}}}}}", ".map.m", "an expression that is so large"),
    ],
)
def test_what_flink_cannot_run_is_refused_by_name(bench, box, place, named):
    spec = Pipeline.model_validate(yaml.safe_load(f"boxes: {{a: {{source: s}}, odd: {box}}}"))
    with pytest.raises(BadInput) as refused:
        translated(Design("p", spec, {"a": Feed(ROWS.schema)}), bench)
    assert refused.value.detail.startswith(f"boxes.odd{place}: Flink cannot run {named}")


def test_a_table_crosses_the_wire_unchanged():
    rows = pa.concat_tables([ROWS[5:300], ROWS[400:]]).drop_columns(["x", "y"])
    (record,) = wire.records(1, {"n": 1}, [rows])
    header, block = wire.opened(zlib.decompress(record[9:]))
    assert (header, wire.table_of(block, rows.schema)) == ({"n": 1}, rows)
