"""The parent's side of rows that a child has lost: reading them right, and sending them back."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from narrows.formats.parts import join_parts
from narrows.formats.wire import encode_table
from narrows.model.coverage import Ranges
from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.link import RESTORE
from narrows.runtime.remote import Remote
from narrows_datastore import messages
from narrows_datastore.holdings import Holdings
from narrows_datastore.messages import ArchiveAnswer, ArchiveAsk, Restoration
from narrows_datastore.replication.replica import Held, Origin, Replica, not_regained

log = logging.getLogger(__name__)

_MAX_SPANS = 16
_SEND_WITHIN_S = 3600
_FIRST_RETRY_S, _LAST_RETRY_S = 0.5, 120


@dataclass(frozen=True)
class _Checked:
    """The commits of one run of a child that share no row with its archive."""

    run: str = ""
    upto: int = 0


class Archives:
    def __init__(self, holdings: Holdings, remote: Remote) -> None:
        self.faults: dict[Origin, str] = {}
        """Why the last attempt to send an archive back failed."""
        self._holdings = holdings
        self._replicas = holdings.replicas
        self._remote = remote
        self._checked: dict[Origin, _Checked] = {}
        # The run of the child that has refused rows, and would only refuse them again.
        self._refused: dict[Origin, str] = {}

    def ask(self, origin: Origin, held: Held) -> ArchiveAsk | None:
        if not held.archive:
            return None
        checked = self._checked.get(origin, _Checked())
        series = (one for one in held.archive if _can_merge(one))
        spans = Ranges.union(one.contents.spans for one in series).coarsened(_MAX_SPANS)
        return ArchiveAsk(run=checked.run, checked=checked.upto, spans=spans)

    async def beside(
        self, origin: Origin, held: Held, answer: ArchiveAnswer
    ) -> list[Replica] | None:
        """Those of `held`'s archive that count beside the child's results, or None to ask again.

        A file that may share rows with the child goes back first, since only there can they merge.
        """
        counted = [left for one in held.archive if (left := not_regained(one, answer.regained))]
        if counted != held.archive:
            # On a full disk it still holds for this query, and the next one is told again.
            with suppress(Unavailable):
                await asyncio.to_thread(self._replicas.drop_regained, origin, answer.regained)
        now = {one.file: one for one in self._held(origin).archive}
        if any(not one.turn and one.file not in now for one in counted):
            return None
        contested = {
            one.file
            for one in counted
            if _can_merge(one) and Ranges(one.contents.spans) & answer.contested
        }
        if not contested:
            self._checked[origin] = _Checked(answer.run, answer.seq)
            return counted
        if self._refused.get(origin) != answer.run:
            self._checked[origin] = _Checked(answer.run, self._upto(origin, answer.run))
            await self.queue(origin, contested)
            await self._holdings.changed.until(
                lambda: origin in self.faults or not self._queued(origin, contested), None
            )
        if fault := self.faults.get(origin):
            raise Unavailable(
                f"It has lost rows of {counted[0].stream!r} that are archived here, and must get "
                f"some back before it can answer. {fault} `narrows archive` shows them."
            )
        return None

    async def queue(self, origin: Origin, files: Collection[str]) -> None:
        """They go back in the background, across restarts too."""
        await asyncio.to_thread(self._replicas.queue, origin, files)
        self.faults.pop(origin, None)
        self._refused.pop(origin, None)
        self._holdings.changed.notify()

    async def run(self) -> None:
        sending: dict[Origin, asyncio.Task[None]] = {}

        def waiting() -> list[Origin]:
            held = self._replicas.held.items()
            return [origin for origin, one in held if one.returning and origin not in sending]

        async def send(origin: Origin) -> None:
            await self._send_all(origin)
            del sending[origin]

        async with asyncio.TaskGroup() as group:
            while True:
                seen = self._replicas.held
                for origin in waiting():
                    sending[origin] = group.create_task(send(origin))
                await self._holdings.changed.until(partial(self._has_changed, seen), None)

    def _has_changed(self, seen: object) -> bool:
        return self._replicas.held is not seen

    async def _send_all(self, origin: Origin) -> None:
        retry_s = _FIRST_RETRY_S
        while queue := self._held(origin).returning:
            try:
                await self._send(origin, queue[0])
                await asyncio.to_thread(self._replicas.discard, origin, {queue[0].file})
                self.faults.pop(origin, None)
                retry_s = _FIRST_RETRY_S
            except NarrowsError as error:
                if self.faults.get(origin) != error.detail:
                    log.warning("Cannot send %r back to %r. %s", origin[1], origin[0], error)
                self.faults[origin] = error.detail
                self._holdings.changed.notify()
                # After any other failure the child may have the rows, so they stay in the queue.
                if error.facts.get("refused"):
                    await self._give_up(origin)
                await self._holdings.changed.until(lambda: origin not in self.faults, retry_s)
                retry_s = min(2 * retry_s, _LAST_RETRY_S)
            self._holdings.changed.notify()

    async def _give_up(self, origin: Origin) -> None:
        self._refused[origin] = self._checked.get(origin, _Checked()).run
        try:
            await asyncio.to_thread(self._replicas.empty_queue, origin)
        except Unavailable as error:
            log.warning("Cannot stop sending %r back to %r. %s", origin[1], origin[0], error)

    async def pass_down(self, site: str, body: bytes) -> None:
        """Send a restoration on its way to a site at any depth."""
        sites = await self._holdings.directory.sites()
        via = next((one.via for one in sites if one.name == site), site)
        async with self._remote.call(via, RESTORE, body, timeout_s=_SEND_WITHIN_S) as reply:
            await reply.read(messages.MAX_MESSAGE_BYTES)

    async def _send(self, origin: Origin, replica: Replica) -> None:
        with self._holdings.store.files.pinned():
            body = await asyncio.to_thread(self._encode, origin[0], replica)
        await self.pass_down(origin[0], body)

    def _encode(self, site: str, replica: Replica) -> bytes:
        rows = self._holdings.store.files.read_commits(replica, replica.ranges)
        about = Restoration(
            site=site,
            commits=replica.commits,
            stream=replica.stream,
            identity=replica.identity,
            lost_after=replica.lost_after,
            tags=tuple(tag for tag in replica.tags if tag in rows.column_names),
        )
        return b"".join(join_parts([messages.encode(about), encode_table(rows)]))

    def _upto(self, origin: Origin, run: str) -> int:
        checked = self._checked.get(origin, _Checked())
        return checked.upto if checked.run == run else 0

    def _held(self, origin: Origin) -> Held:
        return self._replicas.held.get(origin, Held())

    def _queued(self, origin: Origin, files: Collection[str]) -> bool:
        return any(one.file in files for one in self._held(origin).returning)


def _can_merge(replica: Replica) -> bool:
    return replica.identity == "series" and not replica.summary
