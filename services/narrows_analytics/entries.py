"""The entries of an output's log, and the dead letters among them."""

import math
import time
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.ipc import pack
from narrows.formats.templates import as_json
from narrows.model.batch import TIME_TYPE
from narrows.model.names import TIME
from narrows_analytics.messages import ID, Design, Entry

LETTERS = "(dead letters)"
"""Stands where an output's name does."""

_ENTRY_BYTES = 2 * 2**20
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def entries_of(output: str, rows: pa.Table) -> Iterator[Entry]:
    step = max(1, len(rows) * _ENTRY_BYTES // max(1, rows.nbytes))
    for first in range(0, len(rows), step):
        part = rows[first : first + step].combine_chunks()
        yield Entry(output, len(part), pack(part, "lz4"))


def addressed(letters: pa.Table, design: Design) -> list[Entry]:
    """`letters` has `place`, `reason`, `rows` and `row`."""
    return _from(design.name, letters)


def letter(pipeline: str, place: str, reason: str, rows: int = 0) -> list[Entry]:
    """One that quotes no row."""
    return _from(pipeline, pa.table({"place": [place], "reason": [reason], "rows": [rows]}))


def _from(pipeline: str, letters: pa.Table) -> list[Entry]:
    about = {TIME: pa.scalar(time.time_ns() // 1000, TIME_TYPE), "kind": "pipeline"}
    for name, value in (about | {"name": pipeline}).items():
        letters = letters.append_column(name, pa.repeat(value, len(letters)))
    return list(entries_of(LETTERS, letters))


def undelivered(place: str, reason: str, rows: pa.Table, design: Design) -> list[Entry]:
    written = [as_json(row).content.decode() for row in as_objects(rows)]
    about = {"place": place, "reason": reason, "rows": 1}
    repeated = {name: pa.repeat(value, len(rows)) for name, value in about.items()}
    return addressed(pa.table({**repeated, "row": written}), design)


def without_ids(rows: pa.Table) -> pa.Table:
    return rows.select([name for name in rows.column_names if name != ID])


def as_objects(rows: pa.Table) -> list[dict[str, Any]]:
    """Floats that are not finite become text, as in a query's answer."""
    objects: list[dict[str, Any]] = (rows := without_ids(rows)).to_pylist()
    for field in rows.schema:
        if pa.types.is_floating(field.type) and not pc.all(pc.is_finite(rows[field.name])).as_py():
            for one in objects:
                if (value := one[field.name]) is not None and not math.isfinite(value):
                    one[field.name] = _NOT_FINITE[str(value)]
    return objects
