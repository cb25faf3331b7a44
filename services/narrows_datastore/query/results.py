"""A child's results over one stream, less the pieces that go in their place."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from narrows.model.errors import TooCostly
from narrows.model.names import fold
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import (
    FileSource,
    FitRollups,
    Fitting,
    Input,
    Partial,
    RowSource,
    RunFragment,
)
from narrows_datastore.query.account import Account
from narrows_datastore.query.books import Accounts
from narrows_datastore.query.inputs import Sources
from narrows_datastore.query.offering import Offering
from narrows_datastore.query.remembered import Groups
from narrows_datastore.query.terms import Terms
from narrows_datastore.ranking.held import HeldLists
from narrows_datastore.replication.pieces import ROLLUP, Fields
from narrows_datastore.replication.pricing import Pricing
from narrows_datastore.workers import Workers


class _Debtor(NamedTuple):
    account: Offering
    piece: int
    fields: Fields
    """Those that the parent lacked of it."""


_Owed = list[tuple[FileSource | RowSource, _Debtor | None]]


@dataclass(frozen=True)
class Task:
    below: Input
    """A fragment, with all that no account of rows answers for."""
    asked: Fragment
    """As the parent will run it, whatever this site has made of it."""
    remembered: Groups | None


class Results:
    def __init__(self, workers: Workers, lists: HeldLists, max_bytes: int) -> None:
        self.pricing = Pricing()
        self._workers = workers
        self._lists = lists
        self._max_bytes = max_bytes

    async def of(
        self, accounts: Accounts, tasks: Mapping[int, Task], terms: Terms
    ) -> dict[int, Partial]:
        max_bytes = min(self._max_bytes, terms.max_result_bytes or self._max_bytes)
        fitting: dict[int, Fitting] = {}
        while True:
            partials, debtors = {}, {}
            for account in accounts.rollups.values():
                account.start_over()
            for number, task in tasks.items():
                owed = await asyncio.to_thread(_owed, accounts.rows, task.below)
                if number not in fitting:
                    fitting[number] = await self._fit(task.asked, owed, terms)
                sources, debtors[number] = await asyncio.to_thread(
                    _charged, owed, accounts, number, fitting[number]
                )
                result = await self._run(task, sources, max_bytes)
                partials[number] = replace(result, notes=result.notes + fitting[number].notes)
            if terms.bulk or not await asyncio.to_thread(self._weigh, accounts, partials, debtors):
                break
        if any(partial.overflowed for partial in partials.values()):
            raise TooCostly(
                f"The site's part of the result is larger than the limit of {max_bytes} "
                "bytes. Filter or aggregate more, or raise max_result_bytes there.",
                limit="result",
            )
        return partials

    async def _fit(self, fragment: Fragment, owed: _Owed, terms: Terms) -> Fitting:
        rolled_up = tuple(one for one, _ in owed if isinstance(one, FileSource) and one.rollup)
        if not rolled_up or fragment.is_whole or fold(fragment.stream) in terms.private:
            return Fitting()
        return await self._workers.run(FitRollups(Input(fragment, rolled_up)))

    async def _run(self, task: Task, sources: Sources, max_bytes: int) -> Partial:
        whole = replace(task.below, sources=tuple(sources))
        if whole.is_empty:
            return Partial(b"", {})
        remembered = task.remembered.table if task.remembered else None
        result = await self._workers.run(RunFragment(whole, max_bytes, remembered))
        if result.ranked and not self._lists.make_room(result.ranked.size):
            whole = replace(whole, fragment=whole.fragment.unranked())
            return await self._workers.run(RunFragment(whole, max_bytes, remembered))
        return result

    def _weigh(
        self,
        accounts: Accounts,
        partials: Mapping[int, Partial],
        debtors: Mapping[int, Sequence[_Debtor]],
    ) -> bool:
        charges = {one: defaultdict[tuple[int, Fields], float](float) for one in accounts.all}
        for number, partial in partials.items():
            price = self.pricing.price(partial.payload)
            for source, share in partial.shares.items():
                account, piece, fields = debtors[number][source]
                charges[account][piece, fields] += price * share
        offered = [account.weigh(charges[account]) for account in accounts.all]
        return any(offered)


def _owed(accounts: Sequence[Account], below: Input) -> _Owed:
    owed: _Owed = [
        (source, _Debtor(account, source.piece, account.lacked(source.piece, below.fragment)))
        for account in (() if below.fragment.is_whole else accounts)
        for source in account.sources(below.fragment)
    ]
    return owed + [(source, None) for source in below.sources]


def _charged(
    owed: _Owed, accounts: Accounts, number: int, fitting: Fitting
) -> tuple[Sources, list[_Debtor]]:
    """The sources that are left to read here, each numbered by the place of its debtor."""
    sources: Sources = []
    debtors: list[_Debtor] = []
    for source, debtor in owed:
        rollup = source.rollup if isinstance(source, FileSource) else None
        if rollup and rollup.file in fitting.files:
            if (rollups := accounts.rollups[source.site]).leaves_to_parent(number, rollup):
                continue
            rows, piece, fields = debtor or (None, 0, ROLLUP)
            if not (isinstance(rows, Account) and rows.prefers_rows(piece, fields, rollup)):
                debtor = _Debtor(rollups, rollups.number_of(rollup), ROLLUP)
        sources.append(replace(source, piece=len(debtors)) if debtor else source)
        debtors += [debtor] if debtor else []
    return sources, debtors
