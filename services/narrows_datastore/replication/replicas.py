"""The replicas that this site holds of the sites below it. Synchronous and thread-safe."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, groupby

import numpy as np
import orjson
import pyarrow as pa

from narrows.model.batch import column_type
from narrows.model.coverage import History, Position, Ranges, Verdict
from narrows.model.names import RESERVED, fold
from narrows.model.schema import StreamSchema
from narrows_datastore.messages import Offer
from narrows_datastore.replication.replica import (
    Held,
    Origin,
    Replica,
    cut,
    joined,
    judged,
    last_shared,
    make_schema,
    not_regained,
    reconciled,
    schema_of,
    standing_of,
)
from narrows_datastore.replication.rollup_copy import RollupCopy
from narrows_datastore.storage.catalog import Catalog
from narrows_datastore.storage.compaction import run_to_merge
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.partition import Partition, encode
from narrows_datastore.storage.partition_list import PartitionList
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.summary import is_derived
from narrows_datastore.storage.tables import concat, deleted_by

log = logging.getLogger(__name__)


class Replicas:
    def __init__(self, catalog: Catalog, files: Files) -> None:
        self._catalog = catalog
        self._files = files
        self._lock = threading.Lock()
        replicas, rollups = defaultdict(list), defaultdict(list)
        for site, key, entry in catalog.rows("SELECT site, stream, entry FROM replicas"):
            if "mark" in orjson.loads(entry):
                rollups[site, key].append(RollupCopy.model_validate_json(entry))
            else:
                replicas[site, key].append(Replica.model_validate_json(entry))
        marks = catalog.rows("SELECT site, stream, until FROM completeness")
        until = {(site, key): time for site, key, time in marks}
        self.held: Mapping[Origin, Held] = {
            origin: Held(
                PartitionList(replicas[origin]), until.get(origin), _in_order(rollups[origin])
            )
            for origin in {**replicas, **rollups}
        }
        """Replaced on each change, and never changed in place."""
        self.size = sum(held.size for held in self.held.values())
        self.lost_to_damage = 0

    def install(self, origin: Origin, unstored: Replica, content: memoryview) -> Replica:
        """Store what `replica_of` has made. It is there whole after a crash, or not at all."""
        replica = unstored.model_copy(update={"file": self._files.add(content)})

        def add(held: Held) -> Held:
            return replace(held, replicas=joined(held.replicas, replica))

        self._change(origin, add, written=replica.file)
        return replica

    def install_rollup(
        self, origin: Origin, unstored: RollupCopy, content: memoryview
    ) -> RollupCopy:
        """It replaces the copies that share a commit with it."""
        copy = unstored.model_copy(update={"file": self._files.add(content)})

        def add(held: Held) -> Held:
            others = (one for one in held.rollups if not one.ranges & copy.ranges)
            return replace(held, rollups=_in_order([*others, copy]))

        self._change(origin, add, written=copy.file)
        return copy

    def judge(self, origin: Origin, files: Collection[str], verdict: Verdict) -> None:
        """Apply an origin's verdict to the replicas that it was asked about."""
        self._change(origin, lambda held: _revised(held, files, partial(judged, verdict=verdict)))

    def reconcile(
        self, origin: Origin, files: Collection[str], history: History, *, direct: bool
    ) -> bool:
        """Sort these replicas by their origin's history, and say if that has changed any."""

        def revise(held: Held) -> Held:
            shared = last_shared(held.replicas, history)
            each = partial(
                reconciled,
                history=history,
                if_lost="archived" if direct else "orphaned",
                lost_after=shared,
            )
            return _without_repeats(_revised(held, files, each))

        return self._change(origin, revise)

    def queue(self, origin: Origin, files: Collection[str]) -> None:
        """Give each of these files of lost rows, oldest first, a turn to go back."""

        def enqueue(held: Held) -> Held:
            turns = count(max((one.turn for one in held.replicas), default=0) + 1)
            lost = (one for one in held.replicas if one.state != "live" and not one.summary)
            waiting = {one.file for one in lost if not one.turn}.intersection(files)
            return _revised(held, waiting, lambda one: one.model_copy(update={"turn": next(turns)}))

        self._change(origin, enqueue)

    def empty_queue(self, origin: Origin) -> None:
        def dequeue(held: Held) -> Held:
            queued = {one.file for one in held.returning}
            return _revised(held, queued, lambda one: one.model_copy(update={"turn": 0}))

        self._change(origin, dequeue)

    def drop_regained(self, origin: Origin, regained: Mapping[str, Ranges]) -> None:
        def drop(held: Held) -> Held:
            archived = {one.file for one in held.archive}
            return _revised(held, archived, partial(not_regained, regained=regained))

        self._change(origin, drop)

    def discard(self, origin: Origin, files: Collection[str]) -> None:
        def drop(held: Held) -> Held:
            rollups = tuple(one for one in held.rollups if one.file not in files)
            return replace(_revised(held, files, lambda _: None), rollups=rollups)

        self._change(origin, drop)

    def discard_damaged(self, origin: Origin) -> None:
        """Drop the files found damaged whose rows their origin has.

        The only copy of some rows stays, for its operator to restore.
        """
        held, damaged = self.held.get(origin, Held()), set(self._files.damaged)
        files = {one.file for one in held.live.named(damaged) if not one.outlives}
        if files := files | damaged.intersection(one.file for one in held.rollups):
            log.error("Dropping the damaged replica %s of %r", ", ".join(sorted(files)), origin)
            self.discard(origin, files)
            self.lost_to_damage += len(files)

    def mark_complete(self, origin: Origin, until: int, given: Ranges) -> None:
        """The commits `given` make it so, unless some of them have been evicted meanwhile."""

        def mark(held: Held) -> Held:
            is_so = held.coverage and not given - held.coverage.ranges
            return replace(held, complete_until=until) if is_so else held

        self._change(origin, mark)

    def compact(self, origin: Origin, partition_rows: int) -> bool:
        """Merge one run of small replicas, and say whether there was one."""
        with self._files.pinned():
            blocks = self.held[origin].live.blocks
            runs = (block.derived(_run_to_merge, partition_rows) for block in blocks)
            if small := next(filter(None, runs), None):
                self._merge(origin, small)
        return bool(small)

    def narrow(self, origin: Origin, replica: Replica, without: Collection[str]) -> None:
        """Rewrite a replica without some folded fields."""
        with self._files.pinned():
            if replica in self.held[origin].live.named({replica.file}):
                self._merge(origin, [replica], without)

    def delete_rows(self, origin: Origin, asked: PartitionList[Replica], verdict: Verdict) -> bool:
        """Make the verdict's deletions, and say if any of these had rows to lose. Pin them first.

        Another request may have replaced such a one already.
        """
        found = False
        times = Ranges(one.times for one in verdict.deletions)
        for replica in asked.select(lambda _, spans: times.meets(Ranges(spans))):
            spans, version = Ranges(replica.contents.spans), replica.overwrite_version
            due = [d for d in verdict.deletions if d.seq > version and spans & Ranges([d.times])]
            if not (due and replica.ranges - verdict.stale):
                continue
            rows = self._files.read_commits(replica, replica.ranges)
            if (gone := np.logical_or.reduce([deleted_by(one, rows) for one in due])).any():
                schema = schema_of([replica])
                contents, content = encode(schema, rows.filter(~gone), replica.summary)
                left = {"file": self._files.add(content), "contents": contents, "token": ""}
                self._swap(origin, [replica], replica.model_copy(update=left))
                found = True
        return found

    def _merge(
        self, origin: Origin, small: Sequence[Replica], without: Collection[str] = ()
    ) -> None:
        schema, tables = schema_of(small), []
        for replica in small:
            kept = [name for name, _ in replica.contents.columns if fold(name) not in without]
            tables.append(self._files.read_commits(replica, replica.ranges, kept))
        contents, content = encode(schema, concat(schema, tables))
        merged = Replica(
            file=self._files.add(content),
            ranges=Ranges.union(replica.ranges for replica in small),
            contents=contents,
            stream=schema.name,
            identity=schema.identity,
            tags=tuple(schema.tags),
            runs=tuple(sorted({run for one in small for run in one.runs}, key=_seq)),
            copied=max((replica.copied for replica in small), key=_seq),
            position=max(replica.position for replica in small),
            overwrite_version=small[0].overwrite_version,
            lacks=tuple(sorted({*small[0].lacks, *without})),
            outlives=small[0].outlives,
        )
        self._swap(origin, small, merged)

    def _swap(self, origin: Origin, small: Sequence[Replica], merged: Replica) -> None:
        def swap(held: Held) -> Held:
            now = held.replicas.named({replica.file for replica in small})
            unchanged = len(now) == len(small) and all(replica in small for replica in now)
            return (
                replace(held, replicas=held.replicas.swapped(now, [merged])) if unchanged else held
            )

        self._change(origin, swap, written=merged.file)

    def _change(self, origin: Origin, change: Callable[[Held], Held], written: str = "") -> bool:
        with self._lock:
            before = self.held.get(origin, Held())
            after, unlisted = change(before), {written} - {""}
            try:
                if changed := after != before:
                    new = _beside(after, before)
                    listed = {one.file for one in new}
                    gone = {one.file for one in _beside(before, after)} - listed
                    self._commit(origin, gone, new, after.complete_until)
                    self.held = {**self.held, origin: after}
                    self.size += after.size - before.size
                    unlisted = (unlisted - listed) | gone
            finally:
                self._files.retire(unlisted)
            return changed

    def _commit(
        self, origin: Origin, gone: Collection[str], new: Sequence[Partition], until: int | None
    ) -> None:
        with self._catalog.transaction() as db:
            db.executemany("DELETE FROM replicas WHERE file = ?", zip(gone))
            db.executemany(
                "REPLACE INTO replicas VALUES (?, ?, ?, ?)",
                ((replica.file, *origin, replica.model_dump_json()) for replica in new),
            )
            if until is not None:
                db.execute("REPLACE INTO completeness VALUES (?, ?, ?)", (*origin, until))


