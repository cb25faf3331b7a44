"""One DuckDB that holds every row, fed by plain Python that shares no code with narrows."""

import math
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import pyarrow as pa

TYPES = {
    "time": pa.timestamp("us", tz="UTC"),
    "machine": pa.string(),
    "line": pa.string(),
    "id": pa.int64(),
    "v": pa.float64(),
    "n": pa.int64(),
    "w": pa.float64(),
    "ok": pa.bool_(),
    "note": pa.string(),
    "_site": pa.string(),
}
TAGS = ("machine", "line")


class Oracle:
    """`readings` is a series stream, and any other is an append stream."""

    def __init__(self, tables=()):
        self.rows, self.tables = {"readings": {}, "events": {}}, dict(tables)
        self._db = None

    def write(self, site, stream, rows):
        self._db, stored = None, self.rows[stream]
        for row in rows:
            series = (site, row["time"], *(row.get(tag) for tag in TAGS))
            key = series if stream == "readings" else len(stored)
            given = {name: value for name, value in row.items() if value is not None}
            stored[key] = {**stored.get(key, {}), **given, "_site": site}

    def query(self, sql):
        """Names, types and rows, with values as the JSON answer has them."""
        if self._db is None:
            self._db = duckdb.connect()
            self._db.execute("SET TimeZone = 'UTC'").fetchall()
            for stream, rows in self.rows.items():
                table = pa.Table.from_pylist(list(rows.values()), pa.schema(TYPES))
                self._db.from_arrow(table).create(stream)
            for name, table in self.tables.items():
                self._db.from_arrow(table).create(name)
        result = self._db.sql(sql)
        columns = [
            {"name": name, "type": str(kind)}
            for name, kind in zip(result.columns, result.types, strict=True)
        ]
        return columns, as_json(result.fetchall())

    def check(self, sql, answer):
        columns, rows = self.query(sql)
        assert answer["columns"] == columns, sql
        got = answer["rows"]
        if not sql.endswith("-- ordered"):
            got, rows = sorted(got, key=_sort_key), sorted(rows, key=_sort_key)
        assert len(got) == len(rows), f"{len(got)} rows, not {len(rows)}: {sql}"
        for ours, theirs in zip(got, rows, strict=True):
            assert _close(ours, theirs), f"{ours} is not {theirs}: {sql}"


def as_json(value):
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, datetime):
        naive = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        return (naive.isoformat().rstrip("0") if naive.microsecond else naive.isoformat()) + "Z"
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return float(value) if isinstance(value, Decimal) else value


def _sort_key(row):
    """Exact values first, so that rounding cannot pair the wrong rows."""
    floats = [round(value, 6) if isinstance(value, float) else -math.inf for value in row]
    return [repr(None if isinstance(value, float) else value) for value in row], floats


def _close(a, b):
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_close, a, b))
    if isinstance(a, float) and isinstance(b, int | float):
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9)
    return a == b
