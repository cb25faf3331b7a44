"""What flows along an arrow."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from narrows.algorithms.pipelines.progress import Progress
from narrows.model.batch import TIME_TYPE
from narrows.model.names import INTERNAL_PREFIX, TIME
from narrows.model.pipelines import CHANGE, KEPT
from narrows_analytics.messages import ID

Integers = npt.NDArray[np.int64]
Hashes = npt.NDArray[np.uint64]
Mask = npt.NDArray[np.bool_]

KEY, AT = f"{INTERNAL_PREFIX} key", f"{INTERNAL_PREFIX} at"
"""A hash of a row's `by` columns, and its position among windows."""

CARRIED = pa.schema([(TIME, TIME_TYPE), (ID, pa.uint64()), (KEPT, pa.float64())])
"""The first columns of every batch."""
KEY_FIELD, AT_FIELD = pa.field(KEY, pa.uint64()), pa.field(AT, pa.int64())
NO_RETRACTIONS = pa.schema(list(CARRIED)[:2]).empty_table()


class Batch(NamedTuple):
    rows: pa.Table
    retracted: pa.Table = NO_RETRACTIONS
    """The times and ids of earlier rows. They go before `rows` come, and may name no row at all."""
    progress: Progress = Progress()


def retractions(rows: pa.Table) -> pa.Table:
    return rows.select([TIME, ID])


def netted(rows: pa.Table, is_retraction: np.ndarray) -> tuple[pa.Table, pa.Table]:
    """Of a log of changes: the rows that are not taken back later in it, and the retractions."""
    if not is_retraction.any():
        return rows, retractions(rows[:0])
    distinct, codes = np.unique(hashes(rows), return_inverse=True)
    last = np.full(len(distinct), -1)
    np.maximum.at(last, codes[is_retraction], np.flatnonzero(is_retraction))
    return rows.filter(np.arange(len(rows)) > last[codes]), retractions(rows.filter(is_retraction))


def as_log(retracted: pa.Table, rows: pa.Table) -> pa.Table:
    """Unless the rows have a CHANGE of their own, it is 1. The retractions come first, with -1."""
    if CHANGE not in rows.column_names:
        rows = rows.append_column(CHANGE, pa.repeat(1, len(rows)))
    retracted = retracted.append_column(CHANGE, pa.repeat(-1, len(retracted)))
    return joined([conformed(retracted, rows.schema), rows])


def visible(schema: pa.Schema) -> list[str]:
    return [name for name in schema.names if not name.startswith(INTERNAL_PREFIX)]


def narrowed(schema: pa.Schema, names: Iterable[str]) -> pa.Schema:
    wanted = {*CARRIED.names, *names}
    return pa.schema(field for field in schema if field.name in wanted)


def conformed(rows: pa.Table, schema: pa.Schema, *, safe: bool = False) -> pa.Table:
    """With just these columns. Those that it lacks are NULL."""
    if rows.schema == schema:
        return rows
    present = set(rows.column_names)
    columns = [
        rows[f.name].cast(f.type, safe=safe) if f.name in present else pa.nulls(len(rows), f.type)
        for f in schema
    ]
    return pa.table(columns, schema=schema)


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    filled = [table for table in tables if len(table)] or tables[:1]
    return filled[0] if len(filled) == 1 else pa.concat_tables(filled)


def with_kept(rows: pa.Table, shares: npt.NDArray[np.float64]) -> pa.Table:
    return rows.set_column(rows.column_names.index(KEPT), KEPT, pa.array(shares))


def integers(rows: pa.Table, name: str = TIME) -> Integers:
    return np.asarray(rows[name].cast(pa.int64()))


def hashes(rows: pa.Table, name: str = ID) -> Hashes:
    return np.asarray(rows[name], np.uint64)


def microseconds(seconds: float) -> int:
    return round(seconds * 10**6)
