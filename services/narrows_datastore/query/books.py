"""Opens each origin's account for a request of the parent's, and enters its outcome."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from narrows.model.coverage import Coverage, History, Verdict
from narrows_datastore import messages
from narrows_datastore.holdings import Holdings
from narrows_datastore.messages import (
    Ask,
    OriginAnswer,
    RollupAnswer,
    StreamAnswer,
    StreamAsk,
)
from narrows_datastore.query.account import Account
from narrows_datastore.query.assembly import FromBelow
from narrows_datastore.query.offering import Counter, Offering
from narrows_datastore.query.origins import OwnAccount, ReplicaAccount
from narrows_datastore.query.remembered import Sent
from narrows_datastore.query.rollup_account import RollupAccount
from narrows_datastore.query.terms import Terms
from narrows_datastore.ranking.held import HeldLists
from narrows_datastore.replication.exposure import Exposure
from narrows_datastore.replication.ledger import Ledger, entry_of
from narrows_datastore.replication.outbox import Outbox
from narrows_datastore.replication.replica import Held
from narrows_datastore.replication.restorer import Restorer
from narrows_datastore.storage.partition import Partition
from narrows_datastore.view import View


@dataclass(frozen=True)
class Accounts:
    """Of one stream."""

    rows: list[Account]
    rollups: dict[str, RollupAccount]
    """By origin."""

    @property
    def all(self) -> list[Offering]:
        return [*self.rows, *self.rollups.values()]


@dataclass(frozen=True)
class Books:
    """What a site keeps of its dealings with its parent."""

    ledger: Ledger
    outbox: Outbox
    exposure: Exposure
    restorer: Restorer
    memory: Sent
    lists: HeldLists

    def close(
        self,
        accounts: Accounts,
        view: View,
        key: str,
        ask: Ask,
        terms: Terms,
        below: FromBelow,
    ) -> StreamAnswer:
        about, told_all = ask.streams[key], bool(ask.fragments) or ask.room != 0
        stream, told = view.streams.get(key), StreamAnswer()
        history, claims = stream.history if stream else History(), terms.above.get((view.site, key))
        regained = self.restorer.regained(key, stream)
        history = history.model_copy(update={"regained": regained})
        doubted = any(not history.has_passed(p) for claim in claims or () for p in claim.positions)
        if about.archive:
            told.archive = self.restorer.check(key, stream, about.archive)
            if key in terms.private and stream:
                told.archive.contested = about.archive.spans
            doubted |= told.archive.run != about.archive.run
        if not stream and doubted:
            # Where nothing is claimed, there is nothing to doubt either.
            nothing = Verdict(position=history.position)
            verdicts = [Verdict() if claim.ranges else nothing for claim in claims or [Coverage()]]
            told.origins[view.site] = OriginAnswer(verdicts=verdicts, history=history)
        is_private = key in terms.private
        for offering in () if is_private else accounts.all:
            told.reads += offering.record_shipping()
        for site, rollups in accounts.rollups.items():
            if (of_rollups := rollups.answer()) != RollupAnswer():
                told.rollups[site] = of_rollups
        for account in accounts.rows:
            if isinstance(account, OwnAccount):
                # A request for verdicts alone may overtake a copy, and tell of an older coverage.
                if told_all:
                    pins = () if is_private else about.pins
                    self.exposure.note(key, account.copied.whole, account.version, pins)
                answer = account.answer(history if doubted else None)
                if answer and is_private:
                    answer = OriginAnswer(verdicts=answer.verdicts, history=answer.history)
            elif is_private:
                continue
            else:
                answer = account.answer(below.vouched[account.site, key].history)
            if answer:
                told.origins[account.site] = answer
        told.reads = heapq.nlargest(messages.MAX_READS, told.reads, key=lambda read: read.result)
        return told


def open_accounts(
    counter: Counter,
    view: View,
    key: str,
    about: StreamAsk,
    terms: Terms,
    below: FromBelow,
    holdings: Holdings,
) -> Accounts:
    if private := key in terms.private:
        counter = replace(counter, room=0)
    rollups = holdings.store.rollups

    def held(site: str) -> Sequence[Coverage]:
        return terms.above.get((site, key)) or [Coverage()]

    accounts: list[Account] = [
        ReplicaAccount(counter, site, key, vouched, about, held(site))
        for (site, stream), vouched in below.vouched.items()
        if stream == key
    ]
    if key in view.streams:
        accounts.insert(
            0,
            OwnAccount(
                counter,
                view.site,
                view.streams[key],
                about,
                held(view.site),
                rollups,
                private=private,
            ),
        )

    def present(site: str) -> Iterable[Partition]:
        if private:
            return ()
        if site != view.site:
            return holdings.replicas.held.get((site, key), Held()).rollups
        return filter(None, map(rollups.of, own.partitions)) if (own := view.own(key)) else ()

    def of_rollups(site: str) -> RollupAccount:
        entry = key if site == view.site else entry_of(key, site)
        claimed = terms.marks_above.get((site, key), ())
        return RollupAccount(counter, site, entry, about, claimed, present(site))

    read = {site for site, stream in below.rolled_up if stream == key}
    sites = sorted({view.site, *about.rollups, *read})
    return Accounts(accounts, {site: of_rollups(site) for site in sites})
