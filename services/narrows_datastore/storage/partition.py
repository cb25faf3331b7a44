"""Partitions: immutable, sorted, plain Parquet files, and what the catalog says of each."""

import hashlib
import math
from collections.abc import Collection
from functools import lru_cache
from operator import attrgetter
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel

from narrows.model.batch import NANOS_TYPE, column_type
from narrows.model.coverage import Ranges
from narrows.model.names import SEQ, TIME
from narrows.model.schema import ColumnType, StreamSchema
from narrows_datastore.storage.summary import LAST_TIME, Summary
from narrows_datastore.storage.tables import Integers, integers, key_order, spans_of

PARTITIONS = "partitions"
"""Their folder, in the datastore's."""

_ROW_GROUP_ROWS = 65_536
_TRIAL_ROWS = 4096
_MAX_SPANS = 8
_MIN_GAP_US = 3_600_000_000
_MAX_STATISTIC_CHARS = 64

Extreme = int | float | str | None
Spans = tuple[tuple[int, int], ...]
_Type = ColumnType | Literal["SMALLINT", "HUGEINT", "BLOB"]
_Columns = tuple[tuple[str, _Type], ...]
_OTHER_TYPES: dict[pa.DataType, _Type] = {
    NANOS_TYPE: "SMALLINT",
    pa.decimal128(38): "HUGEINT",
    pa.binary(): "BLOB",
}


class Contents(BaseModel, frozen=True):
    """What a Parquet file holds, whatever it is called and wherever it is."""

    rows: int
    size: int
    decoded_size: int
    sha256: str
    columns: _Columns
    """Names and types, in the file's order. A column without any value is left out."""
    spans: Spans
    """Ranges of microseconds that hold every row. There are several, so that a few rows with a
    wrong clock do not make the file match every query."""
    extremes: dict[str, tuple[Extreme, Extreme]]
    """The least and greatest value of each column of numbers or text; None where unbounded."""
    sizes: tuple[int, ...] = ()
    """What each of `columns` takes in the file."""
    summary: Summary | None = None
    """If its rows stand for others. `spans` are then of those, and it has no `extremes`."""


class Partition(BaseModel, frozen=True):
    """Every live row of the commits in `ranges`, and no other row."""

    file: str
    ranges: Ranges
    contents: Contents

    @property
    def summary(self) -> Summary | None:
        return self.contents.summary

    @property
    def width_s(self) -> int:
        """0 for raw rows."""
        return self.summary.width_s if self.summary else 0

    def __hash__(self) -> int:
        return hash(self.file)


Outline = tuple[str, Ranges, tuple[object, ...]]
"""A partition without its columns' extremes and sizes, in plain values."""

_OUTLINED = ("columns", "rows", "size", "decoded_size", "sha256", "spans", "summary")
_other_values = attrgetter(*_OUTLINED[1:])


def outline(partition: Partition) -> Outline:
    contents = partition.contents
    return partition.file, partition.ranges, (_shared(contents.columns), *_other_values(contents))


def from_outline(outlined: Outline) -> Partition:
    file, ranges, values = outlined
    contents: dict[str, Any] = dict(zip(_OUTLINED, values, strict=True), extremes={})
    return Partition.model_construct(
        file=file, ranges=ranges, contents=Contents.model_construct(None, **contents)
    )


@lru_cache(maxsize=256)
def _shared(columns: _Columns) -> _Columns:
    """One object for equal ones, which is then pickled once."""
    return columns


def encode(
    schema: StreamSchema,
    table: pa.Table,
    summary: Summary | None = None,
    order: Integers | None = None,
) -> tuple[Contents, memoryview]:
    """Sort `table` by tags and time, which is `order` if given, and make a Parquet file of it."""
    kept = [
        name
        for name, values in zip(table.column_names, table.columns, strict=True)
        if name in (TIME, SEQ) or values.null_count < len(table)
    ]
    table = table.select(kept)
    table = table.take(key_order(schema, table)[0] if order is None else order)
    content = _write(table, _choose_encodings(table))
    return _describe(table, content, summary), memoryview(content)


