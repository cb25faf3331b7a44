"""Whether a trigger's conditions fit the columns of its stream."""

import re
from collections.abc import Iterable, Mapping

import duckdb

from narrows.backends.sql.confined import Connection, types_of
from narrows.backends.sql.expressions import no_column
from narrows.backends.sql.syntax import identifier
from narrows.model.errors import BadInput
from narrows.model.names import NANOS, TIME, sql_name, sql_text
from narrows.model.schema import StreamSchema
from narrows_datastore.triggers.worker.conditions import Conditions, naming

_NO_TYPE = '"NULL"'


def types_in(schema: StreamSchema | None) -> dict[str, str]:
    own = {column.name: column.type for column in schema.columns} if schema else {}
    return {TIME: "TIMESTAMPTZ", **own, **({NANOS: "SMALLINT"} if schema and schema.nanos else {})}


def absent(conditions: Conditions, columns: Iterable[str]) -> list[str]:
    there = set(map(identifier, columns))
    return [name for key, name in conditions.columns.items() if key not in there]


def nulls(names: Iterable[str], types: Mapping[str, str]) -> list[str]:
    """Select items. A column that the stream lacks fits any type."""
    by_key = {identifier(name): kind for name, kind in types.items()}
    kinds = ((name, by_key.get(identifier(name))) for name in names)
    return [f"{f'CAST(NULL AS {kind})' if kind else 'NULL'} AS {sql_name(n)}" for n, kind in kinds]


def bind(db: Connection, conditions: Conditions, schema: StreamSchema | None) -> None:
    """Raises BadInput unless the conditions can be judged on rows of this schema."""
    types = types_in(schema)
    row = f"SELECT {', '.join(nulls(conditions.columns.values(), types)) or 'true'}"
    _check_test(db, "where", conditions.where, row)
    if conditions.spec.window:
        partials = (f"{sql} AS s{n}" for n, (_, sql) in enumerate(conditions.states))
        inputs = f"SELECT unnest({conditions.of_a_row}) FROM ({row})"
        row = conditions.finished(f"SELECT {', '.join(partials)} FROM ({inputs})")
    for place, sql in conditions.tests.items():
        _check_test(db, place, sql, row)


def check(db: Connection, conditions: Conditions, schema: StreamSchema | None) -> list[str] | None:
    """As `jobs.Check`. Raises BadInput for a column that is neither there nor expected."""
    spec, types = conditions.spec, types_in(schema)
    missing, expected = absent(conditions, types), set(map(identifier, spec.expect))
    for name in missing if schema else ():
        if identifier(name) not in expected:
            remedy = "If the stream is yet to get it, list it in `expect`."
            if any(sql_name(name) in (sql or "") for sql in (spec.when, spec.clear, spec.where)):
                remedy += " If it is meant as text, put it in single quotes."
            raise BadInput(f"{no_column(name, list(types)).detail} {remedy}", column=name)
    try:
        bind(db, conditions, schema)
    except BadInput as error:
        if not missing or "gives" in error.facts:
            raise
    if schema is None:
        return None
    if not spec.window:
        _check_literals(db, conditions, types)
    series = schema.tags if spec.by is None else spec.by
    fields = [column.name for column in schema.columns] if spec.values is None else spec.values
    values = conditions.aggregates if spec.window else () if spec.silent else fields
    return list(dict.fromkeys([*series, *values, *spec.expect]))


def reason_of(error: duckdb.Error) -> str:
    """Without the SQL around the user's, or lists of candidates."""
    return str(error).partition("\n")[0][:500]


def _check_literals(db: Connection, conditions: Conditions, types: Mapping[str, str]) -> None:
    """DuckDB converts the text in `temp > 'warm'` only once it has a row, so it is given one."""
    samples = {"VARCHAR": "'1'", "TIMESTAMPTZ": "to_timestamp(0)"}
    row = [f"CAST({samples.get(kind, 1)} AS {kind}) AS {sql_name(n)}" for n, kind in types.items()]
    row += nulls(absent(conditions, types), {})
    for place, sql in {"where": conditions.where, **conditions.tests}.items():
        try:
            db.sql(f"SELECT {sql} FROM (SELECT {', '.join(row)})").to_arrow_table()
        except duckdb.Error as error:
            quoted = re.search(r"""string ['"](.{2,}?)['"] """, reason := reason_of(error))
            if quoted and sql_text(quoted[1]) in sql:
                raise BadInput(f"In `{place}`: {reason}.", place=place) from error


def _check_test(db: Connection, place: str, sql: str, source: str) -> None:
    with naming(place):
        try:
            (kind,) = map(str, types_of(db, f"SELECT {sql} FROM ({source})"))
        except duckdb.Error as error:
            raise BadInput(reason_of(error)) from error
        if kind not in ("BOOLEAN", _NO_TYPE):
            raise BadInput(f"It gives {kind}, not true or false. Compare it.", gives=kind)
