"""Reads a piece's streams, and the notes that its site's children have sent."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Protocol

import pyarrow as pa

from narrows.algorithms.pipelines.progress import NEVER, Progress, merged
from narrows.algorithms.placement.cuts import Cut
from narrows.algorithms.placement.instances import box_of, lane_of
from narrows.formats.ipc import unpack
from narrows.model.names import NANOS
from narrows.model.pipelines import CHANGE
from narrows.model.spread import Share
from narrows_analytics.entries import undelivered
from narrows_analytics.journal import LINK, Journal, Mark, Place
from narrows_analytics.messages import Design, Entry
from narrows_analytics.running import Means
from narrows_analytics.sources import PAGE_BYTES, POLL_S, Outdated, Read, Sources
from narrows_analytics.spread.carrier import Carrier
from narrows_analytics.spread.notes import INBOX, UP, Note, Recut, Rows, next_note
from narrows_analytics.spread.parts import Piece, schema_of

_NOTES_A_PAGE = 512
_AWAY_AFTER_S = 5
_STRAY = "They were on their way when the pipeline changed, and no box takes them now."

_Page = list[tuple[bytes, str | None]]


class Host(Protocol):
    journal: Journal
    carriers: dict[str, Carrier]

    @property
    def share(self) -> Share: ...

    @property
    def cut(self) -> Cut: ...

    def is_held(self) -> bool:
        """Whether rows are to wait in their streams."""

    def is_patient(self, silent_s: float) -> bool:
        """Whether results are still to be kept for a lane that has been silent so long."""

    async def absorbs(self, head: Recut) -> bool:
        """Whether a child's new cut changes nothing here."""

    async def interrupt(self, learned: Mapping[str, Collection[str]]) -> None:
        """Has the piece made anew. It never returns."""


def place_at(mark: Mark) -> Place:
    return Place(stream=INBOX, after=f"{mark.upto}-{mark.number}")


def inbox_mark(journal: Journal, places: Mapping[str, Place]) -> Mark:
    if place := places.get(INBOX):
        upto, number = map(int, (place.after or "").split("-"))
        return Mark(number, upto)
    return journal.cursors[INBOX][LINK]


