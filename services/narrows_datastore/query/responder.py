"""Answers the parent, for this site and all below it, leaving out what the sites above hold."""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from narrows.formats.parts import join_parts
from narrows.model.coverage import Coverage, History, Ranges, Verdict
from narrows.model.errors import BadInput, NarrowsError, TooCostly, Unavailable
from narrows.model.names import fold
from narrows_datastore import messages
from narrows_datastore.fragment import PLAN_VERSION, Fragment
from narrows_datastore.holdings import Holdings
from narrows_datastore.jobs import CheckFragments, Input, Partial, RunFragment
from narrows_datastore.messages import Answer, Ask, Claim, OriginAnswer, StreamAnswer, StreamAsk
from narrows_datastore.query.account import Account, Counter, OwnAccount, ReplicaAccount, Wish
from narrows_datastore.query.children import Children
from narrows_datastore.query.deadline import time_limit
from narrows_datastore.query.fanout import FromBelow, fan_out
from narrows_datastore.query.inputs import Sources
from narrows_datastore.query.terms import Terms, ViewOutdated, Vouched
from narrows_datastore.replication.exposure import Exposure
from narrows_datastore.replication.ledger import Ledger
from narrows_datastore.replication.outbox import Outbox
from narrows_datastore.replication.pricing import Pricing
from narrows_datastore.replication.replica import Origin
from narrows_datastore.replication.restorer import Restorer, SnapshotBehind
from narrows_datastore.view import View
from narrows_datastore.workers import Workers

_OFFERS_AT_ONCE = 16

Claims = Mapping[Origin, Sequence[Coverage]]


@dataclass(frozen=True)
class Books:
    """What a site keeps of its dealings with its parent."""

    ledger: Ledger
    outbox: Outbox
    exposure: Exposure
    restorer: Restorer


