"""The parent's side of handing tables down: it tells each child the list, and sends what it wants.

The whole list is stated each time, so no history is kept, and a child converges from any state.
"""

import asyncio
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

from pydantic import BaseModel

from narrows.formats.parts import join_parts
from narrows.model.errors import BadInput, NarrowsError
from narrows.model.link import TABLE_LIST, TABLE_ROWS
from narrows.runtime.http import MAX_WAIT_S
from narrows.runtime.remote import Remote
from narrows.runtime.tasks import Signal, race
from narrows_datastore import messages
from narrows_datastore.holdings import Holdings
from narrows_datastore.metrics import Metrics
from narrows_datastore.references.messages import (
    MAX_LACKING,
    Gap,
    ListAnswer,
    ListAsk,
    Listed,
    mark_of,
    version_of_list,
)
from narrows_datastore.references.shelf import Kept

log = logging.getLogger(__name__)

_ANSWER_WITHIN_S = 60
_SEND_WITHIN_S = 3600
_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 300


class Standing(BaseModel):
    """Where one child stands with one table."""

    site: str
    state: Literal["current", "pending", "refused"]
    detail: str | None = None
    lacking: tuple[str, ...] = ()


class _Branch(NamedTuple):
    """A child is served afresh when this changes."""

    child: str
    may_send: bool


@dataclass(frozen=True)
class _Report:
    """What a child last said, and of which versions."""

    versions: frozenset[str] = frozenset()
    gaps: Mapping[str, Gap] = field(default_factory=dict)


