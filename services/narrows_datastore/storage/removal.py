"""Taking rows out of a stream, and putting their summaries in their place.

A removal is a commit with no row of its own. To replicas it is an overwrite: the commits that lose
rows go stale, and a summary takes the new number. So each row counts once, at every tier.
"""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from narrows.model.coverage import Position, Ranges
from narrows.model.names import SEQ
from narrows.model.schema import StreamSchema
from narrows_datastore.storage.aged import Aged
from narrows_datastore.storage.evolution import Mask
from narrows_datastore.storage.head import Head
from narrows_datastore.storage.partition import Partition, encode
from narrows_datastore.storage.sealer import Sealer, swap
from narrows_datastore.storage.store import Store
from narrows_datastore.storage.stream import Stream, numbered, with_overwrites
from narrows_datastore.storage.summary import Summary
from narrows_datastore.storage.tables import integers

_MAX_RANGES = 256


@dataclass
class Removal:
    """What is to change. Its new files are written, and not yet listed."""

    old: list[Partition] = field(default_factory=list)
    rest: list[Partition] = field(default_factory=list)
    """What is left of those."""
    lost: Ranges = field(default_factory=Ranges)
    """The commits that lose rows."""
    summaries: list[tuple[Summary, pa.Table]] = field(default_factory=list)
    """At most one is not handed, and that takes the new commit."""
    aged: Callable[[Aged, int], Aged] = lambda aged, _: aged
    """Given the new commit."""


class Remover:
    """Every method may block."""

    def __init__(self, store: Store, sealer: Sealer) -> None:
        self._store = store
        self._sealer = sealer

    @contextmanager
    def preparing(self, removal: Removal) -> Iterator[Removal]:
        """If the block fails, the files that it has written go. This does not block."""
        try:
            yield removal
        except BaseException:
            self._store.files.retire(one.file for one in removal.rest)
            raise

    def take_whole(self, removal: Removal, partition: Partition) -> None:
        removal.old.append(partition)
        removal.lost = Ranges.union([removal.lost, partition.ranges])

    def take(
        self, removal: Removal, stream: Stream, partition: Partition, rows: pa.Table, gone: Mask
    ) -> None:
        """Add to `removal` some of the partition's `rows`."""
        if gone.all():
            self.take_whole(removal, partition)
        elif gone.any():
            self._store.reserve.draw_on()
            contents, content = encode(stream.schema, rows.filter(~gone), partition.summary)
            file = self._store.files.add(content)
            removal.old.append(partition)
            removal.rest.append(Partition(file=file, ranges=partition.ranges, contents=contents))
            removal.lost = Ranges.union([removal.lost, _losers(partition, rows, gone)])

    def commit(self, key: str, removal: Removal) -> bool:
        """False, with nothing changed, if one of its partitions has been replaced meanwhile."""
        store = self._store
        store.reserve.draw_on()
        with self._sealer.step() as written:
            written += removal.rest
            self._sealer.flush(key)
            with store.no_writes():
                # With no row unsealed, the new commit needs no record in the log.
                self._sealer.flush(key)
                stream = store.streams[key]
                if not set(removal.old) <= set(stream.named({one.file for one in removal.old})):
                    store.files.retire(partition.file for partition in written)
                    return False
                seq = stream.seq + 1
                for summary, rows in removal.summaries:
                    written.append(self._write(stream, summary, rows, seq))
                aged = removal.aged(stream.aged, seq)
                placed = (
                    one.ranges for one in (*stream.summaries, *stream.partitions[-1:], *written)
                )
                last = max([aged.placed, *(ranges[-1][1] for ranges in placed if ranges)])
                aged = aged.model_copy(update={"placed": last})
                after = self._after(stream, removal.lost - aged.handed, aged)
                self._publish(key, after, removal.old, written)
        return True

    def delete_stream(self, key: str) -> None:
        store = self._store
        store.reserve.draw_on()
        with self._sealer.step(), store.no_writes():
            stream, seq = store.streams[key], store.streams[key].seq + 1
            aged = Aged(deleted_at=seq, is_deleted=True, placed=seq)
            after = replace(
                self._after(stream, Ranges([(1, seq)]), aged),
                schema=StreamSchema(name=stream.schema.name, identity=stream.schema.identity),
                inexact=frozenset(),
                head=Head(),
            )
            self._publish(key, after, stream.files, [], lambda db: store.receipts.forget(db, key))
            store.receipts.release(key, seq)
            store.latest.forget(stream)
        store.trim_log()

    def _after(self, stream: Stream, lost: Ranges, aged: Aged) -> Stream:
        seq = stream.seq + 1
        after = stream.advanced(
            stream.schema, stream.inexact, Position(self._store.epoch, seq), seq
        )
        overwrites = with_overwrites(stream.overwrites, [(seq, lost)])
        return replace(after, sealed_seq=seq, overwrites=overwrites, aged=aged)

    def _publish(
        self,
        key: str,
        after: Stream,
        old: Sequence[Partition],
        new: Sequence[Partition],
        also: Callable[[sqlite3.Connection], None] = lambda _: None,
    ) -> None:
        store = self._store
        with store.catalog.transaction() as db:
            db.execute("REPLACE INTO streams VALUES (?, ?)", (key, after.sealed.model_dump_json()))
            swap(db, key, old, new)
            also(db)
        store.update(key, lambda _: after.swapped(old, new))
        store.files.retire(partition.file for partition in old)

    def _write(self, stream: Stream, summary: Summary, rows: pa.Table, seq: int) -> Partition:
        contents, content = encode(stream.schema, numbered(rows, seq, len(rows)), summary)
        ranges = Ranges([] if summary.handed else [(seq, seq)])
        return Partition(file=self._store.files.add(content), ranges=ranges, contents=contents)


def _losers(partition: Partition, rows: pa.Table, gone: Mask) -> Ranges:
    """With the commits among them that have no row, so that the ranges stay few."""
    if not partition.ranges:
        return Ranges()
    seqs = integers(rows, SEQ)
    last = int(seqs[gone].max())
    spared = np.setdiff1d(seqs[~gone & (seqs < last)], seqs[gone]).tolist()
    losers = Ranges([(partition.ranges[0][0], last)]) - Ranges(zip(spared, spared, strict=True))
    return losers.coarsened(_MAX_RANGES) & partition.ranges
