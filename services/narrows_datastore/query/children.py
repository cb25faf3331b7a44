"""One exchange with one child: ask, heed its verdict on the replicas, and fetch what it offers."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from narrows.formats.parts import split_parts
from narrows.model.errors import NarrowsError, TooCostly, Unavailable
from narrows.model.link import FRAGMENT, OFFERS, LinkRoute
from narrows.model.names import fold
from narrows.runtime.remote import Remote
from narrows_datastore import messages
from narrows_datastore.feeds.journal import Journal
from narrows_datastore.fragment import PLAN_VERSION, Fragment
from narrows_datastore.holdings import Holdings
from narrows_datastore.jobs import FileSource
from narrows_datastore.messages import Answer, Ask, StreamAnswer, StreamAsk
from narrows_datastore.replication.fetcher import Fetcher, Tally
from narrows_datastore.replication.outbox import MAX_OUTBOX_BYTES
from narrows_datastore.replication.replicas import Held, Origin, Replica, judged
from narrows_datastore.storage.files import DamagedFile
from narrows_datastore.view import View

log = logging.getLogger(__name__)

_MAX_INLINE_RANGES = 16
_OFFERS_WITHIN_S = 120
_COPY_WITHIN_S = 3600

# Shares of a query's remaining time. A child gives up before its parent does, so that a slow query
# is told from a silent site, and a transfer leaves time to ship results instead.
_CHILD_SHARE, _WAIT_SHARE, _TRANSFER_SHARE = 0.8, 0.9, 0.5


class ViewOutdated(Unavailable):
    """The view's schemas or replicas have been found wrong, and put right. Take another."""


@dataclass(frozen=True)
class Terms:
    """What holds for a whole query."""

    allow_partial: bool
    deadline: float
    tally: Tally

    def remaining_s(self) -> float:
        return max(0.001, self.deadline - asyncio.get_running_loop().time())


@dataclass(frozen=True)
class Contribution:
    """A child's subtree is its payloads, one for each fragment, together with these replicas."""

    payloads: Sequence[bytes]
    replicas: dict[str, list[Replica]]
    missing: dict[str, int | None]


