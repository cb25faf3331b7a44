"""What an import tells its user. Every name and value in it has its control characters escaped."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa

from narrows.formats.rows.cells import Notes, show
from narrows.importer.summary import PREVIEW_ROWS, Summary
from narrows.importer.upload import Upload
from narrows.model.batch import column_type
from narrows.model.names import printable
from narrows.model.schema import Identity
from narrows.model.wording import counted

_EPOCH = datetime(1970, 1, 1)
_TABLE_TYPES = {pa.date32(): "DATE", pa.null(): "no values"}


def describe_notes(notes: Notes) -> Iterator[str]:
    yield from notes.decisions
    yield from (f"Warning: {warning}" for warning in notes.warnings)


def describe_preview(summary: Summary, identity: Identity | None) -> Iterator[str]:
    kind = f" ({identity})" if identity else ""
    yield f"Would import {_rows(summary.rows)} into {show(summary.stream)}{kind}, {_span(summary)}:"
    roles = {name: "tag" if name in summary.tags else kind for name, kind in summary.types.items()}
    yield from _describe_columns(roles, summary.examples)


def describe_table_preview(name: str, rows: pa.Table) -> Iterator[str]:
    yield f"Would replace the table {show(name)} with {_rows(len(rows))}:"
    kinds = {one.name: _TABLE_TYPES.get(one.type) or column_type(one.type) for one in rows.schema}
    yield from _describe_columns(kinds, {name: rows[name][:PREVIEW_ROWS] for name in kinds})


def describe_table(stored: Mapping[str, Any]) -> str:
    """`stored` is the site's answer."""
    below = ", and is handed down to the sites below" * stored["hand_down"]
    return f"The table {show(stored['table'])} now has {_rows(stored['rows'])}{below}."


def _describe_columns(
    roles: Mapping[str, str], examples: Mapping[str, Iterable[pa.Scalar]]
) -> Iterator[str]:
    width = max(len(printable(name)) for name in roles)
    for name, role in roles.items():
        yield f"  {printable(name):<{width}}  {role:<11}  {', '.join(_examples(examples[name]))}"


def describe_upload(upload: Upload) -> str:
    summary, before = upload.summary, upload.stored_before
    if not upload.new_rows:
        return f"Nothing new: {show(summary.stream)} already has its {_rows(before)}."
    stream = show(summary.stream) + " (series)" * (upload.identity == "series")
    if before:
        return f"Imported {_rows(upload.added)} into {stream}, after {before:,} imported earlier."
    return f"Imported {_rows(upload.added)} into {stream}, {_span(summary)}."


def _rows(count: int) -> str:
    return counted(count, "row")


def _span(summary: Summary) -> str:
    return f"from {_time(summary.earliest_us)} to {_time(summary.latest_us)}"


def _time(micros: int) -> str:
    return (_EPOCH + timedelta(microseconds=micros)).isoformat() + "Z"


def _examples(values: Iterable[pa.Scalar]) -> Iterator[str]:
    for scalar in values:
        is_time = pa.types.is_timestamp(scalar.type)
        value = scalar.value if is_time else scalar.as_py()
        yield "NULL" if value is None else _time(value) if is_time else show(value)
