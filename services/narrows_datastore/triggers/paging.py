"""Reads a stream's next rows, in a time that does not grow with its unsealed ones."""

from dataclasses import replace
from typing import NamedTuple
from weakref import finalize

import pyarrow as pa

from narrows.model.coverage import Position
from narrows.model.names import SEQ, TIME
from narrows_datastore.storage.feed import changes
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.head import Head
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import integers

_PAGE_ROWS = 20_000


class _Extent(NamedTuple):
    last_seq: int
    earliest: int
    latest: int


class Pager:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._extents: dict[int, _Extent] = {}
        """By the `id` of a chunk's table, for as long as that lives."""

    def after(self, stream: Stream, position: Position | None) -> tuple[pa.Table, Position]:
        """As the change feed gives them. It blocks, and the files must be pinned."""
        if position and stream.sealed_seq <= position.seq:
            stream = replace(stream, head=self._near(stream, position.seq))
        rows, reached = changes(stream, self._files, position, _PAGE_ROWS)
        return rows.drop_columns(SEQ).combine_chunks(), reached

    def _near(self, stream: Stream, seq: int) -> Head:
        """The chunks after `seq`, and those that hold rows which they could overwrite."""
        chunks = [(chunk, self._extent(chunk.table)) for chunk in stream.head.chunks]
        new = [extent for _, extent in chunks if extent.last_seq > seq]
        if not new:
            return Head()
        earliest, latest = min(one.earliest for one in new), max(one.latest for one in new)
        merges = stream.schema.identity == "series"
        near = tuple(
            chunk
            for chunk, one in chunks
            if one.last_seq > seq or (merges and one.earliest <= latest and one.latest >= earliest)
        )
        return Head(near, sum(len(one.table) for one in near), sum(one.size for one in near))

    def _extent(self, table: pa.Table) -> _Extent:
        if (extent := self._extents.get(id(table))) is None:
            times = integers(table, TIME)
            extent = _Extent(table[SEQ][-1].as_py(), int(times.min()), int(times.max()))
            self._extents[id(table)] = extent
            finalize(table, self._extents.pop, id(table))
        return extent
