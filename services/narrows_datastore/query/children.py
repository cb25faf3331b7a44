"""The exchanges with one child: for a query's results, for verdicts alone, and for pinned rows."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.link import Site
from narrows.model.names import fold
from narrows_datastore.fragment import Fragment
from narrows_datastore.holdings import Holdings
from narrows_datastore.jobs import FileSource
from narrows_datastore.query.asking import Asking, Heard, Question
from narrows_datastore.query.settling import Settling
from narrows_datastore.query.terms import Contribution, Terms, ViewOutdated, Vouched
from narrows_datastore.replication.archives import Archives
from narrows_datastore.replication.fetcher import Fetcher
from narrows_datastore.replication.policies import Stance
from narrows_datastore.replication.quota import NoRoom
from narrows_datastore.replication.replica import Origin, Replica
from narrows_datastore.storage.files import DamagedFile
from narrows_datastore.view import View

log = logging.getLogger(__name__)

_OFFERS_WITHIN_S = 120
_COPY_WITHIN_S = 3600
# The share of a query's remaining time that leaves enough to ship results instead.
_TRANSFER_SHARE = 0.5


class Children:
    def __init__(
        self,
        holdings: Holdings,
        asking: Asking,
        fetcher: Fetcher,
        archives: Archives,
        stance: Callable[[str, str], Stance],
    ) -> None:
        """`stance` takes a child and a stream's key."""
        self.stance = stance
        self.survey = asking.survey
        self.discard_rollups = fetcher.discard_rollups
        self.files = holdings.store.files
        self._holdings = holdings
        self._asking = asking
        self._fetcher = fetcher
        self._settling = Settling(holdings, fetcher, archives)
        self.freshness = self._settling.freshness

    async def run(
        self,
        view: View,
        child: Site,
        sites: Sequence[str],
        fragments: Sequence[Fragment],
        terms: Terms,
        max_bytes: int,
    ) -> Contribution:
        """Raises PastAllowance, with nothing sent, if the answer would take over `max_bytes`."""
        name, may_copy = child.name, not terms.bulk and "replication" not in child.stopped
        keys = dict.fromkeys(fold(scan.stream) for one in fragments for scan in one.scans)
        stances = {key: self.stance(name, key) for key in keys}
        question = Question(name, sites, stances, fragments, may_copy, max_bytes)
        drawn = terms.tally.drawn_bytes
        while True:
            heard = await self._asking.ask(view, question, terms)
            archives = await self._settling.face_losses(view, heard)
            try:
                async with asyncio.timeout(terms.remaining_s() * _TRANSFER_SHARE):
                    vouched = await self._settling.settle(view, heard, terms)
                    rolled_up = await self._settling.settle_rollups(view, heard, terms)
            except (NarrowsError, TimeoutError) as error:
                if not question.may_copy:
                    raise Unavailable(f"Cannot use the answer of {name!r}. {error}") from error
                log.warning("Asking %r for results, as a copy did not finish. %s", name, error)
                left = max(0, max_bytes - (terms.tally.drawn_bytes - drawn))
                question = replace(question, may_copy=False, max_bytes=left)
                continue
            self._note_absences(view, heard)
            return Contribution(
                heard.payloads,
                vouched,
                archives=archives,
                missing=heard.answer.missing,
                stand_ins=heard.answer.stand_ins,
                firsts=heard.firsts,
                notes=heard.answer.sources,
                rolled_up=rolled_up,
            )

    async def vouch(
        self, view: View, child: str, sites: Sequence[str], key: str, terms: Terms
    ) -> dict[Origin, Vouched]:
        """Bring what is held of a child's subtree up to date, and copy nothing."""
        question = Question(child, sites, {key: self.stance(child, key)}, may_copy=False)
        heard = await self._asking.ask(view, question, terms)
        await self._settling.face_losses(view, heard)
        return await self._settling.settle(view, heard, terms)

    async def reconsider(self, child: str, origin: Origin, within_s: float) -> bool:
        """Learn whether an origin has lost any of what is held of it, and say if it answered."""
        terms = self.in_background(within_s)
        while True:
            with contextlib.suppress(ViewOutdated), self._holdings.view() as view:
                return origin in await self.vouch(view, child, [origin[0]], origin[1], terms)

    async def copy_some(self, view: View, child: str, sites: Sequence[str], key: str) -> bool:
        """Fetch some of what is pinned, which the child has and this site lacks; say if any."""
        with self._fetcher.stalls.attempt((child, key)):
            if self._fetcher.quota.room() <= 0:
                raise NoRoom
            question = Question(child, sites, {key: self.stance(child, key)})
            heard = await self._asking.ask(view, question, self.in_background(_OFFERS_WITHIN_S))
            await self._settling.face_losses(view, heard)
            terms = self.in_background(_COPY_WITHIN_S)
            await self._settling.settle(view, heard, terms, each_alone=True)
            return any(about.offers for _, about in heard.origins)

    def _note_absences(self, view: View, heard: Heard) -> None:
        """The sites that have answered have also confirmed which of them have the streams."""
        question = heard.question
        for fragment in (scan for one in question.fragments for scan in one.scans):
            known = view.known_of(question.child, key := fold(fragment.stream))
            for site in set(question.sites).difference(
                known.sites, fragment.skip, heard.answer.missing
            ):
                self.freshness.note_absence((site, key), heard.asked_at)

    def in_background(self, within_s: float) -> Terms:
        deadline = asyncio.get_running_loop().time() + within_s
        return Terms(False, deadline, self._holdings.store.settings.max_query_link_bytes)

    def discard_damaged(self, origin: Origin, sources: Sequence[FileSource]) -> bool:
        """Drop each replica that fails its checksum, and say if there was one. This may block.

        Raises DamagedFile for one that cannot be done without.
        """
        found = False
        for source in sources:
            try:
                self.files.verify(source.partition)
            except DamagedFile:
                if isinstance(source.partition, Replica) and source.partition.outlives:
                    raise
                found = True
        if found:
            self._holdings.replicas.discard_damaged(origin)
        return found
