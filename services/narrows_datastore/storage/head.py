"""The head of a stream: its committed rows that are not yet in a partition."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from narrows.model.names import SEQ
from narrows.model.schema import StreamSchema
from narrows_datastore.storage.tables import concat, integers

# One-row writes would otherwise leave a table each, which costs far more than the row.
_SMALL_ROWS = 2048
_MAX_SMALL_CHUNKS = 32


class Chunk(NamedTuple):
    table: pa.Table
    segments: frozenset[int]
    """The log segments that hold these rows."""
    since: float
    size: int


@dataclass(frozen=True)
class Head:
    """Immutable, so that a snapshot is a reference. Rows are in commit order, with `_seq`."""

    chunks: tuple[Chunk, ...] = ()
    rows: int = 0
    size: int = 0

    def plus(self, schema: StreamSchema, table: pa.Table, segment: int, now: float) -> "Head":
        chunks = (*self.chunks, Chunk(table, frozenset([segment]), now, table.nbytes))
        tail = chunks[-_MAX_SMALL_CHUNKS:]
        if len(tail) < _MAX_SMALL_CHUNKS or any(len(c.table) >= _SMALL_ROWS for c in tail):
            return Head(chunks, self.rows + len(table), self.size + chunks[-1].size)
        joined = concat(schema, [c.table for c in tail]).unify_dictionaries().combine_chunks()
        segments = frozenset(segment for chunk in tail for segment in chunk.segments)
        return _of((*chunks[: -len(tail)], Chunk(joined, segments, tail[0].since, joined.nbytes)))

    def table(self, schema: StreamSchema, upto: int | None = None) -> pa.Table:
        tables = [chunk.table for chunk in self.chunks]
        if upto is not None:
            tables = [part for table in tables if len(part := table[: _rows_upto(table, upto)])]
        return concat(schema, tables)

    def seq_at_row(self, row: int) -> int:
        """The commit that holds the `row`-th row, or the last commit."""
        for chunk in self.chunks:
            if row <= len(chunk.table):
                return int(chunk.table[SEQ][row - 1].as_py())
            row -= len(chunk.table)
        return int(self.chunks[-1].table[SEQ][-1].as_py())

    def after(self, seq: int) -> "Head":
        rest = [(chunk, chunk.table[_rows_upto(chunk.table, seq) :]) for chunk in self.chunks]
        return _of(tuple(c._replace(table=part, size=part.nbytes) for c, part in rest if len(part)))


def _of(chunks: tuple[Chunk, ...]) -> Head:
    return Head(chunks, sum(len(c.table) for c in chunks), sum(c.size for c in chunks))


def _rows_upto(table: pa.Table, seq: int) -> int:
    return int(np.searchsorted(integers(table, SEQ), seq, side="right"))
