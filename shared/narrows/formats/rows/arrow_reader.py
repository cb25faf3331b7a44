"""Arrow IPC and Parquet, validated and measured before they are expanded."""

import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.algorithms.ipc_size import FILE_MAGIC, buffer_sizes, check_texts
from narrows.formats.rows.cells import Budget, Cells, check_distinct
from narrows.formats.rows.parquet_deltas import check_lengths
from narrows.formats.rows.parquet_size import column_chunks
from narrows.model.errors import BadInput

_CHUNK_CELLS = 1 << 18
_MAX_DIGITS = {32: 9, 64: 18, 128: 38, 256: 76}
_SINGLE_VALUES = (
    pa.types.is_null,
    pa.types.is_boolean,
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal,
    pa.types.is_string,
    pa.types.is_large_string,
    pa.types.is_string_view,
    pa.types.is_timestamp,
    pa.types.is_date,
    pa.types.is_time,
)


def read_ipc(body: bytes, budget: Budget) -> Iterator[Cells]:
    """The rows of an IPC stream or file."""
    with _damage("Arrow IPC"):
        size = 0
        for message_size in buffer_sizes(body):
            size += message_size
            budget.check(size)
        reader = _open_ipc(body)
        _check_schema(reader.schema)
        table = reader.read_all()
        budget.check_cells(len(table), table.num_columns)
        yield from _cells(table.to_batches(), budget)


def read_parquet(
    source: Any, budget: Budget | None = None, drops: Callable[[str], bool] = lambda _: False
) -> Iterator[Cells]:
    """The rows of a seekable Parquet file, without the columns that `drops` picks."""
    import pyarrow.parquet as pq  # A site that is sent no Parquet is spared the memory.

    with _damage("Parquet"):
        file = pq.ParquetFile(source)
        metadata, stored = file.metadata, file.schema_arrow
        schema = pa.schema(field for field in stored if not drops(field.name))
        _check_schema(schema)
        rows = max(1, _CHUNK_CELLS // max(1, len(schema)))
        coded: list[str] = []
        if budget:
            body = source.read_at(source.size(), 0)
            coded, rows = _plan_within(budget, body, metadata, schema, rows)
        file = pq.ParquetFile(
            source, metadata=metadata, read_dictionary=coded, buffer_size=1 << 16, pre_buffer=False
        )
        columns = schema.names if len(schema) < len(stored) else None
        yield from _cells(file.iter_batches(rows, columns=columns, use_threads=False), budget)


def parquet_rows(source: Any) -> int:
    import pyarrow.parquet as pq

    with _damage("Parquet"):
        return int(pq.read_metadata(source).num_rows)


def no_rows(body: bytes, *, parquet: bool) -> Cells:
    """The columns of a body that has been read, and found to have no rows."""
    import pyarrow.parquet as pq

    schema = pq.read_schema(pa.BufferReader(body)) if parquet else _open_ipc(body).schema
    columns = {field.name: _expand(pa.nulls(0, field.type)) for field in schema}
    return Cells(columns, np.zeros(0, np.int64), unit="row")


def _open_ipc(body: bytes) -> Any:
    opener = pa.ipc.open_file if body.startswith(FILE_MAGIC) else pa.ipc.open_stream
    return opener(body, options=pa.ipc.IpcReadOptions(use_threads=False))


def _plan_within(
    budget: Budget, body: bytes, metadata: Any, schema: pa.Schema, rows: int
) -> tuple[list[str], int]:
    """The text columns to read as dictionaries, and how many rows are safe to read at once."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    budget.check_cells(sum(max(0, group.num_rows) for group in groups), len(schema))
    size, largest, as_deltas = 0, Counter[int](), set()
    for chunk in column_chunks(body):
        budget.check(size := size + chunk.size)
        largest[chunk.column] = max(largest[chunk.column], chunk.size)
        if chunk.delta_text:
            optional = metadata.schema.column(chunk.column).max_definition_level > 0
            check_lengths(body, chunk, optional=optional)
            as_deltas.add(chunk.column)
    coded, longest_row = [], 1
    for at, name in enumerate(schema.names):
        if metadata.schema.column(at).physical_type != "BYTE_ARRAY":
            continue
        if at in as_deltas:
            # Arrow cannot keep these coded, and each value may repeat the whole one before it.
            longest_row += largest[at]
        else:
            coded.append(name)
    return coded, max(1, min(rows, budget.max_bytes // longest_row))


@contextmanager
def _damage(kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, EOFError, LookupError, ValueError, struct.error) as error:
        reason = " ".join(str(error).split())[:200]
        raise BadInput(f"This is not whole, valid {kind}: {reason!r}. Write it again.") from None


def _check_schema(schema: pa.Schema) -> None:
    check_texts(schema)
    check_distinct(schema.names)
    for field in schema:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if pa.types.is_decimal(kind) and abs(kind.scale) > _MAX_DIGITS[kind.bit_width]:
            raise ValueError(f"the scale of {field.name} is out of range")
        if not any(test(kind) for test in _SINGLE_VALUES):
            remedy = (
                "Flatten it into columns, or write it as JSON text."
                if pa.types.is_nested(kind)
                else "Cast it to a number or to text, such as base64 for bytes."
            )
            raise BadInput(
                f"The column {field.name!r} has the type {str(kind)[:80]!r}, which a stream "
                f"cannot hold. {remedy}",
                column=field.name,
            )


def _cells(batches: Iterable[pa.RecordBatch], budget: Budget | None) -> Iterator[Cells]:
    row = 1
    for batch in batches:
        if not len(batch):
            continue
        batch.validate(full=True)
        if budget:
            budget.spend(sum(map(_expanded_size, batch.columns)))
        columns = dict(zip(batch.schema.names, map(_expand, batch.columns), strict=True))
        yield Cells(columns, np.arange(row, row + len(batch)), unit="row")
        row += len(batch)


def _expanded_size(array: pa.Array) -> int:
    """Dictionaries and views can repeat one long text in every row."""
    if pa.types.is_dictionary(array.type):
        lengths = _text_lengths(array.dictionary)
        lengths = None if lengths is None else lengths.take(array.indices)
    else:
        lengths = _text_lengths(array)
    if lengths is None:
        return len(array) * Budget.CELL_BYTES
    return int(pc.sum(lengths).as_py() or 0) + 4 * len(array)


def _text_lengths(array: pa.Array) -> pa.Array | None:
    if pa.types.is_string_view(array.type) and len(array):
        views = np.frombuffer(array.buffers()[1], np.uint32, 4 * len(array), 16 * array.offset)
        return pa.array(views[::4], mask=array.is_null().to_numpy(zero_copy_only=False))
    is_text = pa.types.is_string(array.type) or pa.types.is_large_string(array.type)
    return pc.binary_length(array) if is_text else None


def _expand(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        if pa.types.is_string_view(array.type.value_type):
            # Arrow cannot take from views, and a cast would expand the unused ones too.
            used = pc.unique(array.indices).drop_null()
            words = pa.array([array.dictionary[at].as_py() for at in used.to_pylist()], pa.string())
            return words.take(pc.index_in(array.indices, used))
        array = array.dictionary_decode()
    as_text = (pa.types.is_large_string, pa.types.is_string_view, pa.types.is_time)
    return array.cast(pa.string()) if any(test(array.type) for test in as_text) else array