class Responder:
    def __init__(
        self,
        holdings: Holdings,
        workers: Workers,
        children: Children,
        books: Books,
        seal_soon: Callable[[str], None],
    ) -> None:
        self._holdings = holdings
        self._settings = holdings.store.settings
        self._workers = workers
        self._children = children
        self._books = books
        self._seal_soon = seal_soon
        self._pricing = Pricing()
        self._coverages: OrderedDict[str, Coverage] = OrderedDict()

    async def answer(self, ask: Ask) -> list[bytes]:
        """The message's parts. An ask without fragments is for verdicts and offers alone."""
        if ask.version != PLAN_VERSION:
            raise BadInput(
                f"The plan has version {ask.version}, and this site runs version {PLAN_VERSION}. "
                "Upgrade the older site."
            )
        if any(fold(fragment.stream) not in ask.streams for fragment in ask.fragments):
            raise BadInput("A fragment reads a stream that its request does not describe.")
        try:
            claims = {
                (site, key): [self._coverage(claim) for claim in held]
                for key, about in ask.streams.items()
                for site, held in about.held.items()
            }
        except KeyError:
            return join_parts([messages.encode(Answer(unknown_coverage=True))])
        async with time_limit(min(ask.timeout_s, self._settings.query_timeout_s)) as deadline:
            terms = Terms(ask.allow_partial, deadline, self._settings.max_query_link_bytes, claims)
            while True:
                with self._holdings.view() as view:
                    try:
                        answer, payloads = await self._answer(ask, view, terms)
                    except (ViewOutdated, SnapshotBehind):
                        continue
                return join_parts([messages.encode(answer), *payloads])

    def _coverage(self, claim: Claim) -> Coverage:
        """Raises KeyError for a version that is not remembered."""
        if claim.version is None:
            return claim.coverage or Coverage()
        coverage = self._coverages[claim.version] = claim.coverage or self._coverages[claim.version]
        self._coverages.move_to_end(claim.version)
        if len(self._coverages) > messages.REMEMBERED_COVERAGES:
            self._coverages.popitem(last=False)
        return coverage

    async def _answer(self, ask: Ask, view: View, terms: Terms) -> tuple[Answer, list[bytes]]:
        schemas = {key: view.schemas(key) for key in ask.streams}
        if newer := {k: s for k, s in schemas.items() if s.digest != ask.streams[k].schemas}:
            return Answer(schemas=newer), []

        sites, fragments = await self._holdings.directory.sites(), []
        if ask.fragments and (sites or any(one.digest for one in schemas.values())):
            fragments = await self._workers.run(CheckFragments(tuple(ask.fragments)))
        below = await fan_out(self._children, view, sites, fragments, terms)
        if not ask.fragments:
            below.vouched.update(await self._vouch_for_replicas(ask, view, terms))

        books, answer, own = self._books, Answer(missing=below.missing), dict[int, Partial]()
        counter = Counter(self._holdings.store.files, books.ledger, books.outbox, ask.room)
        for key, about in ask.streams.items():
            accounts = await asyncio.to_thread(_open, counter, view, key, about, terms.above, below)
            if ask.fragments:
                ours = {n: f for n, f in enumerate(fragments) if fold(f.stream) == key}
                own |= await self._own(accounts, ours)
            else:
                await asyncio.to_thread(_offer_oldest, accounts)
            told = await asyncio.to_thread(self._close, accounts, view, key, ask, terms, below)
            if told.origins or told.archive:
                answer.streams[key] = told
            if any(isinstance(one, OwnAccount) and one.has_earned_a_seal() for one in accounts):
                self._seal_soon(key)
        payloads = [await self._merged(f, own[n], below, n) for n, f in enumerate(fragments)]
        self._pricing.sent(payloads)
        return answer, payloads or [b""] * len(ask.fragments)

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

    def _close(
        self,
        accounts: Sequence[Account],
        view: View,
        key: str,
        ask: Ask,
        terms: Terms,
        below: FromBelow,
    ) -> StreamAnswer:
        about, told_all = ask.streams[key], bool(ask.fragments) or ask.room != 0
        stream, told = view.streams.get(key), StreamAnswer()
        history, claims = stream.history if stream else History(), terms.above.get((view.site, key))
        regained = self._books.restorer.regained(key, stream)
        history = history.model_copy(update={"regained": regained})
        doubted = any(not history.has_passed(p) for claim in claims or () for p in claim.positions)
        if about.archive:
            told.archive = self._books.restorer.check(key, stream, about.archive)
            doubted |= told.archive.run != about.archive.run
        if not stream and doubted:
            # Where nothing is claimed, there is nothing to doubt either.
            nothing = Verdict(position=history.position)
            verdicts = [Verdict() if claim.ranges else nothing for claim in claims or [Coverage()]]
            told.origins[view.site] = OriginAnswer(verdicts=verdicts, history=history)
        for account in accounts:
            account.record_shipping()
            if isinstance(account, OwnAccount):
                # A request for verdicts alone may overtake a copy, and tell of an older coverage.
                if told_all:
                    self._books.exposure.note(key, account.copied, followed=about.threshold == 0)
                answer = account.answer(history if doubted else None)
            else:
                answer = account.answer(below.vouched[account.site, key].history)
            if answer:
                told.origins[account.site] = answer
        return told

    async def _own(
        self, accounts: Sequence[Account], fragments: dict[int, Fragment]
    ) -> dict[int, Partial]:
        """The results over one stream's rows here, less the pieces that go in their place."""
        while True:
            firsts = [0, *accumulate(len(account.pieces) + 1 for account in accounts)]
            partials = dict.fromkeys(fragments, Partial(b"", {}))
            for number, fragment in fragments.items():
                if sources := await asyncio.to_thread(_sources, accounts, firsts, fragment):
                    partials[number] = await self._run(Input(fragment, tuple(sources)))
            if not await asyncio.to_thread(self._weigh, accounts, firsts, partials.values()):
                return partials

    def _weigh(
        self, accounts: Sequence[Account], firsts: Sequence[int], partials: Iterable[Partial]
    ) -> bool:
        charges = defaultdict[int, float](float)
        for partial in partials:
            price = self._pricing.price(partial.payload)
            for piece, share in partial.shares.items():
                charges[piece] += price * share
        offered = [
            account.weigh({n - first: charges[n] for n in range(first, end) if n in charges})
            for account, first, end in zip(accounts, firsts, firsts[1:], strict=False)
        ]
        return any(offered)

    async def _merged(
        self, fragment: Fragment, own: Partial, below: FromBelow, number: int
    ) -> bytes:
        partial = own
        if not own.overflowed and (below.payloads[number] or below.sources[number]):
            payloads = tuple(filter(None, [own.payload, *below.payloads[number]]))
            partial = await self._run(Input(fragment, tuple(below.sources[number]), payloads))
        if partial.overflowed:
            raise TooCostly(
                f"The site's part of the result is larger than the limit of "
                f"{self._settings.max_result_bytes} bytes. Filter or aggregate more, or raise "
                "max_result_bytes there.",
                limit="result",
            )
        return partial.payload

    async def _run(self, one: Input) -> Partial:
        return await self._workers.run(RunFragment(one, self._settings.max_result_bytes))


def _open(
    counter: Counter, view: View, key: str, about: StreamAsk, claims: Claims, below: FromBelow
) -> list[Account]:
    def wish(site: str) -> Wish:
        held = claims.get((site, key)) or [Coverage()]
        return Wish(held, about.threshold, about.declined.get(site, Ranges()))

    accounts: list[Account] = [
        ReplicaAccount(counter, site, key, vouched, wish(site))
        for (site, stream), vouched in below.vouched.items()
        if stream == key
    ]
    if key in view.streams:
        accounts.insert(0, OwnAccount(counter, view.site, view.streams[key], wish(view.site)))
    return accounts


def _sources(accounts: Sequence[Account], firsts: Sequence[int], fragment: Fragment) -> Sources:
    """Numbered through all the accounts."""
    return [
        replace(source, piece=first + source.piece)
        for account, first in zip(accounts, firsts, strict=False)
        for source in account.sources(fragment)
    ]


def _offer_oldest(accounts: Sequence[Account]) -> None:
    offered = 0
    for account in accounts:
        offered += account.offer_oldest(_OFFERS_AT_ONCE - offered)
    if not offered and any(account.is_held_up for account in accounts):
        raise Unavailable("There is no room for the next partition, at the child or its parent.")
