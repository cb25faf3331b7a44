"""Brings each child's firings up, with one long poll that costs nothing while nothing fires."""

import asyncio
import logging
from functools import partial
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from narrows.model.batch import microseconds
from narrows.model.errors import BadInput, NarrowsError, Unavailable
from narrows.model.firings import MAX_FIRINGS, Firing
from narrows.model.link import FIRINGS
from narrows.model.names import SiteName, StreamName, fold
from narrows.runtime.http import MAX_WAIT_S
from narrows.runtime.remote import Remote
from narrows_datastore.triggers.book import Book, record, send
from narrows_datastore.triggers.jobs import Fired, Loss
from narrows_datastore.triggers.metrics import Metrics
from narrows_datastore.triggers.queues import Queues
from narrows_datastore.triggers.roster import Roster

log = logging.getLogger(__name__)

PAGE_BYTES = 128 * 1024
# Once a budget has only its reserve left, a storm of firings must not make the child hang up.
_THRIFTY_BYTES, _THRIFTY_PAUSE_S = 8 * 1024, 60
_MAX_ANSWER_BYTES = 2**21
_WAIT_S, _ANSWER_WITHIN_S = MAX_WAIT_S - 60, 60
_FIRST_RETRY_S, _LAST_RETRY_S, _REFUSED_RETRY_S = 0.25, 30, 600

_Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


class FiringsAsk(BaseModel):
    after: str | None = None
    wait_s: float = Field(0, ge=0, le=MAX_WAIT_S)
    max_bytes: int = Field(PAGE_BYTES, gt=0, le=PAGE_BYTES)


class _Sent(Firing, frozen=True):
    id: _Id
    site: SiteName
    stream: StreamName
    time: AwareDatetime


class _Answer(BaseModel):
    firings: list[_Sent] = Field(max_length=MAX_FIRINGS)
    gap: bool = False


class Gatherer:
    def __init__(
        self, site: str, remote: Remote, book: Book, roster: Roster, metrics: Metrics
    ) -> None:
        self._site = site
        self._remote = remote
        self._book = book
        self._roster = roster
        self._metrics = metrics
        self._via: dict[str, str] = {}

    async def run(self, installed: asyncio.Event) -> None:
        """Once the triggers are `installed`, so that no firing passes a relay by."""
        await installed.wait()
        tasks: dict[tuple[str, bool], asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            async for tree, _ in self._remote.trees():
                direct = (site for site in tree.sites if site.via == site.name and site.connected)
                self._via = {fold(site.name): fold(site.via) for site in tree.sites}
                children = {(site.name, "query" in site.stopped) for site in direct}
                for child in tasks.keys() - children:
                    tasks.pop(child).cancel()
                for child in children - tasks.keys():
                    tasks[child] = group.create_task(self._follow(*child))

    async def _follow(self, child: str, is_thrifty: bool) -> None:
        retry_s = _FIRST_RETRY_S
        while True:
            try:
                await self._fetch(child, _THRIFTY_BYTES if is_thrifty else PAGE_BYTES)
            except Unavailable:
                await asyncio.sleep(retry_s)
                retry_s = min(2 * retry_s, _LAST_RETRY_S)
            except NarrowsError as error:
                log.warning("Cannot get the firings of %r, and will try again. %s", child, error)
                await asyncio.sleep(_REFUSED_RETRY_S)
            else:
                retry_s = _FIRST_RETRY_S
                await asyncio.sleep(_THRIFTY_PAUSE_S if is_thrifty else 0.02)

    async def _fetch(self, child: str, max_bytes: int) -> None:
        sql = "SELECT max(last) FROM children WHERE site = ?"
        (after,) = await self._book.database.read(
            lambda db: db.execute(sql, [fold(child)]).fetchone()
        )
        ask = FiringsAsk(after=after, wait_s=_WAIT_S, max_bytes=max_bytes)
        body, timeout_s = ask.model_dump_json(exclude_defaults=True), _WAIT_S + _ANSWER_WITHIN_S
        async with self._remote.call(child, FIRINGS, body.encode(), timeout_s=timeout_s) as reply:
            content = await reply.read(_MAX_ANSWER_BYTES)
        try:
            answer = await asyncio.to_thread(_Answer.model_validate_json, content)
        except ValidationError:
            raise BadInput("Its answer is not a list of firings. Upgrade both sites.") from None
        if answer.firings:
            # Cancelled between the commit and its announcement, nobody would hear of it.
            filing = self._book.change(partial(self._file, child, answer))
            self._metrics.firings.labels("below").inc(await asyncio.shield(filing))

    def _speaks_for(self, child: str, site: str) -> bool:
        """Not for this site or another branch. A site that has since left is still its own."""
        return site != fold(self._site) and self._via.get(site, fold(child)) == fold(child)

    def _file(self, child: str, answer: _Answer, queues: Queues) -> int:
        """How many were new. The place to read on from is stored with them."""
        new = 0
        for firing in answer.firings:
            body, time_us = firing.model_dump_json().encode(), microseconds(firing.time)
            fired = Fired(firing.id, firing.stream, time_us, body, None, firing.state == "firing")
            if self._speaks_for(child, fold(firing.site)) and record(queues, fired):
                new += 1
                for relay in list(self._roster.relaying.get(fold(firing.stream), {}).values()):
                    if fold(relay.spec.relay or "") in ("*", fold(firing.trigger)):
                        send(queues, relay.key, relay.spec, fired)
        if answer.gap:
            reason = (
                f"Firings have left the list of {child!r} that may never have come here. Raise "
                "max_firings there."
            )
            queues.lose(child, "", Loss("link", reason, 0))
        row = (fold(child), answer.firings[-1].id)
        queues.db.execute("REPLACE INTO children VALUES (?, ?)", row)
        return new
