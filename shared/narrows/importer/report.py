"""What an import tells its user. Every name and value in it has its control characters escaped."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import pyarrow as pa

from narrows.formats.rows.cells import Notes, show
from narrows.importer.summary import Summary
from narrows.importer.upload import Upload
from narrows.model.names import printable
from narrows.model.schema import Identity

_EPOCH = datetime(1970, 1, 1)


def describe_notes(notes: Notes) -> Iterator[str]:
    yield from notes.decisions
    yield from (f"Warning: {warning}" for warning in notes.warnings)


def describe_preview(summary: Summary, identity: Identity | None) -> Iterator[str]:
    kind = f" ({identity})" if identity else ""
    yield f"Would import {_rows(summary.rows)} into {show(summary.stream)}{kind}, {_span(summary)}:"
    names = {name: printable(name) for name in summary.types}
    width = max(map(len, names.values()))
    for name, shown in names.items():
        role = "tag" if name in summary.tags else summary.types[name]
        yield f"  {shown:<{width}}  {role:<11}  {', '.join(_examples(summary.examples[name]))}"


def describe_upload(upload: Upload) -> str:
    summary, before = upload.summary, upload.stored_before
    if not upload.new_rows:
        return f"Nothing new: {show(summary.stream)} already has its {_rows(before)}."
    stream = show(summary.stream) + " (series)" * (upload.identity == "series")
    if before:
        return f"Imported {_rows(upload.added)} into {stream}, after {before:,} imported earlier."
    return f"Imported {_rows(upload.added)} into {stream}, {_span(summary)}."


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _span(summary: Summary) -> str:
    return f"from {_time(summary.earliest_us)} to {_time(summary.latest_us)}"


def _time(micros: int) -> str:
    return (_EPOCH + timedelta(microseconds=micros)).isoformat() + "Z"


def _examples(values: list[pa.Scalar]) -> Iterator[str]:
    for scalar in values:
        is_time = pa.types.is_timestamp(scalar.type)
        value = scalar.value if is_time else scalar.as_py()
        yield "NULL" if value is None else _time(value) if is_time else show(value)