class Giver:
    def __init__(self, holdings: Holdings, remote: Remote, metrics: Metrics) -> None:
        self.news = Signal()
        """Notified when the tables, the children or their standings change, and at no write."""
        self._tables_changed = Signal()
        self._holdings = holdings
        self._remote = remote
        self._metrics = metrics
        self._reports: dict[str, _Report] = {}
        self._faults: dict[str, str] = {}
        self._packing = asyncio.Lock()

    def standings(self, version: str) -> list[Standing]:
        return [self._standing(child, version) for child in sorted(self._holdings.directory.below)]

    def lacking(self, version: str) -> tuple[str, ...]:
        """Some of the sites below that are not known to have this version, if any are."""
        found = (
            one.lacking if one.state == "current" else (one.site,)
            for one in self.standings(version)
        )
        return tuple(site for sites in found for site in sites)[:MAX_LACKING]

    def count_behind(self) -> int:
        return sum(bool(self.lacking(version)) for version in self._given())

    async def watch(self) -> None:
        """Spares every child's task from waking at each commit, or at another child's news."""
        holdings, known = self._holdings, None

        def differs(tables: object, below: object) -> bool:
            return holdings.shelf.tables is not tables or holdings.directory.below is not below

        while True:
            seen = partial(differs, holdings.shelf.tables, holdings.directory.below)
            self.news.notify()
            if known is not (known := holdings.shelf.tables):
                self._tables_changed.notify()
            await holdings.changed.until(seen, None)

    async def run(self) -> None:
        tasks: dict[_Branch, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            async for tree, broker_was_away in self._remote.trees():
                branches = {
                    _Branch(site.name, "replication" not in site.stopped)
                    for site in tree.sites
                    if site.via == site.name and site.connected
                }
                for branch in [one for one in tasks if broker_was_away or one not in branches]:
                    tasks.pop(branch).cancel()
                for branch in branches - set(tasks):
                    tasks[branch] = group.create_task(self._serve(branch))

    def _standing(self, child: str, version: str) -> Standing:
        report = self._reports.get(child, _Report())
        gap = report.gaps.get(version, Gap())
        if gap.wanted or version not in report.versions:
            return Standing(site=child, state="pending", detail=self._faults.get(child))
        if gap.refusal:
            return Standing(site=child, state="refused", detail=gap.refusal)
        return Standing(site=child, state="current", lacking=gap.lacking)

    def _given(self) -> dict[str, Kept]:
        """By version."""
        tables = self._holdings.shelf.tables.values()
        return {kept.entry.version: kept for kept in tables if kept.entry.hand_down}

    async def _serve(self, branch: _Branch) -> None:
        child, retry_s = branch.child, _FIRST_RETRY_S
        while True:
            given, began = self._given(), time.monotonic()
            try:
                await self._converge(branch, given)
            except Exception as error:
                if time.monotonic() - began > _LAST_RETRY_S:
                    retry_s = _FIRST_RETRY_S
                detail = error.detail if isinstance(error, NarrowsError) else repr(error)
                level = logging.DEBUG if isinstance(error, NarrowsError) else logging.ERROR
                log.log(level, "Cannot hand tables to %r, and will try again. %s", child, detail)
                self._faults[child] = detail
                # A child that turns the request down, as an older release does, will again.
                await self._until_changed(
                    given, MAX_WAIT_S if isinstance(error, BadInput) else retry_s
                )
                retry_s = min(2 * retry_s, _LAST_RETRY_S)

    async def _converge(self, branch: _Branch, given: Mapping[str, Kept]) -> None:
        """Returns when other tables than `given` are handed down."""
        child, listed = branch.child, [Listed.of(kept.entry) for kept in given.values()]
        version, before = version_of_list(listed), self._reports.get(child)
        is_new = before is not None and before.versions != given.keys()
        ask = ListAsk(version=version, tables=listed if is_new else None)
        gaps: Mapping[str, Gap] = {}
        while self._given().keys() == given.keys():
            asking = asyncio.create_task(self._ask(child, ask))
            await race(asking, asyncio.create_task(self._until_changed(given)))
            if asking.cancelled():
                return
            if (answer := asking.result()).unknown and ask.tables is None:
                ask, gaps = ListAsk(version=version, tables=listed), {}
                continue
            if answer.unknown:
                raise NarrowsError("It was given another list of tables meanwhile.")
            gaps = gaps if answer.gaps is None else answer.gaps
            self._reports[child] = _Report(frozenset(given), gaps)
            self._faults.pop(child, None)
            self.news.notify()
            ask = ListAsk(version=version, seen=mark_of(gaps), wait_s=MAX_WAIT_S - _ANSWER_WITHIN_S)
            wanted = [given[one] for one, gap in gaps.items() if gap.wanted and one in given]
            if not given:
                await self._until_changed(given)
            elif wanted and not branch.may_send:
                self._faults[child] = "The link's policy holds back replication for now."
            elif wanted:
                await self._send_while_given(child, min(wanted, key=lambda kept: kept.entry.size))

    async def _until_changed(self, given: Mapping[str, Kept], wait_s: float | None = None) -> None:
        await self._tables_changed.until(lambda: self._given().keys() != given.keys(), wait_s)

    async def _ask(self, child: str, ask: ListAsk) -> ListAnswer:
        body, timeout_s = messages.encode(ask), ask.wait_s + _ANSWER_WITHIN_S
        async with self._remote.call(child, TABLE_LIST, body, timeout_s=timeout_s) as reply:
            return messages.decode(ListAnswer, await reply.read(messages.MAX_MESSAGE_BYTES))

    async def _send_while_given(self, child: str, kept: Kept) -> None:
        """A change of another table lets the transfer go on, so that nothing is sent twice."""
        withdrawn = self._tables_changed.until(
            lambda: kept.entry.version not in self._given(), None
        )
        sending = asyncio.create_task(self._send(child, kept))
        await race(sending, asyncio.create_task(withdrawn))
        if not sending.cancelled():
            sending.result()

    async def _send(self, child: str, kept: Kept) -> None:
        async with self._packing:
            packed = await asyncio.to_thread(lambda: kept.packed)
        body = b"".join(join_parts([kept.entry.version.encode(), packed]))
        try:
            async with self._remote.call(
                child, TABLE_ROWS, body, timeout_s=_SEND_WITHIN_S
            ) as reply:
                await reply.read(messages.MAX_MESSAGE_BYTES)
        except NarrowsError as error:
            self._metrics.tables_sent.labels("failed").inc()
            # Whatever the child had against these rows, its next answer may want others.
            raise NarrowsError(error.detail) from error
        self._metrics.tables_sent.labels("done").inc()
        self._metrics.tables_sent_bytes.inc(reply.link_bytes)
