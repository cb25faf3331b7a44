"""An output's log as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from narrows.formats.ipc import unpack
from narrows.formats.templates import as_json
from narrows.model.errors import NarrowsError
from narrows_analytics.entries import LETTERS, as_objects
from narrows_analytics.journal import Journal, Logged

READER = "reader"
"""The sink of an ad hoc query, which waits for it."""

_LOOK_EVERY_S, _KEEP_ALIVE_S = 0.5, 15
_EVENT_ROWS = 1000


@dataclass
class Tail:
    journal: Journal
    output: str
    number: int | None
    """The last entry that the reader has, or None to begin with the oldest since `since`."""
    check: Callable[[], None]
    """Raises why it must end, if it must."""
    since: float = 0
    with_letters: bool = False

    async def events(self) -> AsyncIterator[bytes]:
        journal, output, spoke_at = self.journal, self.output, time.monotonic()
        letters = journal.end(LETTERS).number

        def has_news() -> bool:
            has_letters = self.with_letters and journal.end(LETTERS).number > letters
            return has_letters or journal.end(output).number > (self.number or 0)

        yield _event(
            "start", {"output": output}, self._id(self.number) if self.number is not None else ""
        )
        try:
            while True:
                self.check()
                if not await journal.changed.until(has_news, _LOOK_EVERY_S):
                    if time.monotonic() - spoke_at > _KEEP_ALIVE_S:
                        spoke_at = time.monotonic()
                        yield b":\n\n"
                    continue
                if self.with_letters and (end := journal.end(LETTERS).number) > letters:
                    entry = await journal.next(LETTERS, letters)
                    letters = entry.mark.number if entry else end
                    async for event in self._rows("dead", entry, ""):
                        yield event
                if (end := journal.end(output).number) > (self.number or 0):
                    async for event in self._next(end):
                        yield event
        except NarrowsError as error:
            yield _event("end", error.problem())

    async def _next(self, end: int) -> AsyncIterator[bytes]:
        known, journal = self.number, self.journal
        entry = await journal.next(self.output, known or 0, self.since if known is None else 0)
        self.number = entry.mark.number if entry else end
        if known is not None and (entry is None or self.number != known + 1):
            yield _event("gap", {"detail": "Rows have been missed, and are no longer kept."})
        async for event in self._rows("rows", entry, self._id(self.number)):
            yield event
        if entry and READER in journal.cursors.get(self.output, {}):
            journal.advance(self.output, READER, entry.mark)

    async def _rows(self, kind: str, entry: Logged | None, last_id: str) -> AsyncIterator[bytes]:
        """Only an entry's last event has its id, so that resuming skips none of it."""
        rows = await asyncio.to_thread(unpack, entry.content) if entry else ()
        for first in range(0, len(rows), _EVENT_ROWS):
            part, is_last = rows[first : first + _EVENT_ROWS], first + _EVENT_ROWS >= len(rows)
            yield _event(kind, await asyncio.to_thread(as_objects, part), last_id * is_last)

    def _id(self, number: int) -> str:
        return f"{self.journal.book.identity}-{number}"


def resumed_at(journal: Journal, output: str, last_id: str) -> int:
    """-1, which gives a gap, for an id that is of another log."""
    identity, _, number = last_id.partition("-")
    is_ours = identity == journal.book.identity and number.isdecimal() and len(number) < 19
    return int(number) if is_ours and int(number) <= journal.end(output).number else -1


def _event(kind: str, data: object, identity: str = "") -> bytes:
    head = f"event: {kind}\n" + f"id: {identity}\n" * bool(identity)
    return b"%sdata: %s\n\n" % (head.encode(), as_json(data).content)
