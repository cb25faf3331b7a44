"""Acts on a child's answer: heeds its verdicts on the replicas, and fetches what it offers."""

import asyncio
import contextlib
from collections.abc import Sequence

from narrows.model.coverage import Ranges, Verdict
from narrows.model.errors import NarrowsError, Unavailable
from narrows_datastore.holdings import Holdings
from narrows_datastore.messages import Offer, OriginAnswer
from narrows_datastore.query.asking import Heard
from narrows_datastore.query.terms import RolledUp, Terms, ViewOutdated, Vouched
from narrows_datastore.replication.archives import Archives
from narrows_datastore.replication.fetcher import Fetcher, Wanted
from narrows_datastore.replication.freshness import Freshness, Sighting
from narrows_datastore.replication.replica import Held, Origin, Replica, joined, judged
from narrows_datastore.replication.rollup_copy import RollupCopy
from narrows_datastore.replication.set_aside import STRIKES
from narrows_datastore.storage.partition_list import PartitionList
from narrows_datastore.view import View


class Settling:
    def __init__(self, holdings: Holdings, fetcher: Fetcher, archives: Archives) -> None:
        self.freshness = Freshness()
        self._holdings = holdings
        self._fetcher = fetcher
        self._archives = archives

    async def face_losses(self, view: View, heard: Heard) -> dict[Origin, Sequence[Replica]]:
        """The archived files that count. Raises ViewOutdated if the replicas have had to change."""
        replicas, child, outdated = self._holdings.replicas, heard.question.child, False
        for origin, rollups in heard.rollups:
            if rollups.gone:
                gone = _at(view.held.get(origin, Held()).rollups, rollups.gone, child)
                with contextlib.suppress(Unavailable):
                    await asyncio.to_thread(self._fetcher.discard_rollups, origin, gone)
        for origin, about in heard.origins:
            outdated |= about.verdicts[0].position is None
            if (verdict := about.verdicts[0]).deletions:
                live = view.held.get(origin, Held()).live
                outdated |= await asyncio.to_thread(replicas.delete_rows, origin, live, verdict)
            if about.history:
                files = {replica.file for replica in view.held.get(origin, Held()).replicas}
                outdated |= await asyncio.to_thread(
                    replicas.reconcile, origin, files, about.history, direct=origin[0] == child
                )
        archives: dict[Origin, Sequence[Replica]] = {}
        for key, stream in heard.answer.streams.items():
            if stream.archive and not outdated:
                held = view.held.get(origin := (child, key), Held())
                counted = await self._archives.beside(origin, held, stream.archive)
                archives[origin], outdated = counted or (), counted is None
        if outdated:
            self._holdings.changed.notify()
            raise ViewOutdated(f"What is archived of {child!r} keeps changing. Try again.")
        return archives

    async def settle(
        self, view: View, heard: Heard, terms: Terms, *, each_alone: bool = False
    ) -> dict[Origin, Vouched]:
        """With `each_alone`, a transfer that fails holds up no other, and is left out."""
        return {
            origin: await self._settle(view, heard, origin, about, terms, each_alone)
            for origin, about in heard.origins
        }

    async def settle_rollups(self, view: View, heard: Heard, terms: Terms) -> RolledUp:
        named = {}
        for origin, about in heard.rollups:
            copies = list(view.held.get(origin, Held()).rollups)
            for offer in about.offers:
                wanted = _wanted(view, heard, origin, offer, rollup=True)
                known = view.known_of(heard.question.child, origin[1])
                deleted_at = known.deleted_at.get(origin[0], 0)
                within_s, tally = terms.remaining_s(), terms.tally
                copies.append(await self._fetcher.fetch_rollup(wanted, deleted_at, within_s, tally))
            for number, places in about.read.items():
                named[number, origin] = _at(copies, places, heard.question.child)
        return named

    async def _settle(
        self,
        view: View,
        heard: Heard,
        origin: Origin,
        about: OriginAnswer,
        terms: Terms,
        each_alone: bool,
    ) -> Vouched:
        child = heard.question.child
        held, replicas = view.held.get(origin, Held()), self._holdings.replicas
        verdict, *above = about.verdicts
        if len(above) != len(terms.above.get(origin, ())):
            raise NarrowsError(f"Site {child!r} did not judge each coverage.")
        usable = held.live
        if touched := held.touched_by(verdict):
            usable = await asyncio.to_thread(self._judge, origin, held, touched, verdict)
        until, gaps = about.complete_until, about.gaps
        for withheld in about.withheld:
            self._fetcher.set_aside.failed(origin, withheld.ranges, withheld.reason, STRIKES)
        for offer in about.offers:
            wanted, within_s = _wanted(view, heard, origin, offer), terms.remaining_s()
            try:
                replica = await self._fetcher.fetch(wanted, verdict, usable, within_s, terms.tally)
                usable = joined(usable, replica)
            except NarrowsError as error:
                if not (each_alone and error.facts.get("struck")):
                    raise
                until = gaps = None
            self._holdings.changed.notify()
        commits = usable.ranges
        if gaps:
            self.freshness.note(
                origin, Sighting(heard.asked_at, commits, verdict.overwrite_version, gaps)
            )
        if usable and until is not None and until != held.complete_until:
            with contextlib.suppress(Unavailable):
                await asyncio.to_thread(replicas.mark_complete, origin, until, commits)
        return Vouched(usable, verdict, above, about.history, until, gaps)

    def _judge(
        self, origin: Origin, held: Held, touched: Sequence[Replica], verdict: Verdict
    ) -> PartitionList[Replica]:
        """Returns what the verdict leaves of the live replicas."""
        # On a full disk the verdict still holds for this query, and the next one gets it again.
        with contextlib.suppress(Unavailable):
            self._holdings.replicas.judge(origin, {one.file for one in touched}, verdict)
        return held.live.swapped(touched, filter(None, (judged(one, verdict) for one in touched)))


def _wanted(
    view: View, heard: Heard, origin: Origin, offer: Offer, *, rollup: bool = False
) -> Wanted:
    child = heard.question.child
    if (schema := view.known_of(child, origin[1]).sites.get(origin[0])) is None:
        raise NarrowsError(f"Site {child!r} offers rows of a stream that has no schema.")
    if bool(offer.mark) != rollup:
        raise NarrowsError(f"Site {child!r} offers a rollup as rows, or rows as a rollup.")
    return Wanted(child, origin, schema, offer, heard.question.stances[origin[1]])


def _at(copies: Sequence[RollupCopy], places: Ranges, child: str) -> list[RollupCopy]:
    if places - Ranges([(0, len(copies) - 1)]):
        raise NarrowsError(f"Site {child!r} names a rollup that is not held here.")
    return [one for first, last in places for one in copies[first : last + 1]]
