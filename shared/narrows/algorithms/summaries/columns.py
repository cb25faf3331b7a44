"""What aggregators share: reading their input, checking settings, and storing a table."""

from typing import TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from narrows.algorithms.ipc_size import buffer_sizes, check_texts
from narrows.model.errors import BadInput
from narrows.model.wording import counted

Floats = npt.NDArray[np.float64]
Integers = npt.NDArray[np.int64]
N = TypeVar("N", int, float)

_IPC = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 12))
_MAX_ZSTD_RATIO = 2**15


def within(name: str, value: N, least: N, most: N) -> N:
    """An integer's limits admit only integers."""
    if not isinstance(value, int | type(least)) or not least <= value <= most:
        raise ValueError(f"{name} must be a number from {least} to {most}")
    return value


def expect(rows: pa.Table, what: str, least: int, most: int | None = None) -> None:
    if not least <= (count := rows.num_columns) <= (most or least):
        given = counted(count, "column")
        raise BadInput(f"The aggregator takes {what}, and not {given}.", columns=count)


def numbers(column: pa.ChunkedArray) -> Floats:
    """NULL becomes NaN."""
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null
    if not any(check(column.type) for check in checks):
        raise BadInput(f"The aggregator takes numbers, and not {column.type}.")
    return np.array(column.cast(pa.float64(), safe=False), np.float64)


def finite_numbers(rows: pa.Table) -> Floats:
    expect(rows, "one column of numbers", 1)
    return (values := numbers(rows[0]))[np.isfinite(values)]


def texts(column: pa.ChunkedArray) -> pa.Array:
    try:
        return column.cast(pa.string()).combine_chunks()
    except pa.ArrowException:
        raise BadInput(f"The aggregator takes text, and not {column.type}. Cast it.") from None


def weights(rows: pa.Table, place: int) -> Floats:
    """The column at that place, or 1 for each row if there is none. NULL weighs nothing."""
    if rows.num_columns <= place:
        return np.ones(len(rows))
    found = np.where(rows[place].is_null(), 0, numbers(rows[place]))
    if not (np.isfinite(found) & (found >= 0)).all():
        raise BadInput("A weight is negative or not finite. Filter out such rows.")
    return found


def common_width(one: N, other: N) -> N:
    """The wider, of which bins of the narrower must be whole parts."""
    ratio = max(one, other) / min(one, other)
    if abs(ratio - round(ratio)) > 1e-9:
        raise BadInput(f"Bins of {one:g} and of {other:g} do not merge. Use a multiple.")
    return max(one, other)


def stored(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=_IPC) as writer:
        writer.write_table(table.combine_chunks())
    return bytes(sink.getvalue())


def restored(content: bytes, last: pa.Schema) -> pa.Table:
    """Raises ValueError, or one of its like, unless it is sound and its columns end as `last`."""
    if sum(buffer_sizes(content)) > _MAX_ZSTD_RATIO * len(content):
        raise ValueError("its table states a size that it cannot have")
    table = pa.ipc.open_stream(content).read_all()
    table.validate(full=True)
    check_texts(table.schema)
    if list(table.schema)[-len(last) :] != list(last):
        raise ValueError("its table has other columns")
    return table
