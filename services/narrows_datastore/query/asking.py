"""One request to one child, with what is held and remembered of its subtree."""

import asyncio
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from narrows.algorithms.replication.rules import Rule
from narrows.formats.parts import split_parts
from narrows.model.coverage import Coverage
from narrows.model.errors import NarrowsError, SiteUnreachable, Unavailable
from narrows.model.link import ESTIMATE, EXPORT, FRAGMENT, OFFERS
from narrows.model.names import fold
from narrows.runtime.remote import Remote
from narrows_datastore import messages
from narrows_datastore.directory import Directory
from narrows_datastore.feeds.journal import Journal
from narrows_datastore.fragment import PLAN_VERSION, Fragment
from narrows_datastore.jobs import Payload
from narrows_datastore.messages import (
    Answer,
    Ask,
    Claim,
    OriginAnswer,
    RollupAnswer,
    StreamAsk,
    Survey,
    SurveyAsk,
)
from narrows_datastore.query.remembered import Groups, Received
from narrows_datastore.query.terms import FirstReply, PastAllowance, Terms, ViewOutdated
from narrows_datastore.replication.archives import Archives
from narrows_datastore.replication.fetcher import Fetcher
from narrows_datastore.replication.outbox import MAX_OUTBOX_BYTES
from narrows_datastore.replication.policies import Stance
from narrows_datastore.replication.replica import Held, Origin
from narrows_datastore.view import View

T = TypeVar("T")

_MAX_INLINE_CLAIM_BYTES = 400
# A child keeps its results and offers within its allowance, but not what it says about them.
_HEADER_BYTES = 256 * 1024


@dataclass(frozen=True)
class Question:
    child: str
    sites: Sequence[str]
    """Those wanted in the child's subtree."""
    stances: Mapping[str, Stance]
    """By stream."""
    fragments: Sequence[Fragment] = ()
    """Without any, the child only vouches and offers."""
    may_copy: bool = True
    max_bytes: int | None = None


@dataclass(frozen=True)
class Heard:
    question: Question
    asked_at: float
    answer: Answer
    payloads: list[Payload]
    firsts: list[tuple[int, FirstReply]]

    @property
    def origins(self) -> list[tuple[Origin, OriginAnswer]]:
        return self._asked_for((key, one.origins) for key, one in self.answer.streams.items())

    @property
    def rollups(self) -> list[tuple[Origin, RollupAnswer]]:
        return self._asked_for((key, one.rollups) for key, one in self.answer.streams.items())

    def _asked_for(self, told: Iterable[tuple[str, Mapping[str, T]]]) -> list[tuple[Origin, T]]:
        """A child speaks for no site outside its subtree."""
        question = self.question
        return [
            ((site, key), about)
            for key, by_site in told
            for site, about in by_site.items()
            if key in question.stances and site in (question.child, *question.sites)
        ]