class Children:
    def __init__(
        self,
        holdings: Holdings,
        remote: Remote,
        fetcher: Fetcher,
        journal: Journal,
        threshold: Callable[[str, str], float | None],
    ) -> None:
        """`threshold` gives the policy's threshold for a child and a stream."""
        self.threshold = threshold
        self._holdings = holdings
        self._remote = remote
        self._fetcher = fetcher
        self._journal = journal
        self._told: dict[Origin, str] = {}

    async def run(
        self, view: View, child: str, fragments: Sequence[Fragment], terms: Terms
    ) -> Contribution:
        keys = dict.fromkeys(fold(fragment.stream) for fragment in fragments)
        room = self._fetcher.room() > 0
        thresholds = {key: self.threshold(child, key) if room else None for key in keys}
        while True:
            answer, payloads = await self._ask(view, child, FRAGMENT, thresholds, fragments, terms)
            if len(payloads) != len(fragments):
                raise NarrowsError(f"Site {child!r} did not answer each fragment.")
            self._record(view, child, fragments, payloads)
            try:
                async with asyncio.timeout(terms.remaining_s() * _TRANSFER_SHARE):
                    replicas = {
                        key: await self._settle(view, (child, key), answer.streams.get(key), terms)
                        for key in keys
                    }
                return Contribution(payloads, replicas, answer.missing)
            except (NarrowsError, TimeoutError) as error:
                if not any(threshold is not None for threshold in thresholds.values()):
                    raise Unavailable(f"Cannot use the answer of {child!r}. {error}") from error
                log.warning("Asking %r for results, as a copy did not finish. %s", child, error)
                thresholds = dict.fromkeys(keys)

    async def copy_some(self, view: View, child: str, key: str) -> bool:
        """Fetch some of what is sealed at the child and not held here; say if there was any."""
        with self._fetcher.stalls.attempt((child, key)):
            return await self._copy_some(view, child, key)

    async def _copy_some(self, view: View, child: str, key: str) -> bool:
        if self._fetcher.room() <= 0:
            raise Unavailable("There is no room for more replicas. Raise max_replica_bytes.")
        now = asyncio.get_running_loop().time()
        asking = Terms(False, now + _OFFERS_WITHIN_S, Tally())
        answer, _ = await self._ask(view, child, OFFERS, {key: 0}, (), asking)
        about = answer.streams.get(key)
        await self._settle(view, (child, key), about, Terms(False, now + _COPY_WITHIN_S, Tally()))
        if about is not None and about.verdict.position is None:
            raise ViewOutdated(f"{child!r} no longer has the history that its replicas are of.")
        return about is not None and bool(about.offers)

    def discard_damaged(self, origin: Origin, sources: Sequence[FileSource]) -> bool:
        """Drop each replica that fails its checksum, and say if there was one. This may block."""
        damaged = set()
        for source in sources:
            try:
                self._holdings.store.files.verify(source.partition)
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

    async def _ask(
        self,
        view: View,
        child: str,
        route: LinkRoute,
        thresholds: dict[str, float | None],
        fragments: Sequence[Fragment],
        terms: Terms,
    ) -> tuple[Answer, list[bytes]]:
        for abridged in (True, False):
            ask = Ask(
                version=PLAN_VERSION,
                streams={
                    key: self._about(view, (child, key), threshold, abridged=abridged)
                    for key, threshold in thresholds.items()
                },
                fragments=list(fragments),
                allow_partial=terms.allow_partial,
                room=room if (room := max(0, self._fetcher.room())) < MAX_OUTBOX_BYTES else None,
                # Rounded, so that a repeated request is the same bytes and compresses to nothing.
                timeout_s=float(f"{terms.remaining_s() * _CHILD_SHARE:.2g}"),
            )
            header, *payloads = await self._call(child, route, ask, terms) or [b""]
            answer = messages.decode(Answer, header)
            if answer.schemas:
                await self._holdings.directory.learn(child, answer.schemas)
                raise ViewOutdated(f"The schemas at {child!r} keep changing. Try again shortly.")
            if not answer.unknown_coverage:
                break
        return answer, payloads

    def _about(
        self, view: View, origin: Origin, threshold: float | None, *, abridged: bool
    ) -> StreamAsk:
        child, key = origin
        schemas = view.below.get(child, {}).get(key)
        ask = StreamAsk(schemas=schemas.digest if schemas else "", threshold=threshold)
        ask.coverage = view.held.get(origin, Held()).coverage
        if ask.coverage and len(ask.coverage.ranges) > _MAX_INLINE_RANGES:
            ask.coverage_version = messages.digest(messages.encode(ask.coverage))
            if abridged and self._told.get(origin) == ask.coverage_version:
                ask.coverage = None
            self._told[origin] = ask.coverage_version
        return ask

    async def _call(self, child: str, route: LinkRoute, ask: Ask, terms: Terms) -> list[bytes]:
        limit, tally = self._holdings.store.settings.max_query_link_bytes, terms.tally
        body, timeout_s, chunks = messages.encode(ask), terms.remaining_s() * _WAIT_SHARE, []
        async with self._remote.call(child, route, body, timeout_s=timeout_s) as reply:
            try:
                async for chunk in reply.chunks():
                    chunks.append(chunk)
                    tally.result_bytes += len(chunk)
                    if tally.result_bytes > limit:
                        raise TooCostly(
                            f"The query draws more than the limit of {limit} bytes over the links. "
                            "Filter or aggregate more, or raise max_query_link_bytes.",
                            limit="link",
                        )
            finally:
                tally.link_bytes += reply.link_bytes
        return await asyncio.to_thread(lambda: split_parts(b"".join(chunks)))

    async def _settle(
        self, view: View, origin: Origin, about: StreamAnswer | None, terms: Terms
    ) -> list[Replica]:
        """The replicas that hold exactly the rows which the child's results leave out."""
        if about is None:
            return []
        held, replicas = view.held.get(origin, Held()), self._holdings.replicas
        after = [judged(replica, about.verdict) for replica in held.live]
        if after != held.live:
            asked: Collection[str] = {replica.file for replica in held.live}
            # On a full disk the verdict still holds for this query, and the next one gets it again.
            with contextlib.suppress(Unavailable):
                await asyncio.to_thread(replicas.judge, origin, asked, about.verdict)
        usable = [replica for replica in after if replica and not replica.orphaned]
        for offer in about.offers:
            timeout_s = terms.remaining_s()
            usable.append(
                await self._fetcher.fetch(origin, offer, about.verdict, timeout_s, terms.tally)
            )
        if usable and about.complete_until != held.complete_until:
            with contextlib.suppress(Unavailable):
                await asyncio.to_thread(replicas.mark_complete, origin, about.complete_until)
        return usable