class PieceSources(Sources):
    def __init__(self, name: str, piece: Piece, means: Means, host: Host) -> None:
        super().__init__(name, piece, means.datastore, means.point)
        self._host, self._journal, self._inlets = host, host.journal, piece.inlets
        self._most_waiting = int(means.context.settings.max_output_bytes)
        self._takers = defaultdict[str, list[str]](list)
        for inlet, spec in self._inlets.items():
            for instance in spec.instances:
                self._takers[instance].append(inlet)
        self._schemas = {inlet: schema_of(spec.shape) for inlet, spec in self._inlets.items()}
        self._heard: dict[str, tuple[Progress, float]] = {}
        self._began, taken = time.monotonic(), host.cut.taken.items()
        self._carriers = {
            one: host.carriers[child] for child, some in taken for one in some.values()
        }

    async def pinned(self, known: Mapping[str, Place]) -> dict[str, Place]:
        place = place_at(inbox_mark(self._journal, known))
        place = (
            place
            if known
            else place.model_copy(update={"stored_until": self._journal.end(INBOX).number})
        )
        own = await super().pinned(known)
        for name, outset in self._host.share.outsets.items():
            if name in own and own[name] != known.get(name):
                own[name] = own[name].model_copy(update=dict(outset))
        return dict.fromkeys([INBOX, *self._inlets], place) | own

    async def design(self) -> Design:
        """Each attempt begins here, and reads again what was not committed."""
        self._heard = {}
        return await super().design()

    async def read(
        self,
        design: Design,
        places: Mapping[str, Place],
        columns: Mapping[str, list[str]],
        resting: Collection[str],
    ) -> tuple[dict[str, Read], dict[str, pa.Table]]:
        found = await super().read(design, places, columns, resting)
        if self._host.is_held():  # By a rule that has come meanwhile.
            raise Outdated
        return found

    async def _read_logs(
        self, design: Design, places: Mapping[str, Place], resting: Collection[str]
    ) -> dict[str, Read]:
        journal, mark = self._journal, inbox_mark(self._journal, places)
        if (done := inbox_mark(journal, journal.book.places)) != journal.cursors[INBOX][LINK]:
            journal.advance(INBOX, LINK, done)
        await journal.changed.until(self._has_room, None)
        await journal.changed.until(
            lambda: journal.end(INBOX) != mark, POLL_S * (not self._streams)
        )
        pages, strays, mark = await self._take(mark)
        more = journal.end(INBOX) != mark
        if not more:
            self._catch_up()
        for stray in strays:
            await journal.commit(await asyncio.to_thread(_as_letters, stray, design))
        found = {INBOX: Read(place_at(mark), more=more)}
        for inlet, spec in self._inlets.items():
            lanes = [self._progress(instance, is_read=not more) for instance in spec.instances]
            contents = tuple(content for content, _ in pages[inlet])
            sites = tuple(site for _, site in pages[inlet])
            found[inlet] = Read(
                place_at(mark), contents, progress=merged(Progress(), lanes), lanes=sites
            )
        return found

    def _has_room(self) -> bool:
        return self._journal.backlog(UP, LINK) <= self._most_waiting and not self._host.is_held()

    async def _take(self, first: Mark) -> tuple[dict[str, _Page], list[Note], Mark]:
        """By inlet, the rows up to the next note that changes the piece. And those for none."""
        journal, mark = self._journal, first
        pages, strays = defaultdict[str, _Page](list), list[Note]()
        while mark.number - first.number < _NOTES_A_PAGE and mark.upto - first.upto < PAGE_BYTES:
            if not (found := await next_note(journal, INBOX, mark)):
                break
            reached, note = found
            head, learned = note.head, self._news(note)
            if learned or (isinstance(head, Recut) and not await self._host.absorbs(head)):
                if mark != first:
                    break
                await journal.changed.until(
                    lambda: inbox_mark(journal, journal.book.places) == first, None
                )
                await self._host.interrupt(learned)
            elif isinstance(head, Rows):
                takers = self._takers.get(instance := self._counted_as(head), [])
                strays += [] if takers or not head.count else [note]
                for inlet in takers:
                    pages[inlet] += [(table, lane_of(instance)) for table in note.tables]
                self._heard |= {instance: (head.progress, head.at)} if head.progress else {}
            mark = reached
        return pages, strays, mark

    def _counted_as(self, head: Rows) -> str:
        return self._host.cut.taken.get(head.child, {}).get(head.instance, "")

    def _news(self, note: Note) -> dict[str, set[str]]:
        """What the inlets for these rows are not ready for."""
        if not (isinstance(head := note.head, Rows) and head.count):
            return {}
        if not (takers := self._takers.get(instance := self._counted_as(head))):
            return {}
        ours, theirs = self._schemas[takers[0]], note.schema
        news = {
            field.name
            for field in theirs
            if pa.types.is_floating(field.type)
            and field.name in ours.names
            and pa.types.is_integer(ours.field(field.name).type)
        }
        news |= {NANOS} & set(theirs.names) - set(ours.names)
        news |= set() if self._inlets[takers[0]].revised else {CHANGE} & set(theirs.names)
        return {box_of(instance): news} if news else {}

    def _catch_up(self) -> None:
        """With all notes read, each lane is as far as its last, even one from before a restart."""
        for child, carrier in self._host.carriers.items():
            for name, instance in self._host.cut.taken.get(child, {}).items():
                if instance not in self._heard and name in carrier.position.progress:
                    self._heard[instance] = carrier.position.progress[name]

    def _progress(self, instance: str, *, is_read: bool) -> Progress:
        progress, at = self._heard.get(instance, (Progress(), 0))
        carrier = self._carriers.get(instance)
        silent_s = carrier.silent_s if carrier else time.monotonic() - self._began
        if is_read and silent_s is not None and (progress.idle or silent_s >= _AWAY_AFTER_S):
            return progress._replace(idle=True, away=self._host.is_patient(silent_s))
        if not progress.idle or progress.away:
            return progress
        if not (is_read and carrier and carrier.standing == "live"):
            return progress._replace(away=True)
        # An idle lane's time goes on at the clock's pace, which costs the link nothing.
        passed = max(0, round((time.time() - at) * 10**6)) if progress.watermark > NEVER // 2 else 0
        return progress._replace(watermark=progress.watermark + passed)


def _as_letters(note: Note, design: Design) -> list[Entry]:
    assert isinstance(note.head, Rows)
    return undelivered(f"boxes.{note.head.instance}", _STRAY, unpack(note.tables[0]), design)