class Asking:
    def __init__(
        self,
        directory: Directory,
        remote: Remote,
        fetcher: Fetcher,
        archives: Archives,
        journal: Journal,
        memory: Received,
    ) -> None:
        self._directory = directory
        self._remote = remote
        self._fetcher = fetcher
        self._archives = archives
        self._journal = journal
        self._memory = memory
        # By child, since each remembers as many.
        self._told = defaultdict[str, OrderedDict[str, None]](OrderedDict)

    async def ask(self, view: View, question: Question, terms: Terms) -> Heard:
        child, quota, asked_at = question.child, self._fetcher.quota, time.time()
        room = max(0, quota.room()) if question.may_copy else 0
        bases = {
            number: self._memory.recall(child, fragment)
            for number, fragment in enumerate(question.fragments)
            if fragment.grouped and self._memory.max_entry_bytes
        }
        for abridged in (True, False):
            ask = Ask(
                version=PLAN_VERSION,
                streams={
                    key: self._about(view, question, key, terms, abridged=abridged)
                    for key in question.stances
                },
                fragments=list(question.fragments),
                allow_partial=terms.allow_partial,
                room=room if room < MAX_OUTBOX_BYTES else None,
                bars=quota.bars if room else (),
                max_bytes=question.max_bytes,
                max_result_bytes=terms.max_result_bytes,
                timeout_s=terms.child_s(),
                remembered={n: base.version if base else "" for n, base in bases.items()},
                coarse=any(one.congested for one in question.stances.values())
                and any(one.max_error for one in question.fragments),
            )
            try:
                header, *payloads = await self._call(child, ask, terms) or [b""]
            except SiteUnreachable as error:
                if terms.bulk:
                    await self._blame_policy(question, error)
                raise
            answer = messages.decode(Answer, header)
            if answer.schemas:
                await self._directory.learn(child, answer.schemas)
                raise ViewOutdated(f"The schemas at {child!r} keep changing. Try again shortly.")
            if not answer.unknown_coverage:
                break
        if answer.needs is not None:
            raise PastAllowance(answer.needs)
        if len(payloads) != (count := len(question.fragments)) + len(answer.lists):
            raise NarrowsError(f"Site {child!r} did not answer each fragment.")
        payloads, firsts = payloads[:count], _firsts(question, answer, payloads[count:])
        sent = [*enumerate(payloads), *((number, one.content) for number, one in firsts)]
        self._record(view, question, answer, sent)
        whole = await self._whole(question, answer, payloads, bases)
        return Heard(question, asked_at, answer, whole, firsts)

    async def survey(self, child: str, ask: SurveyAsk, terms: Terms) -> Survey:
        body = messages.encode(ask)
        async with self._remote.call(child, ESTIMATE, body, timeout_s=terms.wait_s()) as reply:
            return messages.decode(Survey, await reply.read(_HEADER_BYTES))

    async def _blame_policy(self, question: Question, error: SiteUnreachable) -> None:
        """Raises Unavailable if the child is there, and its link's policy holds back bulk."""
        for site in await self._directory.sites():
            if site.name == question.child and site.connected and "replication" in site.stopped:
                raise Unavailable(
                    "A link's policy has stopped the export, which counts as replication. "
                    + error.detail.rpartition(" is out of reach. ")[2],
                    missing_sites=sorted(question.sites),
                    stopped_site=site.name,
                ) from error

    async def _whole(
        self,
        question: Question,
        answer: Answer,
        payloads: Sequence[bytes],
        bases: Mapping[int, Groups | None],
    ) -> list[Payload]:
        whole: list[Payload] = list(payloads)
        for number, base in bases.items():
            if number in answer.patched:
                patch = question.fragments[number], base, payloads[number]
                whole[number] = await asyncio.to_thread(self._memory.apply, question.child, *patch)
        return whole

    def _record(
        self, view: View, question: Question, answer: Answer, sent: Sequence[tuple[int, bytes]]
    ) -> None:
        child, sizes = question.child, Counter[str]()
        for number, content in sent:
            sizes[fold(question.fragments[number].stream)] += len(content)
        for key, size in sizes.items():
            if key in view.below.get(child, {}):
                self._journal.add(child, key, "result", size)
                reads = answer.streams[key].reads if key in answer.streams else []
                self._journal.add_reads(child, key, question.stances[key].strategy, reads)

    def _about(
        self, view: View, question: Question, key: str, terms: Terms, *, abridged: bool
    ) -> StreamAsk:
        child = question.child
        ask = StreamAsk(
            schemas=view.known_of(child, key).digest,
            rule=self._rule(question, key),
            pins=question.stances[key].pins,
            archive=self._archives.ask((child, key), view.held.get((child, key), Held())),
        )
        for site in question.sites:
            held = view.held.get((site, key), Held())
            if (above := terms.above.get((site, key), ())) or held.coverage:
                claims = (Claim(coverage=one) for one in (held.coverage or Coverage(), *above))
                ask.held[site] = [self._claim(child, one, abridged=abridged) for one in claims]
            if marks := tuple(one.mark for one in held.rollups):
                ask.rollups[site] = self._claim(child, Claim(marks=marks), abridged=abridged)
            if declined := self._fetcher.set_aside.declined((site, key)):
                ask.declined[site] = declined
        return ask

    def _rule(self, question: Question, key: str) -> Rule:
        """With only the marks that this child can act on."""
        if not (rule := question.stances[key].rule).marked:
            return rule
        sites, held = tuple(f"{s}/" for s in question.sites), self._fetcher.copies.names_held(key)
        marked = tuple(name for name in rule.marked if name.startswith(sites) and name not in held)
        return Rule(threshold=rule.threshold, seed=rule.seed, marked=marked)

    def _claim(self, child: str, whole: Claim, *, abridged: bool) -> Claim:
        if len(written := messages.encode(whole)) <= _MAX_INLINE_CLAIM_BYTES:
            return whole
        version, told = messages.digest(written), self._told[child]
        if abridged and version in told:
            told.move_to_end(version)
            return Claim(version=version)
        told[version] = None
        if len(told) > messages.REMEMBERED_COVERAGES:
            told.popitem(last=False)
        return whole.model_copy(update={"version": version})

    async def _call(self, child: str, ask: Ask, terms: Terms) -> list[bytes]:
        route = EXPORT if terms.bulk else FRAGMENT if ask.fragments else OFFERS
        tally, size = terms.tally, 0
        most = _HEADER_BYTES + (terms.max_link_bytes if ask.max_bytes is None else ask.max_bytes)
        body, timeout_s, chunks = messages.encode(ask), terms.wait_s(), []
        async with self._remote.call(child, route, body, timeout_s=timeout_s) as reply:
            try:
                async for chunk in reply.chunks():
                    chunks.append(chunk)
                    if (size := size + len(chunk)) > most:
                        raise terms.past_link_limit(tally.drawn_bytes + size)
            finally:
                tally.links[child] += reply.link_bytes
        parts = await asyncio.to_thread(lambda: split_parts(b"".join(chunks)))
        tally.drawn_bytes += sum(map(len, parts[1:]))
        return parts


def _firsts(
    question: Question, answer: Answer, contents: Sequence[bytes]
) -> list[tuple[int, FirstReply]]:
    ranked = {number for number, fragment in enumerate(question.fragments) if fragment.ranking}
    if any(number not in ranked for number, _, _ in answer.lists):
        raise NarrowsError(f"Site {question.child!r} holds a result that was wanted whole.")
    held = zip(answer.lists, contents, strict=True)
    return [(number, FirstReply(site, token, content)) for (number, site, token), content in held]
