"""The replicas that this site holds of the sites below it. Synchronous and thread-safe."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, groupby
from typing import TypeVar

import numpy as np
import orjson
import pyarrow as pa

from narrows.model.batch import column_type
from narrows.model.coverage import History, Position, Ranges, Verdict
from narrows.model.errors import Unavailable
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
)
from narrows_datastore.replication.rollup_copy import RollupCopy
from narrows_datastore.storage.catalog import Catalog
from narrows_datastore.storage.compaction import run_to_merge
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.partition import Partition, encode
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.summary import is_derived
from narrows_datastore.storage.tables import concat, deleted_by

log = logging.getLogger(__name__)

P = TypeVar("P", bound=Partition)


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
            origin: Held(_in_order(replicas[origin]), until.get(origin), _in_order(rollups[origin]))
            for origin in {**replicas, **rollups}
        }
        """Replaced on each change, and never changed in place."""
        self.size = sum(map(_size, self.held.values()))
        self.lost_to_damage = 0

    def install(self, origin: Origin, unstored: Replica, content: memoryview) -> Replica:
        """Store what `replica_of` has made. It is there whole after a crash, or not at all."""
        replica = unstored.model_copy(update={"file": self._files.add(content)})

        def add(held: Held) -> Held:
            return replace(held, replicas=tuple(joined(held.replicas, replica)))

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

    def discard_damaged(self, origin: Origin, files: Collection[str]) -> None:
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
            live = [replica for replica in self.held[origin].live if not replica.summary]
            for _, alike in groupby(
                live, lambda r: (r.position.epoch, r.overwrite_version, r.lacks, r.outlives)
            ):
                replicas = list(alike)
                max_rows = Stream(schema_of(replicas)).partition_rows(partition_rows)
                if run := run_to_merge(replicas, max_rows):
                    self._merge(origin, replicas[run])
                    return True
        return False

    def narrow(self, origin: Origin, replica: Replica, without: Collection[str]) -> None:
        """Rewrite a replica without some folded fields."""
        with self._files.pinned():
            if replica in self.held[origin].live:
                self._merge(origin, [replica], without)

    def delete_rows(self, origin: Origin, asked: Sequence[Replica], verdict: Verdict) -> bool:
        """Make the verdict's deletions, and say if any of these had rows to lose. Pin them first.

        Another request may have replaced such a one already.
        """
        found = False
        for replica in asked:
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
            rest = [replica for replica in held.replicas if replica not in small]
            unchanged = len(rest) + len(small) == len(held.replicas)
            return replace(held, replicas=(*rest, merged)) if unchanged else held

        self._change(origin, swap, written=merged.file)

    def _change(self, origin: Origin, change: Callable[[Held], Held], written: str = "") -> bool:
        with self._lock:
            before = self.held.get(origin, Held())
            after = change(before)
            try:
                if after != before:
                    self._commit(origin, before, after)
                    self.held = {
                        **self.held,
                        origin: replace(after, replicas=_in_order(after.replicas)),
                    }
                    self.size += _size(after) - _size(before)
            except Unavailable:
                after = before
                raise
            finally:
                kept = {"", *(replica.file for replica in after.files)}
                self._files.retire({written, *(r.file for r in before.files)} - kept)
            return after != before

    def _commit(self, origin: Origin, before: Held, after: Held) -> None:
        old = {replica.file: replica for replica in before.files}
        new = {replica.file: replica for replica in after.files}
        changed = [replica for file, replica in new.items() if old.get(file) is not replica]
        with self._catalog.transaction() as db:
            db.executemany(
                "DELETE FROM replicas WHERE file = ?", [(f,) for f in old if f not in new]
            )
            db.executemany(
                "REPLACE INTO replicas VALUES (?, ?, ?, ?)",
                [(replica.file, *origin, replica.model_dump_json()) for replica in changed],
            )
            if after.complete_until is not None:
                db.execute(
                    "REPLACE INTO completeness VALUES (?, ?, ?)", (*origin, after.complete_until)
                )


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
    kept, until = [], held.complete_until
    for replica in held.replicas:
        after = revise(replica) if replica.file in files else replica
        kept += [after] if after else []
        lost = after is None or after.state == "orphaned" or after.ranges != replica.ranges
        if until is not None and lost:
            until = min([until, *(first for first, _ in replica.contents.spans)])
    return Held(tuple(kept), until, held.rollups)


def _without_repeats(held: Held) -> Held:
    """A file that has come back to life may hold commits that were copied again meanwhile."""
    kept, seen = [], Ranges()
    for replica in held.replicas:
        if replica.state != "live":
            kept.append(replica)
        elif new := replica.ranges - seen:
            kept.append(cut(replica, new))
            seen = Ranges.union([seen, new])
    return replace(held, replicas=tuple(kept))


def _seq(position: Position) -> int:
    return position.seq


def _in_order(replicas: Sequence[P]) -> tuple[P, ...]:
    return tuple(sorted(replicas, key=lambda replica: replica.ranges))


def _size(held: Held) -> int:
    return sum(replica.contents.size for replica in held.files)