def time_spans(times: Integers) -> Spans:
    return spans_of(times, _MAX_SPANS, _MIN_GAP_US)


def spans_in(rows: pa.Table, summary: Summary | None) -> Spans:
    """Of the rows, or of those that they summarise."""
    if summary is None or not len(rows):
        return time_spans(integers(rows, TIME))
    ends = np.append(integers(rows, TIME), integers(rows, LAST_TIME))
    return spans_of(ends, _MAX_SPANS, max(_MIN_GAP_US, summary.width_s * 10**6))


def _describe(table: pa.Table, content: pa.Buffer, summary: Summary | None) -> Contents:
    columns: _Columns = tuple((field.name, _type(field.type)) for field in table.schema)
    metadata = pq.read_metadata(pa.BufferReader(content))
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    return Contents(
        rows=len(table),
        size=len(content),
        decoded_size=table.nbytes,
        sha256=hashlib.sha256(content).hexdigest(),
        columns=columns,
        spans=spans_in(table, summary),
        extremes={
            name: _extremes(table[name])
            for name, kind in columns
            if kind in ("BIGINT", "UBIGINT", "DOUBLE", "VARCHAR") and name != SEQ and not summary
        },
        sizes=tuple(
            sum(group.column(number).total_compressed_size for group in groups)
            for number in range(len(columns))
        ),
        summary=summary,
    )


def _type(stored: pa.DataType) -> _Type:
    plain = stored.value_type if pa.types.is_dictionary(stored) else stored
    return _OTHER_TYPES.get(plain) or column_type(plain)


def decode(source: pa.NativeFile, columns: Collection[str] | None = None) -> pa.Table:
    """Read a partition's file, or those of `columns` that it has. Text is dictionary-encoded."""
    metadata = pq.read_metadata(source)
    names = metadata.schema.names
    wanted = [index for index, name in enumerate(names) if columns is None or name in columns]
    with pq.ParquetFile(source, metadata=metadata, read_dictionary=wanted) as file:
        # By index, because a name with a dot in it would be taken for a path.
        return file.reader.read_all(column_indices=wanted, use_threads=False)


def _choose_encodings(table: pa.Table) -> dict[str, str]:
    """For each column the encoding that makes a sample smallest; absent means a dictionary."""
    sample = table.slice(max(0, len(table) - _TRIAL_ROWS) // 2, _TRIAL_ROWS)
    floats = [field.name for field in table.schema if pa.types.is_floating(field.type)]
    chosen = {
        field.name: "DELTA_BINARY_PACKED"
        for field in table.schema
        if pa.types.is_integer(field.type) or pa.types.is_timestamp(field.type)
    }
    if floats and len(table):
        sizes = {}
        for encoding in ("PLAIN", "BYTE_STREAM_SPLIT", ""):
            trial = _write(
                sample.select(floats), dict.fromkeys(floats if encoding else (), encoding)
            )
            group = pq.read_metadata(pa.BufferReader(trial)).row_group(0)
            sizes[encoding] = [group.column(i).total_compressed_size for i in range(len(floats))]
        for index, name in enumerate(floats):
            if best := min(sizes, key=lambda encoding: sizes[encoding][index]):
                chosen[name] = best
    return chosen


def _write(table: pa.Table, encodings: dict[str, str]) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=_ROW_GROUP_ROWS,
        compression="zstd",
        use_dictionary=[name for name in table.column_names if name not in encodings],
        column_encoding=encodings or None,
        write_page_checksum=True,
        store_schema=False,
    )
    return sink.getvalue()


def _extremes(values: pa.ChunkedArray) -> tuple[Extreme, Extreme]:
    if pa.types.is_dictionary(values.type):
        values = pc.unique(values).dictionary_decode()
    least, most = (_bounded(value) for value in pc.min_max(values).as_py().values())
    # SQL orders NaN above every number, and Arrow leaves it out.
    if pa.types.is_floating(values.type) and pc.any(pc.is_nan(values)).as_py():
        most = None
    return least, most


def _bounded(value: Extreme) -> Extreme:
    if isinstance(value, str):
        return value if len(value) <= _MAX_STATISTIC_CHARS else None
    return value if value is not None and math.isfinite(value) else None
