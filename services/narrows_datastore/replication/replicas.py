"""The replicas that this site holds of its children's streams. Synchronous and thread-safe."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby

import pyarrow as pa

from narrows.model.batch import column_type
from narrows.model.coverage import Coverage, Position, Ranges, Verdict
from narrows.model.errors import Unavailable
from narrows.model.names import RESERVED
from narrows.model.schema import Column, ColumnType, StreamSchema
from narrows_datastore.messages import Offer
from narrows_datastore.storage.catalog import Catalog
from narrows_datastore.storage.compaction import run_to_merge
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.partition import Partition, encode
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import concat, in_ranges

Origin = tuple[str, str]
"""A child's name, and a stream's folded name."""


class Replica(Partition, frozen=True):
    """Its file may also hold rows outside `ranges`. Those are out of date, and never read."""

    tags: tuple[str, ...]
    position: Position
    overwrite_version: int
    token: str = ""
    """Of the offer that it came by, unless it has been merged with others."""
    trimmed: bool = False
    orphaned: bool = False
    """The origin no longer has this history. The file is kept, as it may be the only copy."""


@dataclass(frozen=True)
class Held:
    replicas: tuple[Replica, ...] = ()
    complete_until: int | None = None

    @cached_property
    def live(self) -> list[Replica]:
        return [replica for replica in self.replicas if not replica.orphaned]

    @cached_property
    def coverage(self) -> Coverage | None:
        if not (live := self.live):
            return None
        latest = dict(sorted(replica.position for replica in live))
        return Coverage(
            ranges=Ranges.union(replica.ranges for replica in live),
            positions=tuple(Position(*pair) for pair in latest.items()),
            overwrite_version=min(replica.overwrite_version for replica in live),
        )


def judged(replica: Replica, verdict: Verdict) -> Replica | None:
    """The replica as the verdict leaves it: the same object if unchanged, and None if all stale."""
    if verdict.position is None:
        return replica.model_copy(update={"orphaned": True})
    if not (ranges := replica.ranges - verdict.stale):
        return None
    before = (replica.ranges, replica.position.epoch, replica.overwrite_version)
    if before == (ranges, verdict.position.epoch, verdict.overwrite_version):
        return replica
    vouched = {"position": verdict.position, "overwrite_version": verdict.overwrite_version}
    return _cut(replica, ranges).model_copy(update=vouched)


class Replicas:
    def __init__(self, catalog: Catalog, files: Files) -> None:
        self._catalog = catalog
        self._files = files
        self._lock = threading.Lock()
        replicas = defaultdict(list)
        for site, key, entry in catalog.rows("SELECT site, stream, entry FROM replicas"):
            replicas[site, key].append(Replica.model_validate_json(entry))
        marks = catalog.rows("SELECT site, stream, until FROM completeness")
        until = {(site, key): time for site, key, time in marks}
        self.held: Mapping[Origin, Held] = {
            origin: Held(_in_order(found), until.get(origin)) for origin, found in replicas.items()
        }
        """Replaced on each change, and never changed in place."""
        self.size = sum(r.contents.size for found in replicas.values() for r in found)

    def install(self, origin: Origin, offer: Offer, verdict: Verdict, rows: pa.Table) -> Replica:
        """Store an offer's rows. They are there whole after a crash, or not at all."""
        assert verdict.position is not None
        columns = [(f.name, column_type(f.type)) for f in rows.schema if f.name not in RESERVED]
        schema = _schema(offer.tags, columns)
        contents, content = encode(schema, concat(schema, [rows]))
        replica = Replica(
            file=self._files.add(content),
            ranges=offer.ranges,
            contents=contents,
            token=offer.token,
            tags=offer.tags,
            position=verdict.position,
            overwrite_version=verdict.overwrite_version,
        )

        def add(held: Held) -> Held:
            # Another query may have brought some of the same commits meanwhile.
            new = replica.ranges - Ranges.union(other.ranges for other in held.live)
            return replace(held, replicas=(*held.replicas, _cut(replica, new))) if new else held

        self._change(origin, add, written=replica.file)
        return replica

    def judge(self, origin: Origin, files: Collection[str], verdict: Verdict) -> None:
        """Apply an origin's verdict to the replicas that it was asked about."""

        self._change(origin, lambda held: _revised(held, files, partial(judged, verdict=verdict)))

    def discard(self, origin: Origin, files: Collection[str]) -> None:
        self._change(origin, lambda held: _revised(held, files, lambda _: None))

    def mark_complete(self, origin: Origin, until: int) -> None:
        self._change(origin, lambda held: replace(held, complete_until=until))

    def compact(self, origin: Origin, partition_rows: int) -> bool:
        """Merge one run of small replicas, and say whether there was one."""
        with self._files.pinned():
            live = self.held[origin].live
            for _, alike in groupby(live, lambda r: (r.position.epoch, r.overwrite_version)):
                replicas = list(alike)
                max_rows = Stream(_schema_of(replicas)).partition_rows(partition_rows)
                if run := run_to_merge(replicas, max_rows):
                    self._merge(origin, replicas[run])
                    return True
        return False

    def _merge(self, origin: Origin, small: Sequence[Replica]) -> None:
        schema, tables = _schema_of(small), []
        for replica in small:
            table = self._files.read(replica)
            tables.append(table.filter(in_ranges(table, replica.ranges)))
        contents, content = encode(schema, concat(schema, tables))
        merged = Replica(
            file=self._files.add(content),
            ranges=Ranges.union(replica.ranges for replica in small),
            contents=contents,
            tags=tuple(schema.tags),
            position=max(replica.position for replica in small),
            overwrite_version=small[0].overwrite_version,
        )

        def swap(held: Held) -> Held:
            rest = [replica for replica in held.replicas if replica not in small]
            unchanged = len(rest) + len(small) == len(held.replicas)
            return replace(held, replicas=(*rest, merged)) if unchanged else held

        self._change(origin, swap, written=merged.file)

    def _change(self, origin: Origin, change: Callable[[Held], Held], written: str = "") -> None:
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
                kept = {"", *(replica.file for replica in after.replicas)}
                self._files.retire({written, *(r.file for r in before.replicas)} - kept)

    def _commit(self, origin: Origin, before: Held, after: Held) -> None:
        old = {replica.file: replica for replica in before.replicas}
        new = {replica.file: replica for replica in after.replicas}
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


