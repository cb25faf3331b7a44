"""Buckets by a zone's wall clock, and telling how any bucket cuts time."""

import re

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import Connection
from narrows.backends.sql.syntax import Node, is_a, is_call, unparse_expression
from narrows.model.errors import BadInput
from narrows.model.names import TIME, sql_name, sql_text
from narrows_datastore.sql.constants import is_constant, span_us, type_of, value_of
from narrows_datastore.sql.macros import LOCAL_BUCKET
from narrows_datastore.steps import Cut

WIDTH = "A bucket's width"

_HOUR_US = 3_600_000_000
# DuckDB's own origins, and a day on which each zone had the offset that it has now.
_FIRST_OF_A_YEAR, _A_MONDAY, _LATELY = "2000-01-01", "2000-01-03", "2024-01-01"
_TIME_OF_DAY = re.compile(r"\s*\d{1,2}:\d\d")
_WITH_OFFSET = re.compile(r".*:\d\d(\.\d+)?\s*([+-]\d|[a-zA-Z])")


def is_local_bucket(node: Node) -> bool:
    """Whether it is a `time_bucket` with both a zone and an origin, which DuckDB lacks."""
    return is_call(node, "time_bucket") and len(node["arguments"]) == 4


def localise(db: Connection, call: Node) -> None:
    given, named = syntax.named_arguments(call)
    names = ("timezone", "origin")[len(given) - 2 :]
    if len(given) < 2 or set(named) != set(names):
        raise BadInput("Write time_bucket(width, time, zone, origin).")
    width, time, zone, origin = given + [named[name] for name in names]
    syntax.rewrite(db, call, bucket_sql(db, width, unparse_expression(db, time), zone, origin))


def bucket_sql(
    db: Connection, width: Node, time: str, zone: Node | None, origin: Node | None
) -> str:
    short = span_us(db, width, WIDTH) <= _HOUR_US
    interval = value_of(db, width, WIDTH, "CAST(CAST({} AS INTERVAL) AS VARCHAR)")
    start = f"INTERVAL {sql_text(interval)}, {time}"
    if zone is None and origin is None:
        return f"time_bucket({start})"
    name = sql_text(_zone(db, zone) if zone else "UTC")
    day = _FIRST_OF_A_YEAR if re.search("month|year", interval) else _A_MONDAY
    day = _LATELY if short else day
    wall = f"TIMESTAMP {sql_text(_wall_time(db, origin, name, day) if origin else day)}"
    if short:
        ((us,),) = db.sql(f"SELECT epoch_us(timezone({name}, {wall}))").fetchall()
        return f"time_bucket({start}, make_timestamptz({us}))"
    return f"{LOCAL_BUCKET}({start}, {name}, {wall})"


def is_a_date(db: Connection, cast: Node) -> bool:
    """However the type is spelt."""
    return type_of(db, cast | {"child": syntax.parse_expression(db, "NULL")}) == "date"


def cut_of(db: Connection, pushed: Node) -> Cut | None:
    """How the expression cuts the stream's time, if it is a bucket of that."""
    time = syntax.column(TIME)
    if is_a(pushed, "CAST") and syntax.is_same(pushed["child"], time):
        day = Cut(bucket=f"date_trunc('day', {sql_name(TIME)})", width_us=24 * _HOUR_US)
        return day if is_a_date(db, pushed) else None
    by_unit = is_call(pushed, "date_trunc", "datetrunc")
    if not (by_unit or is_call(pushed, "time_bucket", LOCAL_BUCKET)):
        return None
    width, subject, *rest = syntax.arguments(pushed)
    if not syntax.is_same(subject, time) or not all(map(is_constant, (width, *rest))):
        return None
    if by_unit:
        width = syntax.parse_expression(db, f"'1 ' || {unparse_expression(db, width)}")
    return Cut(bucket=unparse_expression(db, pushed), width_us=span_us(db, width, WIDTH))


def _zone(db: Connection, zone: Node) -> str:
    name = str(value_of(db, zone, "A bucket's zone", "CAST({} AS VARCHAR)"))
    # This refuses a zone that does not exist, with the nearest names, before any site is asked.
    db.sql(f"SELECT timezone({sql_text(name)}, TIMESTAMP '{_A_MONDAY}')").fetchall()
    return name


def _wall_time(db: Connection, origin: Node, zone: str, day: str) -> str:
    what = "A bucket's origin"
    text = str(value_of(db, origin, what, "CAST({} AS VARCHAR)"))
    if type_of(db, origin) == "interval":
        wall = f"TIMESTAMP '{day}' + {{}}"
    elif _TIME_OF_DAY.match(text):
        wall = f"DATE '{day}' + CAST({{}} AS TIME)"
    elif _WITH_OFFSET.match(text):
        wall = f"timezone({zone}, CAST({{}} AS TIMESTAMPTZ))"
    else:
        wall = "CAST({} AS TIMESTAMP)"
    return str(value_of(db, origin, what, f"CAST({wall} AS VARCHAR)"))
