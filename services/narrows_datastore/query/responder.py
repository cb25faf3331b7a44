"""Answers the parent, for this site and all below it, leaving out what the parent holds."""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence

from narrows.formats.parts import join_parts
from narrows.model.coverage import Coverage, Verdict
from narrows.model.errors import BadInput, TooCostly
from narrows.model.names import fold
from narrows_datastore import messages
from narrows_datastore.fragment import PLAN_VERSION, Fragment
from narrows_datastore.holdings import Holdings
from narrows_datastore.jobs import CheckFragments, Input, Partial, RunFragment
from narrows_datastore.messages import Answer, Ask, StreamAnswer, StreamAsk
from narrows_datastore.query.account import Account
from narrows_datastore.query.children import Children, Terms, ViewOutdated
from narrows_datastore.query.deadline import time_limit
from narrows_datastore.query.fanout import fan_out
from narrows_datastore.replication.fetcher import Tally
from narrows_datastore.replication.ledger import Ledger
from narrows_datastore.replication.outbox import Outbox
from narrows_datastore.replication.pricing import Pricing
from narrows_datastore.view import View
from narrows_datastore.workers import Workers

_REMEMBERED_COVERAGES = 256
_OFFERS_AT_ONCE = 16


class Responder:
    def __init__(
        self,
        holdings: Holdings,
        workers: Workers,
        children: Children,
        ledger: Ledger,
        outbox: Outbox,
        seal_soon: Callable[[str], None],
    ) -> None:
        self._holdings = holdings
        self._settings = holdings.store.settings
        self._workers = workers
        self._children = children
        self._ledger = ledger
        self._outbox = outbox
        self._seal_soon = seal_soon
        self._pricing = Pricing()
        self._coverages: OrderedDict[str, Coverage] = OrderedDict()

    async def answer(self, ask: Ask) -> list[bytes]:
        """The message's parts. An ask without fragments is for offers of whatever is sealed."""
        if ask.version != PLAN_VERSION:
            raise BadInput(
                f"The plan has version {ask.version}, and this site runs version {PLAN_VERSION}. "
                "Upgrade the older site."
            )
        if any(fold(fragment.stream) not in ask.streams for fragment in ask.fragments):
            raise BadInput("A fragment reads a stream that its request does not describe.")
        async with time_limit(min(ask.timeout_s, self._settings.query_timeout_s)) as deadline:
            terms = Terms(ask.allow_partial, deadline, Tally())
            while True:
                with self._holdings.view() as view:
                    try:
                        answer, payloads = await self._answer(ask, view, terms)
                    except ViewOutdated:
                        continue
                return join_parts([messages.encode(answer), *payloads])

    async def _answer(self, ask: Ask, view: View, terms: Terms) -> tuple[Answer, list[bytes]]:
        schemas = {key: view.schemas(key) for key in ask.streams}
        if newer := {k: s for k, s in schemas.items() if s.digest != ask.streams[k].schemas}:
            return Answer(schemas=newer), []
        coverages = {k: c for k, one in ask.streams.items() if (c := self._coverage(one))}
        if len(coverages) < len(ask.streams):
            return Answer(unknown_coverage=True), []

        files, answer, accounts = self._holdings.store.files, Answer(), {}
        for key, coverage in coverages.items():
            if key in view.streams:
                about = (view.streams[key], coverage, ask.streams[key].threshold, ask.room)
                accounts[key] = await asyncio.to_thread(
                    Account, *about, files, self._ledger, self._outbox
                )
            elif coverage.ranges:
                answer.streams[key] = StreamAnswer(verdict=Verdict(), complete_until=0)

        payloads: list[bytes] = []
        if ask.fragments:
            payloads, answer.missing = await self._results(ask.fragments, accounts, view, terms)
        for key, account in accounts.items():
            if not ask.fragments:
                await asyncio.to_thread(account.offer_oldest, _OFFERS_AT_ONCE)
            if account.record_shipping():
                self._seal_soon(key)
            if about_stream := await asyncio.to_thread(account.answer):
                answer.streams[key] = about_stream
        return answer, payloads

    def _coverage(self, about: StreamAsk) -> Coverage | None:
        if about.coverage_version is None:
            return about.coverage or Coverage()
        coverage = about.coverage or self._coverages.get(about.coverage_version)
        if coverage:
            self._coverages[about.coverage_version] = coverage
            self._coverages.move_to_end(about.coverage_version)
            if len(self._coverages) > _REMEMBERED_COVERAGES:
                self._coverages.popitem(last=False)
        return coverage

    async def _results(
        self, given: Sequence[Fragment], accounts: dict[str, Account], view: View, terms: Terms
    ) -> tuple[list[bytes], dict[str, int | None]]:
        sites = await self._holdings.directory.sites()
        if not (sites or accounts):
            return [b""] * len(given), {}
        fragments = await self._workers.run(CheckFragments(tuple(given)))
        below = await fan_out(self._children, view, sites, fragments, terms)

        own: dict[int, Partial] = {}
        for key, account in accounts.items():
            own |= await self._own(
                account, view, {n: f for n, f in enumerate(fragments) if fold(f.stream) == key}
            )

        payloads = []
        for number, fragment in enumerate(fragments):
            partial = own.get(number, Partial(b"", {}))
            if not partial.overflowed and (below.payloads[number] or below.sources[number]):
                merged = tuple(filter(None, [partial.payload, *below.payloads[number]]))
                partial = await self._run(Input(fragment, tuple(below.sources[number]), merged))
            if partial.overflowed:
                raise TooCostly(
                    f"The site's part of the result is larger than the limit of "
                    f"{self._settings.max_result_bytes} bytes. Filter or aggregate more, or raise "
                    "max_result_bytes there.",
                    limit="result",
                )
            payloads.append(partial.payload)
        self._pricing.sent(payloads)
        return payloads, below.missing

    async def _own(
        self, account: Account, view: View, fragments: dict[int, Fragment]
    ) -> dict[int, Partial]:
        """The results over one stream's rows here, less the pieces that go in their place."""
        while True:
            partials = {}
            for number, fragment in fragments.items():
                if sources := await asyncio.to_thread(account.sources, fragment, view.site):
                    partials[number] = await self._run(Input(fragment, tuple(sources)))
            charges = await asyncio.to_thread(self._charges, partials.values())
            if not await asyncio.to_thread(account.weigh, charges):
                return partials

    def _charges(self, partials: Iterable[Partial]) -> dict[int, float]:
        charges = defaultdict[int, float](float)
        for partial in partials:
            price = self._pricing.price(partial.payload)
            for piece, share in partial.shares.items():
                charges[piece] += price * share
        return charges

    async def _run(self, one: Input) -> Partial:
        return await self._workers.run(RunFragment(one, self._settings.max_result_bytes))
