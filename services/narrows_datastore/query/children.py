"""One exchange with one child: ask, heed the verdicts on the replicas, and fetch what it offers."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.link import Site
from narrows.model.names import fold
from narrows_datastore.feeds.journal import Journal
from narrows_datastore.fragment import Fragment
from narrows_datastore.holdings import Holdings
from narrows_datastore.jobs import FileSource
from narrows_datastore.messages import Answer, OriginAnswer
from narrows_datastore.query.asking import Asking, Question
from narrows_datastore.query.terms import Contribution, Terms, ViewOutdated, Vouched
from narrows_datastore.replication.archives import Archives
from narrows_datastore.replication.fetcher import Fetcher, Wanted
from narrows_datastore.replication.replica import Held, Origin, Replica, judged
from narrows_datastore.replication.set_aside import STRIKES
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
        journal: Journal,
        threshold: Callable[[str, str], float | None],
    ) -> None:
        """`threshold` gives the policy's threshold for a child and a stream."""
        self.threshold = threshold
        self.files = holdings.store.files
        self._holdings = holdings
        self._asking = asking
        self._fetcher = fetcher
        self._archives = archives
        self._journal = journal

    async def run(
        self,
        view: View,
        child: Site,
        sites: Sequence[str],
        fragments: Sequence[Fragment],
        terms: Terms,
    ) -> Contribution:
        keys, name = dict.fromkeys(fold(fragment.stream) for fragment in fragments), child.name
        thresholds = {key: self.threshold(name, key) for key in keys}
        question = Question(name, sites, thresholds, fragments, "replication" not in child.stopped)
        while True:
            answer, payloads = await self._asking.ask(view, question, terms)
            if len(payloads) != len(fragments):
                raise NarrowsError(f"Site {name!r} did not answer each fragment.")
            self._record(view, name, fragments, payloads)
            archives = await self._face_losses(view, question, answer)
            try:
                async with asyncio.timeout(terms.remaining_s() * _TRANSFER_SHARE):
                    vouched = await self._settle_all(view, question, answer, terms)
                return Contribution(payloads, vouched, archives=archives, missing=answer.missing)
            except (NarrowsError, TimeoutError) as error:
                if not question.may_copy:
                    raise Unavailable(f"Cannot use the answer of {name!r}. {error}") from error
                log.warning("Asking %r for results, as a copy did not finish. %s", name, error)
                question = replace(question, may_copy=False)

    async def vouch(
        self, view: View, child: str, sites: Sequence[str], key: str, terms: Terms
    ) -> dict[Origin, Vouched]:
        """Bring what is held of a child's subtree up to date, and copy nothing."""
        question = Question(child, sites, {key: self.threshold(child, key)}, may_copy=False)
        answer, _ = await self._asking.ask(view, question, terms)
        await self._face_losses(view, question, answer)
        return await self._settle_all(view, question, answer, terms)

    async def reconsider(self, child: str, key: str, within_s: float) -> None:
        """Learn whether a child has lost any of what is held of it."""
        terms = self.in_background(within_s)
        while True:
            with contextlib.suppress(ViewOutdated), self._holdings.view() as view:
                await self.vouch(view, child, [child], key, terms)
                return

    async def copy_some(self, view: View, child: str, sites: Sequence[str], key: str) -> bool:
        """Fetch some of what the child has sealed or holds, and this site lacks; say if any."""
        with self._fetcher.stalls.attempt((child, key)):
            if self._fetcher.room() <= 0:
                raise Unavailable("There is no room for more replicas. Raise max_replica_bytes.")
            question = Question(child, sites, {key: 0})
            answer, _ = await self._asking.ask(view, question, self.in_background(_OFFERS_WITHIN_S))
            await self._face_losses(view, question, answer)
            terms = self.in_background(_COPY_WITHIN_S)
            await self._settle_all(view, question, answer, terms, each_alone=True)
            return any(about.offers for _, about in _origins(question, answer))

    def in_background(self, within_s: float) -> Terms:
        deadline = asyncio.get_running_loop().time() + within_s
        return Terms(False, deadline, self._holdings.store.settings.max_query_link_bytes)

    def discard_damaged(self, origin: Origin, sources: Sequence[FileSource]) -> bool:
        """Drop each replica that fails its checksum, and say if there was one. This may block."""
        damaged = set()
        for source in sources:
            try:
                self.files.verify(source.partition)
            except DamagedFile:
                log.error("Dropping the damaged replica %s of %r", source.partition.file, origin)
                damaged.add(source.partition.file)
        if damaged:
            self._holdings.replicas.discard(origin, damaged)
        return bool(damaged)

    def _record(
        self, view: View, child: str, fragments: Sequence[Fragment], payloads: Sequence[bytes]
    ) -> None:
        sizes = Counter[str]()
        for fragment, payload in zip(fragments, payloads, strict=True):
            sizes[fold(fragment.stream)] += len(payload)
        for key, size in sizes.items():
            if key in view.below.get(child, {}):
                self._journal.add(child, key, "result", size)

    async def _face_losses(
        self, view: View, question: Question, answer: Answer
    ) -> dict[Origin, Sequence[Replica]]:
        """The archived files that count. Raises ViewOutdated if the replicas have had to change."""
        replicas, outdated = self._holdings.replicas, False
        for origin, about in _origins(question, answer):
            outdated |= about.verdicts[0].position is None
            if about.history:
                files = {replica.file for replica in view.held.get(origin, Held()).replicas}
                direct = origin[0] == question.child
                outdated |= await asyncio.to_thread(
                    replicas.reconcile, origin, files, about.history, direct=direct
                )
        archives: dict[Origin, Sequence[Replica]] = {}
        for key, stream in answer.streams.items():
            if stream.archive and not outdated:
                held = view.held.get(origin := (question.child, key), Held())
                counted = await self._archives.beside(origin, held, stream.archive)
                archives[origin], outdated = counted or (), counted is None
        if outdated:
            self._holdings.changed.notify()
            raise ViewOutdated(f"What is archived of {question.child!r} keeps changing. Try again.")
        return archives

    async def _settle_all(
        self, view: View, question: Question, answer: Answer, terms: Terms, each_alone: bool = False
    ) -> dict[Origin, Vouched]:
        """With `each_alone`, a transfer that fails holds up no other, and is left out."""
        return {
            origin: await self._settle(view, question.child, origin, about, terms, each_alone)
            for origin, about in _origins(question, answer)
        }

    async def _settle(
        self,
        view: View,
        child: str,
        origin: Origin,
        about: OriginAnswer,
        terms: Terms,
        each_alone: bool,
    ) -> Vouched:
        held, replicas = view.held.get(origin, Held()), self._holdings.replicas
        verdict, *above = about.verdicts
        if len(above) != len(terms.above.get(origin, ())):
            raise NarrowsError(f"Site {child!r} did not judge each coverage.")
        after = [judged(replica, verdict) for replica in held.live]
        if after != held.live:
            asked = {replica.file for replica in held.live}
            # On a full disk the verdict still holds for this query, and the next one gets it again.
            with contextlib.suppress(Unavailable):
                await asyncio.to_thread(replicas.judge, origin, asked, verdict)
        usable, until = [replica for replica in after if replica], about.complete_until
        for withheld in about.withheld:
            self._fetcher.set_aside.failed(origin, withheld.ranges, withheld.reason, STRIKES)
        for offer in about.offers:
            if (schema := view.schemas(origin[1]).sites.get(origin[0])) is None:
                raise NarrowsError(f"Site {child!r} offers rows of a stream that has no schema.")
            wanted = Wanted(child, origin, schema, offer, verdict)
            try:
                usable.append(await self._fetcher.fetch(wanted, terms.remaining_s(), terms.tally))
            except NarrowsError as error:
                if not (each_alone and error.facts.get("struck")):
                    raise
                until = None
            self._holdings.changed.notify()
        if usable and until is not None and until != held.complete_until:
            with contextlib.suppress(Unavailable):
                await asyncio.to_thread(replicas.mark_complete, origin, until)
        return Vouched(usable, verdict, above, about.history, until)


def _origins(question: Question, answer: Answer) -> list[tuple[Origin, OriginAnswer]]:
    """Only those that were asked for, so that a child speaks for no site outside its subtree."""
    return [
        ((site, key), about)
        for key, stream in answer.streams.items()
        for site, about in stream.origins.items()
        if key in question.thresholds and site in (question.child, *question.sites)
    ]
