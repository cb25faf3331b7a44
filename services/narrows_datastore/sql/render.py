"""Writes an answer as JSON, CSV or Arrow. DuckDB formats the values, a vector at a time."""

import re
from collections.abc import Sequence
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType

from narrows.backends.sql.confined import Connection, types_of
from narrows.model.limits import past_result_limit
from narrows.model.names import FORMULA, PLAIN_NUMBER, sql_name, sql_text
from narrows_datastore.jobs import Format, Rendered
from narrows_datastore.sql.macros import RFC_3339

_BATCH_ROWS = 16_384
_INTEGERS = {f"{u}{size}" for u in ("", "u") for size in ("tinyint", "smallint", "integer")}
_AS_THEY_ARE = _INTEGERS | {
    "bigint",
    "ubigint",
    "hugeint",
    "uhugeint",
    "decimal",
    "boolean",
    "null",
}
_NAIVE_TIMES = {"timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"}
# In Arrow these would wrap around, or lose their offset.
_TEXT_IN_ARROW = {"uhugeint", "time with time zone"}

_FORMULA, _NUMBER = sql_text(FORMULA), sql_text(PLAIN_NUMBER)
_NEEDS_QUOTES = sql_text(r'^$|[",\r\n]')
_UP_TO_AN_EXTREME = re.compile(rb'((?:[^"NI-]++|-(?!I)|"(?:[^"\\]++|\\.)*+")*+)(NaN|-?Infinity)')


def fetch(query: duckdb.DuckDBPyRelation, max_bytes: int) -> tuple[pa.Table, bool]:
    """The result, and whether it was cut off for being larger than `max_bytes`."""
    batches, size = [], 0
    with query.to_arrow_reader(_BATCH_ROWS) as reader:
        for batch in reader:
            batches.append(batch)
            if (size := size + batch.nbytes) > max_bytes:
                break
        return pa.Table.from_batches(batches, reader.schema), size > max_bytes


def render(
    db: Connection, sql: str, names: Sequence[str], form: Format, max_bytes: int
) -> Rendered:
    types = types_of(db, sql)
    columns = [f"c{number}" for number in range(len(types))]
    if form == "json":
        values = ", ".join(map(_for_json, columns, types))
        sql = f"SELECT CAST(json_array({values}) AS VARCHAR) FROM ({sql}) t({', '.join(columns)})"
    elif form == "csv":
        sql = f"SELECT {_csv_line(columns, types)} FROM ({sql}) t({', '.join(columns)})"
    elif any(kind.id in _TEXT_IN_ARROW for kind in types):
        values = ", ".join(map(_for_arrow, columns, types))
        sql = f"SELECT {values} FROM ({sql}) t({', '.join(columns)})"
    table, overflowed = fetch(db.sql(sql), max_bytes)
    if overflowed:
        raise past_result_limit(max_bytes, "Add a filter or a LIMIT")

    if form == "json":
        body = _with_quoted_extremes(_joined(table[0], ","))
    elif form == "csv":
        header = _csv_line(list(map(sql_text, names)), [duckdb.sqltypes.VARCHAR] * len(names))
        body = db.sql(f"SELECT {header}").fetchall()[0][0].encode() + _joined(table[0], "")
    else:
        table, sink = table.rename_columns(names), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        body = bytes(sink.getvalue())
    return Rendered([(name, str(kind)) for name, kind in zip(names, types, strict=True)], body)


def _joined(lines: pa.ChunkedArray, separator: str) -> bytes:
    whole = pa.ListArray.from_arrays([0, len(lines)], lines.combine_chunks())
    return bytes(pc.binary_join(whole, separator)[0].as_buffer())


def _with_quoted_extremes(body: bytes) -> bytes:
    """DuckDB writes them as bare words. A test of each float in SQL would double its cost."""
    if b"NaN" not in body and b"Infinity" not in body:
        return body
    return _UP_TO_AN_EXTREME.sub(rb'\1"\2"', body + b"NaN").removesuffix(b'"NaN"')


def _for_arrow(value: str, kind: DuckDBPyType) -> str:
    return _text(value, kind) if kind.id in _TEXT_IN_ARROW else value


def _for_json(value: str, kind: DuckDBPyType, depth: int = 0) -> str:
    """`value` in a type that DuckDB writes as the API promises, or as a bare NaN or Infinity."""
    inner, parts = f"e{depth}", _parts(kind)
    if kind.id in {*_AS_THEY_ARE, "float", "double"}:
        return value
    if kind.id in ("list", "array"):
        return (
            f"list_transform({value}, lambda {inner}: {_for_json(inner, parts[0][1], depth + 1)})"
        )
    if kind.id == "map":
        entry = f"row({inner}.key, {_for_json(f'{inner}.value', parts[1][1], depth + 1)})"
        return f"map_from_entries(list_transform(map_entries({value}), lambda {inner}: {entry}))"
    if kind.id == "struct":
        members = [
            f"{sql_name(name)} := {_for_json(f'({value})[{sql_text(name)}]', part, depth)}"
            for name, part in parts
        ]
        return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({', '.join(members)}) END"
    if kind.id == "tuple":
        members = [_for_json(f"({value})[{n}]", p, depth) for n, (_, p) in enumerate(parts, 1)]
        return f"CASE WHEN {value} IS NOT NULL THEN json_array({', '.join(members)}) END"
    return _text(value, kind)


def _parts(kind: DuckDBPyType) -> list[tuple[str, Any]]:
    return list(kind.children) if kind.id in ("list", "array", "map", "struct", "tuple") else []


def _text(value: str, kind: DuckDBPyType) -> str:
    plain = f"CAST({value} AS VARCHAR)"
    if kind.id in ("float", "double"):
        infinite = f"WHEN isinf({value}) THEN if({value} > 0, 'Infinity', '-Infinity')"
        return f"CASE WHEN isnan({value}) THEN 'NaN' {infinite} ELSE {plain} END"
    if str(kind.id) == "timestamptz_ns":
        return f"replace(replace({plain}, ' ', 'T'), '+00', 'Z')"
    if kind.id == "timestamp with time zone":
        return f"{RFC_3339}({value}, make_timestamp(epoch_us({value})))"
    return f"{RFC_3339}({value}, {value})" if kind.id in _NAIVE_TIMES else plain


def _csv_line(values: Sequence[str], types: Sequence[DuckDBPyType]) -> str:
    cells = []
    for value, kind in zip(values, types, strict=True):
        cell = _text(value, kind)
        if kind.id not in {*_AS_THEY_ARE, *_NAIVE_TIMES, "float", "double", "date", "interval"}:
            formula = (
                f"regexp_matches({cell}, {_FORMULA}) AND NOT regexp_full_match({cell}, {_NUMBER})"
            )
            cell = f"CASE WHEN {formula} THEN '''' || {cell} ELSE {cell} END"
            quoted = f"""'"' || replace({cell}, '"', '""') || '"'"""
            cell = (
                f"CASE WHEN regexp_matches({cell}, {_NEEDS_QUOTES}) THEN {quoted} ELSE {cell} END"
            )
        cells.append(f"coalesce({cell}, '')")
    return f"concat_ws(',', {', '.join(cells)}) || chr(10)"
