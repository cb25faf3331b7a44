"""Runs this site's piece of one pipeline, and makes it anew for a new share or a child's cut."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from narrows.algorithms.placement.cuts import Branching, Cut
from narrows.model.errors import NarrowsError
from narrows.model.names import fold
from narrows.model.pipelines import Pipeline
from narrows.model.spread import Share, share_name
from narrows.runtime.tasks import to_the_end
from narrows_analytics.journal import Journal, Place
from narrows_analytics.running import Means, Running
from narrows_analytics.spread.carrier import Carrier
from narrows_analytics.spread.children import Children
from narrows_analytics.spread.inbox import PieceSources, inbox_mark, place_at
from narrows_analytics.spread.moves import Move, Standpoint, moved, received, recut
from narrows_analytics.spread.notes import INBOX, UP, Note, Recut, next_note
from narrows_analytics.spread.parts import Piece
from narrows_analytics.spread.pieces import piece_of
from narrows_analytics.spread.sharing import Sharing
from narrows_analytics.spread.wire import Standing

SHARE_MEMO, _STANDPOINT_MEMO = "share", "standpoint"
_RETRY_S, _BROKEN_AFTER_S = 2, 10
# Past this part of its memory, a pipeline keeps no more results for a site that is away.
_PATIENT_SHARE = 6


@dataclass(frozen=True)
class Surroundings:
    means: Means
    children: Children
    sharing: Sharing
    running: dict[str, Running]
    """All that the site runs, by folded name. A branch enters its own."""


class Branch:
    def __init__(self, around: Surroundings, name: str, share: Share, journal: Journal) -> None:
        """It runs nothing until it `adopt`s a share."""
        self.name, self.journal, self._around = name, journal, around
        self.carriers: dict[str, Carrier] = {}
        self._branching, self._error = Branching(share), ""
        self._standpoint = Standpoint.model_validate_json(journal.memos.get(_STANDPOINT_MEMO, "{}"))
        self._is_owner = share.owner == around.means.context.settings.site
        self._piece: Piece | None = None
        self._is_interrupted = False
        self._changing, self._due = asyncio.Lock(), asyncio.Event()
        self._carrying: dict[str, asyncio.Task[None]] = {}
        journal.hold(UP)
        journal.hold(INBOX)
        self._keeping = asyncio.create_task(self._keep_current())

    @property
    def share(self) -> Share:
        return self._branching.share

    @property
    def pipeline(self) -> Pipeline:
        return self.share.pipeline

    @property
    def cut(self) -> Cut:
        return self._standpoint.cut or Cut()

    @property
    def running(self) -> Running | None:
        return self._around.running.get(fold(self.name)) if self._piece else None

    @property
    def fault(self) -> str | None:
        """Of this site's own part."""
        error = one.run.error if (one := self.running) else None
        return self._error or self._breach() or (error.detail if error else None)

    @property
    def broken_arrow(self) -> str | None:
        silent = (one for one in self.carriers.values() if (one.silent_s or 0) > _BROKEN_AFTER_S)
        return next((f"No rows come from {one.child}. {one.fault or ''}" for one in silent), None)

    async def adopt(self, share: Share) -> None:
        """Raises Unavailable, and then tries again by itself."""
        async with self._changing:
            await self.journal.commit(memos={SHARE_MEMO: share.model_dump_json()})
            if share != self.share:
                self._standpoint = self._standpoint.model_copy(update={"learned": {}})
            self._branching = await asyncio.to_thread(Branching, share)
            try:
                await self._renew()
            except NarrowsError:
                self._due.set()
                raise

    async def close(self) -> None:
        """Leaves the journal open, and the run as it is."""
        tasks = [self._keeping, *self._carrying.values()]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    def status(self) -> dict[str, Any]:
        return {"arrows": {child: one.status() for child, one in self.carriers.items()}}

    # For the outbox.

    def standing(self) -> tuple[Standing, str | None]:
        if fault := self.fault:
            return "stopped", fault
        return "live" if (one := self.running) and one.run.figures.tasks else "behind", None

    def introduction(self) -> Note:
        wants = {token: want.instance for token, want in self._standpoint.wants.items()}
        return Note(Recut(claim=self.cut.claim, wants=wants))

    async def cleared(self, notes: Sequence[Note]) -> list[Note]:
        return await self._around.sharing.cleared(self.name, self.share, notes, self.journal)

    async def receive(self, note: Note) -> None:
        async with self._changing:
            is_waiting = self._standpoint.is_waiting
            if move := received(self._standpoint, note, self.journal.book.state):
                self._due.set()
                await self._commit(move, has_stopped=is_waiting)

    # For the sources.

    def is_held(self) -> bool:
        return bool(self._breach())

    def is_patient(self, silent_s: float) -> bool:
        tasks = one.run.figures.tasks.values() if (one := self.running) else ()
        most = self._around.means.context.settings.pipeline_memory_bytes / _PATIENT_SHARE
        return silent_s < self.pipeline.patience and sum(t.state_bytes for t in tasks) < most

    async def absorbs(self, head: Recut) -> bool:
        async with self._changing:
            after = await asyncio.to_thread(recut, self._branching, self._standpoint, head)
            if head.states or head.wants or after.cut != self.cut:
                return False
            await self._commit(Move(after, self.journal.book.state, {}, []), has_stopped=False)
            return True

    async def interrupt(self, learned: Mapping[str, Collection[str]]) -> None:
        known = self._standpoint.learned
        more = {box: known.get(box, frozenset()).union(names) for box, names in learned.items()}
        self._standpoint = self._standpoint.model_copy(update={"learned": known | more})
        self._is_interrupted = True
        self._due.set()
        await asyncio.Event().wait()

    async def _keep_current(self) -> None:
        while await self._due.wait():
            self._due.clear()
            try:
                async with self._changing:
                    await self._renew()
            except NarrowsError as error:
                self._error = error.detail
                await asyncio.sleep(_RETRY_S)
                self._due.set()

    async def _renew(self) -> None:
        await self._carry()
        if self._standpoint.is_waiting:
            return
        supposed = await asyncio.to_thread(recut, self._branching, self._standpoint, None)
        piece, running = await self._piece_at(supposed), self._around.running
        if not self._is_interrupted:  # Otherwise it has stopped reading, and must not wait longer.
            if supposed.cut == self.cut and piece == self._piece:
                return
            if old := running.get(fold(self.name)):
                await old.run.prepare(self._around.means.sources(self.name, piece))
        if old := running.get(fold(self.name)):
            await old.give_way()
            del running[fold(self.name)]
        self._piece, self._is_interrupted = None, False
        await self._move(None)
        while not self._standpoint.is_waiting and (found := await self._next_cut()):
            await self._move(found)
        self._error = ""
        await self._start()

    async def _next_cut(self) -> tuple[Note, Place] | None:
        """The note that the piece would read next, if that is a child's new cut."""
        mark = inbox_mark(self.journal, await self.journal.places())
        found = await next_note(self.journal, INBOX, mark)
        return (
            (found[1], place_at(found[0])) if found and isinstance(found[1].head, Recut) else None
        )

    async def _move(self, found: tuple[Note, Place] | None) -> None:
        await self.journal.places()  # After any commit that is still under way.
        book = self.journal.book
        given = self._branching, self._standpoint, found and found[0], book.state
        move = await asyncio.to_thread(moved, *given, self.journal.chunk, is_owner=self._is_owner)
        await self._commit(move, book.places | {INBOX: found[1]} if found else None)

    async def _commit(
        self, move: Move, places: Mapping[str, Place] | None = None, *, has_stopped: bool = True
    ) -> None:
        """While the piece runs, the state is its own to commit."""
        memos = {_STANDPOINT_MEMO: move.standpoint.model_dump_json()}
        state = move.state if has_stopped else None

        async def commit() -> None:
            await self.journal.commit(move.entries, places, state, move.chunks, memos=memos)
            self._standpoint = move.standpoint

        # A parent may hang up, or the run be stopped, once the journal has it.
        await to_the_end(commit())

    async def _piece_at(self, standpoint: Standpoint) -> Piece:
        cut, learned = standpoint.cut or Cut(), standpoint.learned
        return await asyncio.to_thread(piece_of, self._branching, cut, learned)

    async def _start(self) -> None:
        """While it waits for state, it only fixes where any new source starts."""
        means, piece = self._around.means, await self._piece_at(self._standpoint)
        sources = PieceSources(self.name, piece, means, self)
        new = Running(means, self.name, piece, self.journal, sources=sources)
        with suppress(NarrowsError):
            await new.run.pin()
        if not self._standpoint.is_waiting:
            self._piece, self._around.running[fold(self.name)] = piece, new
            new.start()

    async def _carry(self) -> None:
        children = self._branching.children
        for child in self.carriers.keys() - set(children):
            (task := self._carrying.pop(child)).cancel()
            await asyncio.wait([task])
            del self.carriers[child]
        submitted = self.name if self._is_owner else self.name.removesuffix(f"@{self.share.owner}")
        for child in (child for child in children if child not in self.carriers):
            names = self.name, (share_name(submitted, self.share.owner, child), self.share.creation)
            one = self.carriers[child] = Carrier(self._around.children, self.journal, *names, child)
            self._carrying[child] = asyncio.create_task(self._vital(one))

    async def _vital(self, carrier: Carrier) -> None:
        async with self._around.means.context.health.vital("analytics", carrier.keep_carrying()):
            await asyncio.Event().wait()

    def _breach(self) -> str | None:
        return self._around.sharing.breach(self.share, self.cut)
