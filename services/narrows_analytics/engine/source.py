"""Turns pages of a stream's changes into batches."""

from collections.abc import Sequence, Set
from contextlib import suppress

import numpy as np
import pyarrow as pa

from narrows.algorithms.pipelines.progress import NEVER, SKEW_US, EventClock, Progress, Seen
from narrows.formats.ipc import unpack
from narrows.model.boxes import Source
from narrows.model.names import NANOS, SITE, TIME, fold
from narrows.model.pipelines import CHANGE, KEPT
from narrows_analytics.engine.batch import (
    CARRIED,
    NO_RETRACTIONS,
    Batch,
    Hashes,
    Mask,
    conformed,
    hashes,
    integers,
    joined,
    microseconds,
    narrowed,
    netted,
    retractions,
)
from narrows_analytics.engine.identities import hash_of, mixed, salt
from narrows_analytics.engine.operator import Operator, Setting
from narrows_analytics.engine.steps import is_number
from narrows_analytics.messages import ID, Feed, Page
from narrows_analytics.spread.parts import Lane


class Reading(Operator):
    """It has a page in each epoch, and no input."""

    page = Page()
    revises: bool
    reads: pa.Schema

    def needs(self, wanted: Set[str]) -> list[set[str]]:
        return []


class Reader(Reading):
    def __init__(self, setting: Setting, spec: Source, feed: Feed, wanted: Set[str] | None) -> None:
        super().__init__(setting)
        self.shape = spec.source.lower()
        self.revises = feed.series is not None or CHANGE in feed.schema.names
        self._feed, self._salt = feed, salt(self.place)
        self._clock = EventClock(microseconds(spec.delay), microseconds(spec.idle), setting.history)
        own = (f for f in feed.schema if fold(f.name) not in (*CARRIED.names, CHANGE))
        self._site = spec.site if isinstance(spec, Lane) else None
        self.schema = pa.schema([*CARRIED, *[(SITE, pa.string())] * (self._site is not None), *own])
        self._identity = self._naming()
        if wanted is not None:
            self.schema = narrowed(self.schema, wanted)
        needed = {*self.schema.names, *self._identity, CHANGE}
        self.reads = pa.schema(field for field in feed.schema if field.name in needed)
        self._seen: Seen | None = None

    def process(self, batches: Sequence[Batch], before: Progress, now: Progress) -> Batch:
        tables = (self._fitting(unpack(content)) for content in self.page.contents)
        rows = joined([self.reads.empty_table(), *tables])
        times, now_us = integers(rows), microseconds(self.bench.now_s)
        sound = times[times <= now_us + SKEW_US]
        seen = self._seen or Seen(self.values.get("latest", NEVER), 0, before)
        latest, waited = int(sound.max()) if len(sound) else None, microseconds(self.page.waited_s)
        self._seen = self._clock.after(seen, latest, waited, now_us)
        self.values["latest"] = self._seen.latest
        if not len(rows):
            return Batch(self.schema.empty_table(), progress=self._seen.progress)

        has_share = KEPT in rows.column_names and is_number(rows[KEPT].type)
        kept = rows[KEPT].fill_null(1) if has_share else np.ones(len(rows))
        given = dict(zip(rows.column_names, rows.columns, strict=True))
        given |= {SITE: pa.repeat(self._site, len(rows))} if SITE in self.schema.names else {}
        rows, retracted = pa.table(given | {ID: self._ids(rows), KEPT: kept}), NO_RETRACTIONS
        is_gone = _taken_back(rows)
        if self._feed.series is not None:
            # Any row that is not the latest so far may be an overwrite.
            furthest = self.values.get("furthest", NEVER)
            retracted, rows = retractions(rows.filter(times <= furthest)), rows.filter(~is_gone)
            self.values["furthest"] = max(furthest, int(times.max()))
        elif is_gone.any():
            rows, retracted = netted(rows, is_gone)
        return Batch(conformed(rows, self.schema), retracted, self._seen.progress)

    def _fitting(self, rows: pa.Table) -> pa.Table:
        """A connection point may still have rows of an earlier version of its pipeline."""
        if (ID in rows.column_names) == (ID in self.reads.names):
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return conformed(rows, self.reads)
        reason = "They are kept from before the output changed, and no longer fit it."
        self.bench.reject(self.place, reason, rows, each=False)
        return self.reads.empty_table()

    def _naming(self) -> list[str]:
        """The columns that a row's id is made from. Without any, rows are counted."""
        if ID in (names := self._feed.schema.names):
            return [ID]
        if self._feed.series is not None:
            return [name for name in (TIME, NANOS, *self._feed.series) if name in names]
        return [name for name in names if name != CHANGE] if CHANGE in names else []

    def _ids(self, rows: pa.Table) -> Hashes:
        if self._identity == [ID]:
            return hashes(rows) + self._salt
        if self._identity:
            if NANOS in self._identity:  # Rows from before the column appeared must hash alike.
                nanos = np.asarray(rows[NANOS].fill_null(0))
                place = rows.column_names.index(NANOS)
                rows = rows.set_column(place, NANOS, pa.array(nanos, mask=nanos == 0))
            return mixed(hash_of(self.bench, rows, self._identity) + self._salt)
        first = self.values.get("rows", 0)
        self.values["rows"] = first + len(rows)
        return np.arange(first, first + len(rows), dtype=np.uint64) + (self._salt >> np.uint64(1))


def _taken_back(rows: pa.Table) -> Mask:
    """Among the rows that another pipeline has written."""
    if CHANGE in rows.column_names and pa.types.is_integer(rows[CHANGE].type):
        return np.asarray(rows[CHANGE].fill_null(1)) < 1
    return np.zeros(len(rows), bool)
