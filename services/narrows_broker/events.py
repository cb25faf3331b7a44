"""Keeps the changes of this site's links in the stream `narrows_links`."""

import asyncio
import logging
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pydantic import TypeAdapter

from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.link import LINK_CHANGES
from narrows.model.names import fold
from narrows.runtime.peers import Peers
from narrows_broker.memory import Change, Event, Memory

log = logging.getLogger(__name__)

MAX_QUEUED = 1000
MAX_LINKS = 2000
BURST = 20
ROW_EVERY_S = 300

_MAX_REASON = 500
_LAST_RETRY_S = 30
_ROWS = TypeAdapter(list[Event])


@dataclass
class _Pace:
    """Of one link: its last change, and whether that still waits for its turn."""

    last: Event
    held: bool = False
    paid_at: float = 0


class Events:
    """A row's link and time are its identity, so one that is written twice is stored once."""

    def __init__(self, peers: Peers, memory: Memory) -> None:
        self._peers = peers
        self._memory = memory
        self._queue = memory.state.events
        self._paces: dict[str, _Pace] = {}

    def record(self, link: str, change: Change, reason: str | None = None) -> bool:
        """Returns whether it is news, and not the link's last change again."""
        reason = reason and reason[:_MAX_REASON]
        event = Event(time=datetime.now(UTC), link=link, change=change, reason=reason)
        if pace := self._paces.get(fold(link)):
            last = pace.last
            if (last.change, last.reason) == (change, reason):
                return False
            if timedelta() <= last.time - event.time < timedelta(seconds=1):
                event.time = last.time + timedelta(microseconds=1)
            event.skipped = last.skipped + 1 if pace.held else 0
        else:
            if len(self._paces) >= MAX_LINKS:
                del self._paces[next(iter(self._paces))]
            pace = self._paces[fold(link)] = _Pace(event)
        pace.last, pace.held = event, True
        self._release(pace)
        return True

    async def keep_writing(self) -> None:
        wait_s, complaint = 1, None
        while True:
            await asyncio.sleep(wait_s)
            try:
                await self.write()
                wait_s, complaint = 1, None
            except NarrowsError as error:
                wait_s = min(2 * wait_s, _LAST_RETRY_S)
                if not isinstance(error, Unavailable) and error.detail != complaint:
                    complaint = error.detail
                    log.warning(
                        "Cannot write to %s, and will try again. %s", LINK_CHANGES, complaint
                    )

    async def write(self) -> None:
        for pace in self._paces.values():
            self._release(pace)
        if not (rows := list(self._queue)):
            return
        await self._peers.request(
            "datastore",
            f"/v1/streams/{LINK_CHANGES}/rows",
            method="POST",
            params={"identity": "series", "tags": "link"},
            headers={"content-type": "application/json"},
            content=_ROWS.dump_json(rows),
            within_s=30,
        )
        written = set(map(id, rows))
        self._queue[:] = [event for event in self._queue if id(event) not in written]
        self._memory.sites_changed = True

    def _release(self, pace: _Pace) -> None:
        now = time.monotonic()
        if not pace.held or pace.paid_at - now > (BURST - 1) * ROW_EVERY_S:
            return
        pace.held, pace.paid_at = False, max(pace.paid_at, now) + ROW_EVERY_S
        if self._peers.has("datastore"):
            self._queue.append(pace.last)
            if len(self._queue) > MAX_QUEUED:
                self._drop_oldest()
            self._memory.sites_changed = True

    def _drop_oldest(self) -> None:
        """The next row of its link, or else of any, says that it is missing."""
        oldest = self._queue.pop(0)
        heir = next((each for each in self._queue if each.link == oldest.link), self._queue[0])
        heir.skipped += oldest.skipped + 1
