"""Takes one output's log to one sink, in order, and at its own pace."""

import asyncio
import logging

import pyarrow as pa

from narrows.formats.ipc import unpack
from narrows.model.errors import BadInput, NarrowsError, Unavailable
from narrows.runtime.outside import LAST_PAUSE_S, pauses
from narrows_analytics.entries import LETTERS, undelivered
from narrows_analytics.journal import Logged
from narrows_analytics.run import Run
from narrows_analytics.sinks import Message, Sink

log = logging.getLogger(__name__)

_TOO_FAR_BEHIND = "More than max_output_bytes were waiting to be delivered."


class Delivery:
    def __init__(self, run: Run, output: str, kind: str, sink: Sink, max_bytes: int) -> None:
        self.output, self.kind = output, kind
        self.error: str | None = None
        self.delivered = 0
        """Rows, in this run."""
        self._run, self._journal, self._sink, self._max_bytes = run, run.journal, sink, max_bytes

    @property
    def backlog(self) -> int:
        return self._journal.backlog(self.output, self.kind)

    async def keep_delivering(self) -> None:
        journal = self._journal
        while True:
            await journal.changed.until(lambda: self.backlog and self._run.design, None)
            try:
                entry = await journal.next(
                    self.output, journal.cursors[self.output][self.kind].number
                )
                if entry:
                    await self._deliver(entry)
            except Unavailable as error:
                self.error = error.detail
                await asyncio.sleep(LAST_PAUSE_S / 10)
            else:
                journal.advance(
                    self.output, self.kind, entry.mark if entry else journal.end(self.output)
                )

    async def _deliver(self, entry: Logged) -> None:
        rows = await asyncio.to_thread(lambda: self._sink.chosen(unpack(entry.content)))
        step, number = self._sink.rows_at_once or len(rows), entry.mark.number
        # An entry's number alone would come again after a restore.
        name = f"{self._journal.book.identity}-{self.output}-{number}-{entry.mark.upto:x}"
        for first in range(0, len(rows), step):
            message = Message(rows[first : first + step], number, f"{name}-{first}")
            if not await self._insist(message):
                await self._give_up(_TOO_FAR_BEHIND, rows[first:])
                return

    async def _insist(self, message: Message) -> bool:
        """False if the backlog has grown too large to go on with this entry."""
        waits = pauses()
        while not self._overflows():
            try:
                await self._sink.send(message)
            except NarrowsError as error:
                if isinstance(error, BadInput) and self.output != LETTERS:
                    await self._give_up(error.detail, message.rows)
                    return True
                if not self.error:
                    output = f"{self._run.name}/{self.output}"
                    log.warning("Cannot deliver %r, and will try again. %s", output, error)
                self.error = error.detail
                await self._journal.changed.until(self._overflows, next(waits))
            else:
                self.error, self.delivered = None, self.delivered + len(message.rows)
                return True
        return False

    def _overflows(self) -> bool:
        """A stream holds the pipeline back instead."""
        return self.kind != "stream" and self.backlog > self._max_bytes

    async def _give_up(self, reason: str, rows: pa.Table) -> None:
        place, design = f"outputs.{self.output}.{self.kind}", self._run.design
        assert design is not None
        await self._journal.commit(
            await asyncio.to_thread(undelivered, place, reason, rows, design)
        )