def _revised(
    held: Held, files: Collection[str], revise: Callable[[Replica], Replica | None]
) -> Held:
    """Whatever loses rows also takes back the promise of completeness, from its earliest time."""
    kept, until = [], held.complete_until
    for replica in held.replicas:
        after = revise(replica) if replica.file in files else replica
        kept += [after] if after else []
        if until is not None and (
            after is None or after.orphaned or after.ranges != replica.ranges
        ):
            until = min([until, *(first for first, _ in replica.contents.spans)])
    return Held(tuple(kept), until)


def _cut(replica: Replica, ranges: Ranges) -> Replica:
    if ranges == replica.ranges:
        return replica
    return replica.model_copy(update={"ranges": ranges, "trimmed": True})


def _in_order(replicas: Sequence[Replica]) -> tuple[Replica, ...]:
    return tuple(sorted(replicas, key=lambda replica: replica.ranges))


def _size(held: Held) -> int:
    return sum(replica.contents.size for replica in held.replicas)


def _schema_of(replicas: Sequence[Replica]) -> StreamSchema:
    """From the files themselves, since the origin's schema may by now be of another history."""
    columns = dict.fromkeys(column for replica in replicas for column in replica.contents.columns)
    return _schema(
        [tag for replica in replicas for tag in replica.tags],
        [(name, kind) for name, kind in columns if name not in RESERVED and kind != "SMALLINT"],
    )


def _schema(tags: Iterable[str], typed: Iterable[tuple[str, ColumnType]]) -> StreamSchema:
    columns = {tag: Column(name=tag, type="VARCHAR", role="tag") for tag in tags}
    for name, kind in typed:
        if name not in columns or kind == "DOUBLE":
            columns[name] = Column(name=name, type=kind)
    return StreamSchema(name="", identity="append", columns=tuple(columns.values()))