def replica_of(
    stream: StreamSchema, offer: Offer, verdict: Verdict, rows: pa.Table
) -> tuple[Replica, memoryview]:
    """An offer's rows as a replica that has no file yet, and what its file is to hold."""
    assert verdict.position is not None
    schema, last = _schema(stream, rows), offer.ranges[-1][1]
    untouched = verdict.overwrite_version <= last
    contents, content = encode(
        schema, rows if offer.summary else concat(schema, [rows]), offer.summary
    )
    replica = Replica(
        file="",
        ranges=offer.ranges,
        contents=contents,
        token=offer.token,
        lacks=offer.lacks,
        stream=stream.name,
        identity=stream.identity,
        tags=tuple(stream.tags),
        runs=offer.runs,
        copied=History(runs=offer.runs).position_of(last) if untouched else verdict.position,
        position=verdict.position,
        overwrite_version=verdict.overwrite_version,
    )
    return replica, content


def rollup_copy_of(
    stream: StreamSchema, offer: Offer, deleted_at: int, rows: pa.Table
) -> tuple[RollupCopy, memoryview]:
    """As `replica_of`."""
    assert offer.mark is not None
    contents, content = encode(_schema(stream, rows), rows, offer.summary)
    copy = RollupCopy(
        file="",
        ranges=offer.ranges,
        contents=contents,
        stream=stream.name,
        mark=offer.mark,
        deleted_at=deleted_at,
    )
    return copy, content


