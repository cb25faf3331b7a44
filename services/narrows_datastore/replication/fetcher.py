"""Fetches offered partitions: resumable, checksummed, and installed whole or not at all."""

import asyncio
import hashlib
import shutil
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar, TypeVarTuple

from narrows.formats.wire import decode_table
from narrows.model.coverage import Verdict
from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.link import TRANSFER
from narrows.model.schema import StreamSchema
from narrows.runtime.remote import Remote
from narrows.runtime.settings import Settings
from narrows_datastore import messages
from narrows_datastore.feeds.journal import Journal
from narrows_datastore.messages import Offer, TransferAsk
from narrows_datastore.metrics import Metrics
from narrows_datastore.query.terms import Tally
from narrows_datastore.replication.replica import Held, Origin, Replica
from narrows_datastore.replication.replicas import Replicas
from narrows_datastore.replication.set_aside import SetAside

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_KEEP_UNFINISHED_S = 86_400
_WRITE_BYTES = 16 * 1024


class Wanted(NamedTuple):
    child: str
    origin: Origin
    stream: StreamSchema
    offer: Offer
    verdict: Verdict


class Fetcher:
    def __init__(
        self,
        folder: Path,
        settings: Settings,
        remote: Remote,
        replicas: Replicas,
        metrics: Metrics,
        journal: Journal,
        set_aside: SetAside,
    ) -> None:
        self._folder = folder / "incoming"
        self._settings = settings
        self._remote = remote
        self._replicas = replicas
        self._metrics = metrics
        self.stalls = metrics.stalls
        self.set_aside = set_aside
        self._journal = journal
        self._locks: weakref.WeakValueDictionary[Path, asyncio.Lock] = weakref.WeakValueDictionary()

    def room(self) -> int:
        """Replicas are only a cache, so they stop well before the disk would refuse a write."""
        free = shutil.disk_usage(self._folder.parent).free - 2 * self._settings.min_free_bytes
        return min(free, self._settings.max_replica_bytes - self._replicas.size)

    async def fetch(self, wanted: Wanted, timeout_s: float, tally: Tally) -> Replica:
        """The offered rows. The files must be pinned. What arrives before a failure is kept.

        An error with the fact `struck` is this transfer's own, and counts towards setting it aside.
        """
        child, origin, _, offer, _ = wanted
        path = self._folder / f"{messages.digest(origin[0].encode())}-{offer.token}.part"
        async with self._locks.setdefault(path, asyncio.Lock()):
            for replica in self._replicas.held.get(origin, Held()).live:
                if (replica.token, replica.ranges) == (offer.token, offer.ranges):
                    return replica  # Another query has just fetched it.
            try:
                with self.stalls.attempt((child, origin[1])) as advanced:
                    if offer.size > self.room():
                        raise Unavailable("There is no room for another replica.")
                    await self._download(child, offer, path, timeout_s, tally, advanced)
                    replica = await _to_the_end(self._install, wanted, path)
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
        tally.replicated += 1
        return replica

    def delete_abandoned(self) -> None:
        for path in self._folder.glob("*"):
            if path not in self._locks and path.stat().st_mtime < time.time() - _KEEP_UNFINISHED_S:
                path.unlink(missing_ok=True)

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
                tally.link_bytes += reply.link_bytes
                await _to_the_end(_append, path, unwritten)

    def _install(self, wanted: Wanted, path: Path) -> Replica:
        _, origin, stream, offer, verdict = wanted
        content = path.read_bytes()
        try:
            if hashlib.sha256(content).hexdigest() != offer.sha256:
                raise Unavailable(
                    f"A partition from {origin[0]!r} failed its checksum.", struck=True
                )
            rows = decode_table(content, messages.MAX_CELLS)
        except NarrowsError:
            path.unlink()
            raise
        replica = self._replicas.install(origin, stream, offer, verdict, rows)
        path.unlink()
        return replica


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
