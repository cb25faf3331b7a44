"""Pulls one child's notes into the inbox, and takes state down to it."""

import asyncio
import time
from typing import Any

from pydantic import BaseModel

from narrows.algorithms.pipelines.progress import Progress
from narrows.model.errors import NarrowsError
from narrows.model.link import ARROWS
from narrows.runtime.outside import pauses
from narrows.runtime.tasks import race
from narrows_analytics.entries import letter
from narrows_analytics.journal import LINK, Journal, Mark
from narrows_analytics.spread.children import Children
from narrows_analytics.spread.notes import INBOX, Handed, Note, Rows, down, next_note
from narrows_analytics.spread.wire import LONGEST_WAIT_S, Given, Pull, Standing, decoded, encoded

_INBOX_BYTES = 16 * 2**20
_GAP = (
    "A site has been restored, or {child} has a new parent. So its rows may be missing or come "
    "again, and the windows that were open may be wrong."
)


class Position(BaseModel):
    """It is committed with the notes up to it."""

    log: str = ""
    after: Mark = Mark()
    progress: dict[str, tuple[Progress, float]] = {}
    """By instance, the latest, and when it came."""


class Carrier:
    def __init__(
        self, children: Children, journal: Journal, name: str, there: tuple[str, str], child: str
    ) -> None:
        """`there` is the pipeline's name at the child, and its creation."""
        self.child, self._memo = child, f"position {child}"
        self.position = Position.model_validate_json(journal.memos.get(self._memo, "{}"))
        self.standing: Standing | None = None
        """None while the child is out of reach."""
        self.fault: str | None = None
        self.rows = self.link_bytes = 0
        self._silent_since: float | None = time.monotonic()
        self._children, self._journal = children, journal
        self._name, (self._name_there, self._creation) = name, there
        journal.hold(down(child))

    @property
    def silent_s(self) -> float | None:
        """How long no rows could have come, or None while they can."""
        return None if self._silent_since is None else time.monotonic() - self._silent_since

    def status(self) -> dict[str, Any]:
        figures = {"rows": self.rows, "link_bytes": self.link_bytes}
        return {"state": self.standing or "away", "fault": self.fault, **figures}

    async def keep_carrying(self) -> None:
        journal, waits = self._journal, pauses()
        while True:
            await journal.changed.until(lambda: journal.backlog(INBOX, LINK) < _INBOX_BYTES, None)
            version = self._children.version
            try:
                await self._exchange()
                waits = pauses()
            except NarrowsError as error:
                self._note(None, error.detail)
                await self._children.changed(version, next(waits))

    async def _exchange(self) -> None:
        journal, log, known = self._journal, down(self.child), self.position
        handing = await next_note(journal, log, journal.cursors[log][LINK])
        pull = Pull(
            name=self._name_there,
            creation=self._creation,
            log=known.log,
            after=known.after,
            knows=self.standing,
        )
        pull.wait_s = 0 if handing else LONGEST_WAIT_S
        body = await asyncio.to_thread(encoded, pull, [handing[1]] if handing else [])
        calling = asyncio.create_task(self._children.call(self.child, ARROWS, body))
        has_more = journal.changed.until(lambda: not handing and journal.backlog(log, LINK), None)
        if calling not in await race(calling, asyncio.create_task(has_more)):
            return
        content, link_bytes = calling.result()
        self.link_bytes += link_bytes
        given, notes = await asyncio.to_thread(decoded, Given, content, self._children.max_bytes)
        await self._store(given, notes)
        if handing:
            journal.advance(log, LINK, handing[0])
        self._note(given.standing, given.fault)

    async def _store(self, given: Given, notes: list[Note]) -> None:
        if given.upto is None:
            return
        progress, entries = dict(self.position.progress), []
        for note in notes:
            if isinstance(head := note.head, Handed):
                raise NarrowsError(f"Site {self.child!r} sent a note that only a parent may.")
            head.child = self.child
            if isinstance(head, Rows):
                head.at = time.time()
                progress |= {head.instance: (head.progress, head.at)} if head.progress else {}
            else:
                progress = {n: one for n, one in progress.items() if n in head.claim.gives}
            entries.append(note.entry(INBOX))
        if given.gap:
            entries += letter(self._name, "arrows", _GAP.format(child=self.child))
        position = Position(log=given.log or self.position.log, after=given.upto, progress=progress)
        await self._journal.commit(entries, memos={self._memo: position.model_dump_json()})
        self.position = position
        self.rows += sum(entry.rows for entry in entries if entry.output == INBOX)

    def _note(self, standing: Standing | None, fault: str | None) -> None:
        self.standing, self.fault = standing, fault
        if standing in ("live", "behind"):
            self._silent_since = None
        elif self._silent_since is None:
            self._silent_since = time.monotonic()