def _schema(stream: StreamSchema, rows: pa.Table) -> StreamSchema:
    own = (f for f in rows.schema if f.name not in RESERVED and not is_derived(f.name))
    columns = [(f.name, column_type(f.type)) for f in own]
    return make_schema(stream.name, stream.identity, stream.tags, columns)


def _revised(
    held: Held, files: Collection[str], revise: Callable[[Replica], Replica | None]
) -> Held:
    """Whatever loses rows also takes back the promise of completeness, from its earliest time."""
    old, new, until = [], [], held.complete_until
    for replica in held.replicas.named(files):
        if (after := revise(replica)) is not replica:
            old.append(replica)
            new += [after] if after else []
        lost = after is None or after.state == "orphaned" or after.ranges != replica.ranges
        if until is not None and lost:
            until = min([until, *(first for first, _ in replica.contents.spans)])
    return Held(held.replicas.swapped(old, new), until, held.rollups)


def _beside(held: Held, other: Held) -> list[Partition]:
    """Its entries that the other lacks."""
    theirs = set(map(id, other.rollups))
    rollups = (one for one in held.rollups if id(one) not in theirs)
    return [*held.replicas.beside(other.replicas), *rollups]


def _run_to_merge(live: Sequence[Replica], partition_rows: int) -> Sequence[Replica]:
    for _, alike in groupby((one for one in live if not one.summary), standing_of):
        replicas = list(alike)
        if run := run_to_merge(
            replicas, Stream(schema_of(replicas)).partition_rows(partition_rows)
        ):
            return run
    return ()


def _without_repeats(held: Held) -> Held:
    """A file that has come back to life may hold commits that were copied again meanwhile."""
    kept, seen = [], Ranges()
    for replica in held.replicas:
        if replica.state != "live":
            kept.append(replica)
        elif new := replica.ranges - seen:
            kept.append(cut(replica, new))
            seen = Ranges.union([seen, new])
    return replace(held, replicas=PartitionList(kept))


def _seq(position: Position) -> int:
    return position.seq


def _in_order(rollups: Sequence[RollupCopy]) -> tuple[RollupCopy, ...]:
    return tuple(sorted(rollups, key=lambda one: one.ranges))
