"""Opens each origin's account for a request of the parent's, and enters its outcome."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace

from narrows.model.coverage import Coverage, History, Verdict
from narrows_datastore import messages
from narrows_datastore.messages import (
    Ask,
    OriginAnswer,
    StreamAnswer,
    StreamAsk,
)
from narrows_datastore.query.account import Account, Counter
from narrows_datastore.query.assembly import FromBelow
from narrows_datastore.query.origins import OwnAccount, ReplicaAccount
from narrows_datastore.query.remembered import Sent
from narrows_datastore.query.terms import Terms
from narrows_datastore.ranking.held import HeldLists
from narrows_datastore.replication.exposure import Exposure
from narrows_datastore.replication.ledger import Ledger
from narrows_datastore.replication.outbox import Outbox
from narrows_datastore.replication.restorer import Restorer
from narrows_datastore.storage.rollups import Rollups
from narrows_datastore.view import View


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
        for account in accounts:
            if not is_private:
                told.reads += account.record_shipping()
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
    rollups: Rollups,
) -> list[Account]:
    if private := key in terms.private:
        counter = replace(counter, room=0)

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
    return accounts
