"""An answer's Arrow types, as those that frames are good at. Imported when one is made."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from narrows.model.errors import BadInput

_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_DAY_US = 86_400 * 10**6
_MAX_DAYS = 100_000_000


def everyday(table: pa.Table) -> pa.Table:
    """Sums of integers as integers, and intervals as durations, wherever that changes no value."""
    return pa.Table.from_arrays(list(map(_everyday, table.columns)), names=table.column_names)


def nullable_dtype(kind: pa.DataType) -> Any:
    """For pandas, which would otherwise round integers to floats to hold a NULL."""
    import pandas

    if pa.types.is_integer(kind):
        return pandas.api.types.pandas_dtype(str(kind).replace("int", "Int").replace("u", "U"))
    return pandas.BooleanDtype() if pa.types.is_boolean(kind) else None


def check_distinct(table: pa.Table) -> pa.Table:
    names = table.column_names
    if twice := [name for name in names if names.count(name) > 1]:
        raise BadInput(f"The answer has two columns named {twice[0]!r}. Rename one with AS.")
    return table


def check_for_polars(table: pa.Table) -> pa.Table:
    for column in table.schema:
        if "interval" in str(column.type).replace(":", " ").replace("_", " ").split():
            raise BadInput(
                f"Polars has no type for the intervals in {column.name!r}, which have months or "
                "are nested. Convert them in SQL, as with epoch()."
            )
    return check_distinct(table)


def _everyday(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    if column.type == pa.decimal128(38, 0):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    elif pa.types.is_interval(column.type):
        whole = column.combine_chunks()
        content = whole.buffers()[1] or b""
        parts = np.frombuffer(content, _INTERVAL, len(whole), whole.offset * _INTERVAL.itemsize)
        is_null = np.asarray(whole.is_null())
        days = parts["days"].astype(np.int64)
        if (is_null | ((parts["months"] == 0) & (abs(days) < _MAX_DAYS))).all():
            micros = days * _DAY_US + parts["nanoseconds"] // 1000
            return pa.array(micros, pa.duration("us"), mask=is_null)
    return column
