"""Fetches offered partitions: resumable, checksummed, and installed whole or not at all."""

import asyncio
import hashlib
import time
import weakref
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar, TypeVarTuple

import pyarrow as pa

from narrows.formats.wire import Allowance, decode_table
from narrows.model.coverage import Ranges, Verdict
from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.link import TRANSFER
from narrows.model.names import RESERVED, fold
from narrows.model.schema import StreamSchema
from narrows.runtime.remote import Remote
from narrows_datastore import messages
from narrows_datastore.feeds.journal import Journal
from narrows_datastore.holdings import Holdings
from narrows_datastore.messages import Offer, TransferAsk
from narrows_datastore.metrics import Metrics
from narrows_datastore.query.terms import Tally
from narrows_datastore.replication.columns import Misaligned, Parcel, widened
from narrows_datastore.replication.copies import Copies, Copy
from narrows_datastore.replication.pieces import OFFER_BYTES
from narrows_datastore.replication.policies import Stance
from narrows_datastore.replication.quota import NoRoom, Quota
from narrows_datastore.replication.replica import Held, Origin, Replica, schema_of
from narrows_datastore.replication.replicas import replica_of, rollup_copy_of
from narrows_datastore.replication.rollup_copy import RollupCopy
from narrows_datastore.replication.set_aside import STRIKES, SetAside
from narrows_datastore.storage.files import DamagedFile
from narrows_datastore.storage.partition_list import PartitionList
from narrows_datastore.storage.tables import concat

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_KEEP_UNFINISHED_S = 86_400
_WRITE_BYTES = 16 * 1024


class Wanted(NamedTuple):
    child: str
    origin: Origin
    stream: StreamSchema
    offer: Offer
    stance: Stance


