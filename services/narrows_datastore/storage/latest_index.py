"""One index of latest rows: which rows it keeps, and its form in a file.

Rows are ordered by time, nanoseconds and commit. An overwrite moves a row to a later commit and
empties none of its fields, so the new row displaces the old wherever that was the latest. That
is why an index never has to look back at the rows that it has dropped.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from narrows.model.coverage import Position
from narrows.model.names import NANOS, SEQ, TIME
from narrows_datastore.storage.evolution import Mask
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import Integers, concat, group_codes, integers

MAX_ROWS = 100_000
MAX_BYTES = 64 * 2**20

Keys = tuple[str, ...] | None
"""The sorted names of the columns that make a group. None is every tag, and any that comes."""

_METADATA = b"narrows.latest"
_CHECKSUM_BYTES = 4
_START = Position("", 0)


class _About(BaseModel, frozen=True):
    keys: Keys
    upto: int
    as_of: Position
    too_large: bool
    deleted_at: int = 0


@dataclass(frozen=True)
class Index:
    keys: Keys
    rows: pa.Table | None
    """For each group and column, the latest row with a value. None once they are too many."""
    upto: int = 0
    """The last commit that it covers."""
    as_of: Position = _START
    """It lacks the rows that overwrites had moved on by then, so no earlier snapshot can use it."""
    deleted_at: int = 0
    """It was begun after this deletion, and the next one ends it."""

    @classmethod
    def empty(cls, keys: Keys, stream: Stream) -> Self:
        return cls(keys, concat(stream.schema, []), deleted_at=stream.aged.deleted_at)

    def plus(self, stream: Stream, table: pa.Table, upto: int) -> "Index":
        """With the commits up to `upto`. `table` has their live rows, and may have earlier ones."""
        as_of = stream.position_of(max(upto, stream.sealed_seq, self.as_of.seq))
        given_up = replace(self, rows=None, upto=upto, as_of=as_of)
        if self.rows is None:
            return given_up
        if not (new := integers(table, SEQ) > self.upto).all():
            table = table.filter(new)
        table = concat(stream.schema, [self.rows, table])
        if stream.aged.raw_from is not None:
            table = table.filter(integers(table, TIME) >= stream.aged.raw_from)
        kept = _latest(table, stream.schema.tags if self.keys is None else self.keys)
        if np.count_nonzero(kept) > stream.partition_rows(MAX_ROWS):
            return given_up
        rows = _without_dictionaries(table.filter(kept))
        return replace(given_up, rows=rows) if rows.nbytes <= MAX_BYTES else given_up

    def encode(self) -> bytes:
        rows = pa.table({}) if self.rows is None else self.rows.combine_chunks()
        about = _About(
            keys=self.keys,
            upto=self.upto,
            as_of=self.as_of,
            too_large=self.rows is None,
            deleted_at=self.deleted_at,
        )
        schema = rows.schema.with_metadata({_METADATA: about.model_dump_json()})
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_stream(sink, schema, options=options) as writer:
            writer.write_table(rows)
        body: bytes = sink.getvalue().to_pybytes()
        return body + _checksum(body)

    @classmethod
    def decode(cls, content: bytes) -> Self:
        """Raises ValueError or OSError unless `content` is as `encode` left it."""
        body = memoryview(content)[:-_CHECKSUM_BYTES]
        if _checksum(body) != content[-_CHECKSUM_BYTES:]:
            raise ValueError("its checksum has changed")
        rows = pa.ipc.open_stream(body).read_all()
        about = _About.model_validate_json(rows.schema.metadata[_METADATA])
        rows = None if about.too_large else rows.replace_schema_metadata()
        return cls(about.keys, rows, about.upto, about.as_of, about.deleted_at)


def _latest(table: pa.Table, keys: Sequence[str]) -> Mask:
    """Which rows are, in their group, the latest with a value in some column."""
    kept = np.zeros(len(table), bool)
    if not len(table):
        return kept
    groups = group_codes(table, keys).astype(np.int64)
    numbers = np.arange(len(table))
    order = [integers(table, name) for name in (TIME, NANOS, SEQ) if name in table.column_names]
    order.append(numbers)
    last = _greatest(numbers, groups, order)
    kept[last] = True
    for values in table.columns:
        if 0 < values.null_count < len(table):
            present = np.asarray(values.is_valid())
            lacking = np.zeros(groups.max() + 1, bool)
            lacking[groups[last]] = ~present[last]
            kept[_greatest(np.flatnonzero(present & lacking[groups]), groups, order)] = True
    return kept


def _greatest(rows: Integers, groups: Integers, order: Sequence[Integers]) -> Integers:
    """Of the rows with these numbers, each group's greatest by `order`. No sort is needed."""
    for key in order:
        values, own = key[rows], groups[rows]
        most = np.full(own.max(initial=0) + 1, np.iinfo(np.int64).min)
        np.maximum.at(most, own, values)
        rows = rows[values == most[own]]
    return rows


def _without_dictionaries(table: pa.Table) -> pa.Table:
    """A dictionary would keep the values of the rows that were dropped."""
    return table.cast(
        pa.schema(
            field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
            for field in table.schema
        )
    )


def _checksum(body: bytes | memoryview) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES, "little")
