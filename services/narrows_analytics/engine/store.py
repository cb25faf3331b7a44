"""A box's state: rows in immutable chunks, so that a checkpoint writes only those that are new."""

import secrets
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from narrows.algorithms.pipelines.progress import EVER, NEVER
from narrows.model.names import TIME
from narrows_analytics.engine.batch import Mask, conformed, hashes, integers, joined

_CHUNK_ROWS = 32_768


class Chunk(NamedTuple):
    name: str
    rows: pa.Table
    first: int
    last: int
    size: int


class Store:
    """Ranges are inclusive, and of the column `by`."""

    def __init__(self, schema: pa.Schema, by: str = TIME, *, lenient: bool = False) -> None:
        """If `lenient`, a column that an update adds may be NULL in the rows that are held."""
        self.schema = schema
        self.lenient = lenient
        self.chunks: list[Chunk] = []
        self._by = by
        self._empty = schema.empty_table()

    def add(self, rows: pa.Table) -> None:
        if len(rows := conformed(rows, self.schema)):
            # Like a binary counter, so that a row is copied only a few times.
            while self.chunks and len(self.chunks[-1].rows) <= len(rows) < _CHUNK_ROWS:
                rows = joined([self.chunks.pop().rows, rows])
            self.chunks.append(self.chunk_of(rows))

    def chunk_of(self, rows: pa.Table, name: str = "") -> Chunk:
        rows, at = rows.combine_chunks(), integers(rows, self._by)
        return Chunk(name or secrets.token_hex(8), rows, int(at.min()), int(at.max()), rows.nbytes)

    def near(self, first: int = NEVER, last: int = EVER) -> pa.Table:
        """The rows in this range, and perhaps others."""
        meeting = (one.rows for one in self.chunks if one.first <= last and first <= one.last)
        return joined([self._empty, *meeting])

    def take(
        self, picks: Callable[[pa.Table], Mask], first: int = NEVER, last: int = EVER
    ) -> pa.Table:
        """Remove and return the rows that are picked, all of which lie in this range."""
        taken, kept = [self._empty], []
        for one in self.chunks:
            if one.first <= last and first <= one.last and (picked := picks(one.rows)).any():
                taken.append(one.rows.filter(picked))
                kept += [] if picked.all() else [self.chunk_of(one.rows.filter(~picked))]
            else:
                kept.append(one)
        self.chunks = kept
        return joined(taken)

    def retract(self, retracted: pa.Table, horizon: int) -> pa.Table:
        """Remove and return those rows, but for any before the horizon."""
        times = integers(retracted)
        if not (self.chunks and (in_time := times >= horizon).any()):
            return self._empty
        ids, first, last = hashes(retracted)[in_time], times[in_time].min(), times.max()

        def picks(rows: pa.Table) -> Mask:
            picked: Mask = (first <= (at := integers(rows))) & (at <= last)
            picked[picked] = np.isin(hashes(rows)[picked], ids)
            return picked

        return self.take(picks, first, last)

    def expire(self, before: int, slack: int) -> pa.Table:
        """Remove and return rows before this. Some may stay `slack` longer, to spare a rewrite."""
        gone = [one.rows for one in self.chunks if one.last < before]
        self.chunks = [one for one in self.chunks if one.last >= before]
        stale = self.take(lambda rows: integers(rows, self._by) < before, last=before - slack - 1)
        return joined([stale, *gone])