class Fetcher:
    def __init__(
        self,
        holdings: Holdings,
        remote: Remote,
        quota: Quota,
        copies: Copies,
        metrics: Metrics,
        journal: Journal,
        set_aside: SetAside,
    ) -> None:
        self.quota = quota
        self.copies = copies
        self._files = holdings.store.files
        self._folder = self._files.folder.with_name("incoming")
        self._remote = remote
        self._replicas = holdings.replicas
        self._metrics = metrics
        self.stalls = metrics.stalls
        self.set_aside = set_aside
        self._journal = journal
        self._locks: weakref.WeakValueDictionary[Path, asyncio.Lock] = weakref.WeakValueDictionary()

    async def fetch(
        self,
        wanted: Wanted,
        verdict: Verdict,
        held: PartitionList[Replica],
        timeout_s: float,
        tally: Tally,
    ) -> Replica:
        """The offered rows. `held` is what the origin has just vouched for."""
        offer = wanted.offer

        def found(now: Held) -> Replica | None:
            same = (
                one for one in now.live.with_commits(offer.ranges) if one.ranges == offer.ranges
            )
            return next((one for one in same if one.token == offer.token), None)

        store = partial(self._store, wanted, verdict, held)
        return await self._transfer(wanted, found, store, timeout_s, tally)

    async def fetch_rollup(
        self, wanted: Wanted, deleted_at: int, timeout_s: float, tally: Tally
    ) -> RollupCopy:
        def found(now: Held) -> RollupCopy | None:
            return next((one for one in now.rollups if one.mark == wanted.offer.mark), None)

        def unpack(path: Path) -> tuple[RollupCopy, memoryview]:
            return rollup_copy_of(wanted.stream, wanted.offer, deleted_at, _checked(wanted, path))

        async def store(path: Path) -> RollupCopy:
            unstored, content = await _to_the_end(unpack, path)
            install = partial(self._replicas.install_rollup, wanted.origin, unstored, content)
            return await self._admit(wanted, path, install, (), len(content))

        return await self._transfer(wanted, found, store, timeout_s, tally)

    def discard_rollups(self, origin: Origin, copies: Collection[RollupCopy]) -> None:
        """This may block."""
        self._replicas.discard(origin, {one.file for one in copies})
        lost = Ranges.union(one.ranges for one in copies) - self._replicas.held[origin].rolled_up
        self.copies.release(origin, lost, evicted=False, rollup=True)

    def delete_abandoned(self) -> None:
        for path in self._folder.glob("*"):
            if path not in self._locks and path.stat().st_mtime < time.time() - _KEEP_UNFINISHED_S:
                path.unlink(missing_ok=True)

    async def _transfer(
        self,
        wanted: Wanted,
        found: Callable[[Held], T | None],
        store: Callable[[Path], Awaitable[T]],
        timeout_s: float,
        tally: Tally,
    ) -> T:
        """The files must be pinned. What arrives before a failure is kept.

        An error with the fact `struck` is this transfer's own, and counts towards setting it aside.
        """
        child, origin, offer = wanted.child, wanted.origin, wanted.offer
        path = self._folder / f"{messages.digest(origin[0].encode())}-{offer.token}.part"
        async with self._locks.setdefault(path, asyncio.Lock()):
            if stored := found(self._replicas.held.get(origin, Held())):
                return stored  # Another query has just fetched it.
            try:
                with self.stalls.attempt((child, origin[1])) as advanced:
                    if offer.size > self.quota.room():
                        raise NoRoom
                    await self._download(child, offer, path, timeout_s, tally, advanced)
                    stored = await store(path)
            except OSError as error:
                self._metrics.transfers.labels("failed").inc()
                raise Unavailable(f"Cannot store a replica: {error.strerror}.") from error
            except NarrowsError as error:
                self._metrics.transfers.labels("failed").inc()
                if error.facts.get("struck") or not isinstance(error, Unavailable):
                    error.facts["struck"] = True
                    self.set_aside.failed(origin, offer.ranges, error.detail)
                raise
        self._metrics.transfers.labels("done").inc()
        self.set_aside.arrived(origin, offer.ranges)
        self._journal.add(child, origin[1], "copy", offer.size)
        self._metrics.copied.inc(offer.size)
        tally.replicated += 1
        return stored

    async def _download(
        self,
        child: str,
        offer: Offer,
        path: Path,
        timeout_s: float,
        tally: Tally,
        advanced: Callable[[], None],
    ) -> None:
        size = await _to_the_end(_append, path, b"")
        if size >= offer.size:
            return
        ask = messages.encode(TransferAsk(token=offer.token, offset=size))
        unwritten = bytearray()
        async with self._remote.call(child, TRANSFER, ask, timeout_s=timeout_s) as reply:
            try:
                async for chunk in reply.chunks():
                    advanced()
                    unwritten += chunk
                    if size + len(unwritten) > offer.size:
                        break
                    if len(unwritten) >= _WRITE_BYTES:
                        full, unwritten = unwritten, bytearray()
                        size = await _to_the_end(_append, path, full)
            finally:
                tally.links[child] += reply.link_bytes
                tally.drawn_bytes += reply.link_bytes
                await _to_the_end(_append, path, unwritten)

    async def _store(
        self, wanted: Wanted, verdict: Verdict, held: PartitionList[Replica], path: Path
    ) -> Replica:
        origin, offer = wanted.origin, wanted.offer
        bases = list(held.with_commits(offer.ranges))

        def unpack() -> tuple[Replica, memoryview, list[str]]:
            sent = _checked(wanted, path)
            try:
                rows = self._widened(wanted, bases, sent) if offer.widens else sent
            except NarrowsError:
                path.unlink()
                raise
            return *replica_of(wanted.stream, offer, verdict, rows), sent.column_names

        unstored, content, columns = await _to_the_end(unpack)
        now = self._replicas.held.get(origin, Held()).live
        live = {one.file for one in now.with_commits(offer.ranges)}
        replaced = (one for one in bases if one.file in live and not one.ranges - offer.ranges)
        growth = len(content) - sum(one.contents.size for one in replaced)
        install = partial(self._replicas.install, origin, unstored, content)
        return await self._admit(wanted, path, install, columns, growth, {b.file for b in bases})

    async def _admit(
        self,
        wanted: Wanted,
        path: Path,
        install: Callable[[], T],
        columns: Iterable[str],
        growth: int,
        spared: Collection[str] = (),
    ) -> T:
        def finish() -> T:
            stored = install()
            path.unlink()
            self.copies.add(_record(wanted, columns))
            return stored

        try:
            async with self.quota.admitting(max(1, growth), spared):
                return await _to_the_end(finish)
        except NoRoom as error:
            # Or every query would wait for it again. What has arrived is kept for the next try.
            self.set_aside.failed(wanted.origin, wanted.offer.ranges, error.detail, STRIKES)
            raise

    def _widened(self, wanted: Wanted, bases: Sequence[Replica], more: pa.Table) -> pa.Table:
        """Replicas that the fields do not fit are dropped, so that the next offer is whole."""
        offer = wanted.offer
        try:
            tables = [self._files.read_commits(base, offer.ranges & base.ranges) for base in bases]
            held = concat(schema_of(bases) if bases else wanted.stream, tables)
            return widened(held, wanted.stream.tags, Parcel(more, offer.widens))
        except (DamagedFile, Misaligned) as error:
            self._replicas.discard(wanted.origin, {base.file for base in bases})
            raise Unavailable(
                f"More fields from {wanted.origin[0]!r} do not fit their replica.", struck=True
            ) from error


def _checked(wanted: Wanted, path: Path) -> pa.Table:
    content = path.read_bytes()
    try:
        if hashlib.sha256(content).hexdigest() != wanted.offer.sha256:
            raise Unavailable(
                f"A partition from {wanted.origin[0]!r} failed its checksum.", struck=True
            )
        return decode_table(content, Allowance(messages.MAX_CELLS))
    except NarrowsError:
        path.unlink()
        raise


def _record(wanted: Wanted, columns: Iterable[str]) -> Copy:
    offer, stance, now, keys = wanted.offer, wanted.stance, time.time(), {*wanted.stream.tags}
    return Copy(
        child=wanted.child,
        origin=wanted.origin,
        name=offer.name,
        ranges=offer.ranges,
        fields=tuple(
            fold(name) for name in columns if name not in keys | RESERVED and not offer.summary
        ),
        widened=bool(offer.widens),
        rollup=bool(offer.mark),
        at=now,
        strategy=stance.strategy,
        pinned=offer.pinned,
        threshold=stance.rule.threshold_of(offer.name),
        notes=stance.notes,
        shipped=offer.shipped,
        result=offer.result,
        cost=OFFER_BYTES + offer.size,
        held=offer.ranges,
        worth=offer.shipped + offer.result,
        read_at=now,
    )


def _append(path: Path, content: bytes | bytearray) -> int:
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        file.write(content)
        return file.tell()


async def _to_the_end(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Run `work` in a thread. A cancelled caller waits for it, and so keeps the file's lock."""
    task = asyncio.create_task(asyncio.to_thread(work, *arguments))
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.wait([task])
