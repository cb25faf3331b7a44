"""Answers the parent, for this site and all below it, leaving out what the sites above hold."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from narrows.formats.parts import join_parts
from narrows.model.coverage import Coverage
from narrows.model.errors import BadInput, NarrowsError, Unavailable
from narrows.model.exports import SLICE_WITHIN_S
from narrows.model.names import fold
from narrows.model.sources import Source
from narrows.runtime.deadline import time_limit
from narrows_datastore import messages
from narrows_datastore.fragment import PLAN_VERSION, Fragment
from narrows_datastore.holdings import Holdings
from narrows_datastore.jobs import CheckFragments, Input, Partial, Restrict, Sharing
from narrows_datastore.messages import (
    Answer,
    Ask,
    Claim,
    StreamAnswer,
    Survey,
    SurveyAsk,
)
from narrows_datastore.query.account import Account
from narrows_datastore.query.aged_rows import aged_rows
from narrows_datastore.query.assembly import FromBelow
from narrows_datastore.query.books import Accounts, Books, open_accounts
from narrows_datastore.query.children import Children
from narrows_datastore.query.fanout import fan_out
from narrows_datastore.query.inputs import own_input
from narrows_datastore.query.offering import Counter
from narrows_datastore.query.origins import OwnAccount
from narrows_datastore.query.privacy import sharing_of, told_of, withdrawn, without_values
from narrows_datastore.query.results import Results, Task
from narrows_datastore.query.survey import survey
from narrows_datastore.query.terms import FirstReply, Terms, ViewOutdated, Vouched
from narrows_datastore.query.whole import joined
from narrows_datastore.replication.appraiser import Appraiser
from narrows_datastore.replication.replica import Origin
from narrows_datastore.replication.restorer import SnapshotBehind
from narrows_datastore.storage.files import DamagedFile
from narrows_datastore.view import View
from narrows_datastore.workers import Workers

_OFFERS_AT_ONCE = 16


@dataclass(frozen=True)
class _Draft:
    """An answer that nothing has been entered in the books for."""

    accounts: dict[str, Accounts]
    partials: dict[int, Partial]
    firsts: list[tuple[int, FirstReply]]
    """From below, each with the number of its fragment."""

    @property
    def copied_bytes(self) -> int:
        offering = (one for some in self.accounts.values() for one in some.all)
        return sum(offer.size for one in offering for offer in one.offers)

    @property
    def size(self) -> int:
        passed_up = sum(len(one.content) for _, one in self.firsts)
        return self.copied_bytes + passed_up + sum(len(p.payload) for p in self.partials.values())


class Responder:
    def __init__(
        self,
        holdings: Holdings,
        workers: Workers,
        children: Children,
        appraiser: Appraiser,
        books: Books,
        seal_soon: Callable[[str], None],
        heed: Callable[[Sequence[Source]], None],
    ) -> None:
        """`heed` learns what each answer has had to leave out."""
        self._heed = heed
        self._holdings = holdings
        self._settings = holdings.store.settings
        self._workers = workers
        self._children = children
        self._books = books
        self._seal_soon = seal_soon
        self._appraiser = appraiser
        self._results = Results(workers, books.lists, self._settings.max_result_bytes)
        self._claims: OrderedDict[str, Claim] = OrderedDict()

    async def answer(self, ask: Ask, *, bulk: bool = False) -> list[bytes]:
        """The message's parts. An ask without fragments is for verdicts and offers alone."""
        if ask.version != PLAN_VERSION:
            raise Unavailable(
                f"The plan has version {ask.version}, and this site runs version {PLAN_VERSION}. "
                "Upgrade the older site."
            )
        read = (scan.stream for one in ask.fragments for scan in (one, *one.scans))
        if any(fold(stream) not in ask.streams for stream in read):
            raise BadInput("A fragment reads a stream that its request does not describe.")
        try:
            claims = {
                (site, key): [self._whole(claim).coverage or Coverage() for claim in held]
                for key, about in ask.streams.items()
                for site, held in about.held.items()
            }
            marks = {
                (site, key): self._whole(claim).marks
                for key, about in ask.streams.items()
                for site, claim in about.rollups.items()
            }
        except KeyError:
            return join_parts([messages.encode(Answer(unknown_coverage=True))])
        settings = self._settings
        # An export may wait long for the links. Its work here has a query's limit.
        within_s = SLICE_WITHIN_S if bulk else settings.query_timeout_s
        async with time_limit(min(ask.timeout_s, within_s)) as deadline:
            terms = Terms(
                ask.allow_partial,
                deadline,
                settings.max_query_link_bytes,
                claims,
                marks,
                bulk=bulk,
                max_result_bytes=ask.max_result_bytes,
            )
            while True:
                with self._holdings.view() as view:
                    sharing = sharing_of(view, self._holdings.rules.privacy, ask.streams)
                    try:
                        with without_values(sharing):
                            answer, payloads = await self._answer(ask, view, terms, sharing)
                    except (ViewOutdated, SnapshotBehind):
                        continue
                    except DamagedFile as damage:
                        if await self._drop_replica(view, damage.file):
                            continue
                        raise
                if answer.needs and not ask.coarse and any(f.max_error for f in ask.fragments):
                    ask = ask.model_copy(update={"coarse": True})
                    continue
                return join_parts([messages.encode(answer), *payloads])

    async def survey(self, ask: SurveyAsk) -> Survey:
        async with time_limit(min(ask.timeout_s, self._settings.query_timeout_s)) as deadline:
            terms = Terms(ask.allow_partial, deadline, self._settings.max_query_link_bytes)
            sites = await self._holdings.directory.sites()
            with self._holdings.view() as view:
                keys = (fold(one.scan.stream) for one in ask.scans)
                for rule in sharing_of(view, self._holdings.rules.privacy, keys).values():
                    raise rule.refusal("An export would need the times of its rows")
                return await survey(self._children, view, sites, ask.scans, terms, for_parent=True)

    async def _drop_replica(self, view: View, file: str) -> bool:
        """Whether the file was one that its origin can answer for.

        Working out what the parent lacks reads replicas that no fragment does.
        """
        connected = {site.name for site in await self._holdings.directory.sites() if site.connected}
        for origin, held in view.held.items():
            if origin[0] in connected and any(not one.outlives for one in held.live.named({file})):
                await asyncio.to_thread(self._holdings.replicas.discard_damaged, origin)
                return True
        return False

    def _whole(self, claim: Claim) -> Claim:
        """Raises KeyError for a version that is not remembered."""
        if claim.version is None:
            return claim
        if claim.coverage or claim.marks:
            self._claims[claim.version] = claim
        self._claims.move_to_end(claim.version)
        if len(self._claims) > messages.REMEMBERED_COVERAGES:
            self._claims.popitem(last=False)
        return self._claims[claim.version]

    async def _answer(
        self, ask: Ask, view: View, terms: Terms, sharing: Mapping[str, Sharing]
    ) -> tuple[Answer, list[bytes]]:
        schemas = {key: view.schemas(key) for key in ask.streams}
        if newer := {k: s for k, s in schemas.items() if s.digest != ask.streams[k].schemas}:
            return Answer(schemas=newer), []

        sites, fragments = await self._holdings.directory.sites(), []
        if ask.fragments and (sites or any(one.digest for one in schemas.values())):
            fragments = await self._workers.run(CheckFragments(tuple(ask.fragments)))
        asked, notes = fragments, list[Source]()
        if fragments and (sharing or ask.coarse):
            fragments, notes = await self._workers.run(
                Restrict(tuple(fragments), sharing, ask.coarse)
            )
        # What a parent says that it holds would pick single commits out of a bucket.
        hidden = {o: c for o, c in terms.above.items() if o[1] in sharing and o[0] != view.site}
        above = {origin: c for origin, c in terms.above.items() if origin not in hidden}
        terms = replace(terms, above=above, private=frozenset(sharing))
        below = await fan_out(self._children, view, sites, fragments, terms)
        if not ask.fragments:
            below.vouched.update(await self._vouch_for_replicas(ask, view, terms))

        tasks = {
            number: Task(
                await self._unaccounted(fragment, view, terms, below, number),
                asked[number],
                self._books.memory.recall(fragment, ask.remembered.get(number, "")),
            )
            for number, fragment in enumerate(fragments)
        }
        async with time_limit(self._settings.query_timeout_s):
            draft = await self._draft(ask, view, terms, below, tasks, ask.room)
        if ask.max_bytes is not None and (needs := draft.size) > ask.max_bytes:
            if draft.copied_bytes:
                draft = await self._draft(ask, view, terms, below, tasks, room=0)
            if draft.size > ask.max_bytes:
                return Answer(needs=min(needs, draft.size)), []

        notes += [note for task in tasks.values() for note in task.below.all_notes]
        notes += [note for partial in draft.partials.values() for note in partial.notes]
        self._heed(notes)
        answer = Answer(missing=below.missing, sources=told_of(notes + below.notes, sharing))
        answer.stand_ins = {number: some for number, some in enumerate(below.stand_ins) if some}
        for key, accounts in draft.accounts.items():
            told = await asyncio.to_thread(
                self._books.close, accounts, view, key, ask, terms, below
            )
            told.origins |= {site: withdrawn(c) for (site, of), c in hidden.items() if of == key}
            if told != StreamAnswer():
                answer.streams[key] = told
            if any(
                isinstance(one, OwnAccount) and one.has_earned_a_seal() for one in accounts.rows
            ):
                self._seal_soon(key)
        payloads = await self._payloads(ask, tasks, draft, answer)
        self._results.pricing.sent(payloads)
        if not terms.bulk:
            self._appraiser.note(below.spared)
        return answer, payloads

    async def _payloads(
        self, ask: Ask, tasks: Mapping[int, Task], draft: _Draft, answer: Answer
    ) -> list[bytes]:
        """Holds and remembers results, and says so in `answer`."""
        payloads, firsts = [b""] * len(ask.fragments), list(draft.firsts)
        for number, partial in draft.partials.items():
            if partial.ranked:
                token = self._books.lists.hold(partial.ranked)
                firsts.append((number, FirstReply(self._settings.site, token, partial.payload)))
                continue
            payloads[number], fragment = partial.payload, tasks[number].below.fragment
            if number in ask.remembered and fragment.grouped:
                change = fragment, tasks[number].remembered, partial
                if patch := await asyncio.to_thread(self._books.memory.patch, *change):
                    payloads[number] = patch
                    answer.patched.append(number)
        answer.lists = [(number, first.site, first.token) for number, first in firsts]
        return payloads + [first.content for _, first in firsts]

    async def _unaccounted(
        self, fragment: Fragment, view: View, terms: Terms, below: FromBelow, number: int
    ) -> Input:
        given = Input(fragment, tuple(below.sources[number]), tuple(below.payloads[number]))
        if not fragment.is_whole:
            stream = view.streams.get(key := fold(fragment.stream))
            if not stream or stream.aged.raw_from is None:
                return given
            claims, files = terms.above.get((view.site, key), ()), self._holdings.store.files
            sources, notes = await asyncio.to_thread(aged_rows, fragment, view, files, claims)
            return joined(Input(fragment, tuple(sources), notes=tuple(notes)), given)
        own = await asyncio.to_thread(own_input, fragment, view, self._holdings.store)
        return joined(own, given)

    async def _draft(
        self,
        ask: Ask,
        view: View,
        terms: Terms,
        below: FromBelow,
        tasks: Mapping[int, Task],
        room: int | None,
    ) -> _Draft:
        firsts = [(number, one) for number, some in enumerate(below.firsts) for one in some]
        store, draft = self._holdings.store, _Draft({}, {}, firsts)
        counter = Counter(
            store.files,
            self._books.ledger,
            self._books.outbox,
            store.epoch,
            room=math.inf if room is None else room,
            bars=ask.bars,
            spendable=math.inf if ask.max_bytes is None else ask.max_bytes,
        )
        for key, about in ask.streams.items():
            opening = counter, view, key, about, terms, below, self._holdings
            accounts = await asyncio.to_thread(open_accounts, *opening)
            draft.accounts[key] = accounts
            if ask.fragments:
                ours = {n: t for n, t in tasks.items() if fold(t.below.fragment.stream) == key}
                draft.partials.update(await self._results.of(accounts, ours, terms))
            else:
                await asyncio.to_thread(_offer_pinned, accounts.rows)
        return draft

    async def _vouch_for_replicas(
        self, ask: Ask, view: View, terms: Terms
    ) -> dict[Origin, Vouched]:
        """A replica is offered only once its origin has vouched for it."""
        sites, vouched = await self._holdings.directory.sites(), dict[Origin, Vouched]()
        known = {*terms.above, *(origin for origin, held in view.held.items() if held.live)}

        async def vouch(child: str, key: str) -> None:
            subtree = [site.name for site in sites if site.via == child and site.connected]
            if any((site, key) in known for site in subtree):
                try:
                    vouched.update(await self._children.vouch(view, child, subtree, key, terms))
                except ViewOutdated:
                    raise
                except NarrowsError:
                    pass  # Its replicas are offered once it can answer.

        children = [site.name for site in sites if site.via == site.name]
        outcomes = (vouch(child, key) for child in children for key in ask.streams)
        for outcome in await asyncio.gather(*outcomes, return_exceptions=True):
            if outcome is not None:
                raise outcome
        return vouched


def _offer_pinned(accounts: Sequence[Account]) -> None:
    offered = 0
    for account in accounts:
        offered += account.offer_pinned(_OFFERS_AT_ONCE - offered)
    if not offered and any(account.is_held_up for account in accounts):
        raise Unavailable("There is no room for the next partition, at the child or its parent.")
