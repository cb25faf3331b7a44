"""Turning heads into partitions, and small partitions into larger ones.

Each step writes its files, commits to the catalog, and only then shows readers the change. A crash
at any point leaves either the state before the step or the state after it.
"""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa

from narrows.model.coverage import Ranges
from narrows.model.errors import Unavailable
from narrows_datastore.storage.compaction import run_to_merge
from narrows_datastore.storage.overwrites import resolve
from narrows_datastore.storage.partition import Partition, encode
from narrows_datastore.storage.store import Store
from narrows_datastore.storage.stream import Stream, with_overwrites
from narrows_datastore.storage.tables import Integers, concat

MAX_LOG_SEGMENTS = 16


class Sealer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.RLock()
        self._stopped = False

    def due(self) -> list[str]:
        """The streams to seal now: full or old ones, and the largest if memory is short."""
        store, settings = self._store, self._store.settings
        waiting = {key: stream for key, stream in store.streams.items() if stream.head.rows}
        too_old = time.monotonic() - settings.seal_after_s
        too_far_back = store.newest_segment - MAX_LOG_SEGMENTS
        excess = store.open_bytes - settings.max_open_bytes // 2
        due = []
        for key, stream in sorted(waiting.items(), key=lambda item: -item[1].head.size):
            oldest = stream.head.chunks[0]
            full = stream.head.rows >= stream.partition_rows(settings.partition_rows)
            if (
                full
                or excess > 0
                or oldest.since <= too_old
                or min(oldest.segments) <= too_far_back
            ):
                due.append(key)
                excess -= stream.head.size
        return due

    def flush(self, key: str) -> None:
        """Seal every row that the stream has committed by now."""
        seq = self._store.streams[key].seq
        while self._store.streams[key].sealed_seq < seq:
            self.seal(key)

    def seal(self, key: str) -> bool:
        """Seal the head's oldest commits, up to a partition's worth, and say if there were any."""
        store = self._store
        with self.step() as written:
            stream = store.streams[key]
            if not stream.head.rows:
                return False
            upto = stream.head.seq_at_row(stream.partition_rows(store.settings.partition_rows))
            head = stream.head.table(stream.schema, upto)
            resolved = resolve(stream.schema, head, stream.partitions, store.files)

            overwritten = stream.partitions.named(resolved.superseded)
            for old in overwritten:
                rows = concat(stream.schema, [store.files.read(old)])
                keep = np.delete(np.arange(len(rows)), resolved.superseded[old.file])
                written += self._write(stream, rows.take(keep), old.ranges)
            # Commits that left no rows join the next partition, so ranges stay contiguous.
            last = stream.partitions[-1].ranges[-1][1] if stream.partitions else 0
            first = max(last, stream.aged.placed) + 1
            written += self._write(stream, resolved.table, Ranges([(first, upto)]), resolved.order)

            overwrites = with_overwrites(stream.overwrites, resolved.overwrites)
            state = replace(stream, sealed_seq=upto, overwrites=overwrites).sealed
            with store.catalog.transaction() as db:
                db.execute("REPLACE INTO streams VALUES (?, ?)", (key, state.model_dump_json()))
                store.receipts.save(db, key, upto)
                store.receipts.expire_keys(db, store.settings.idempotency_window_s)
                swap(db, key, overwritten, written)
            partitions = stream.swapped(overwritten, written).partitions
            store.update(
                key,
                lambda now: replace(
                    now,
                    sealed_seq=upto,
                    overwrites=overwrites,
                    partitions=partitions,
                    head=now.head.after(upto),
                ),
            )
            store.receipts.release(key, upto)
            store.files.retire(old.file for old in overwritten)
        store.trim_log()
        store.latest.sealed(stream, resolved.table, upto)
        return True

    def compact(self, key: str) -> bool:
        """Merge one run of small partitions, and say whether there was one."""
        store = self._store
        with self.step() as written:
            stream = store.streams[key]
            max_rows = stream.partition_rows(store.settings.partition_rows)
            runs = (block.derived(run_to_merge, max_rows) for block in stream.partitions.blocks)
            if not (small := next(filter(None, runs), None)):
                return False
            rows = concat(stream.schema, [store.files.read(p) for p in small])
            elsewhere = Ranges.union([stream.aged.handed, *(p.ranges for p in stream.summaries)])
            between = Ranges([(small[0].ranges[0][0], small[-1].ranges[-1][1])]) - elsewhere
            ranges = Ranges.union([between, *(p.ranges for p in small)])
            written += self._write(stream, rows, ranges)
            with store.catalog.transaction() as db:
                swap(db, key, small, written)
            partitions = stream.swapped(small, written).partitions
            store.update(key, lambda now: replace(now, partitions=partitions))
            store.files.retire(old.file for old in small)
        return True

    def stop(self) -> None:
        """Wait for the step under way. Any later one raises Unavailable."""
        with self._lock:
            self._stopped = True

    @contextmanager
    def step(self) -> Iterator[list[Partition]]:
        """One step at a time. If the disk refuses it, the files that it wrote are removed."""
        written: list[Partition] = []
        with self._lock:
            if self._stopped:
                raise Unavailable("The datastore is stopping. Try again shortly.")
            try:
                yield written
            except Unavailable:
                self._store.files.retire(partition.file for partition in written)
                raise

    def _write(
        self, stream: Stream, rows: pa.Table, ranges: Ranges, order: Integers | None = None
    ) -> list[Partition]:
        if not len(rows):
            return []
        contents, content = encode(stream.schema, rows, order=order)
        return [Partition(file=self._store.files.add(content), ranges=ranges, contents=contents)]


def swap(
    db: sqlite3.Connection, key: str, old: Sequence[Partition], new: Sequence[Partition]
) -> None:
    db.executemany("DELETE FROM partitions WHERE file = ?", [(p.file,) for p in old])
    db.executemany(
        "INSERT INTO partitions VALUES (?, ?, ?)", [(p.file, key, p.model_dump_json()) for p in new]
    )
