"""A child's results over one stream, less the pieces that go in their place."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from narrows.model.errors import TooCostly
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import Input, Partial, RunFragment
from narrows_datastore.query.account import Account
from narrows_datastore.query.inputs import Sources
from narrows_datastore.query.remembered import Groups
from narrows_datastore.query.terms import Terms
from narrows_datastore.ranking.held import HeldLists
from narrows_datastore.replication.pieces import Fields
from narrows_datastore.replication.pricing import Pricing
from narrows_datastore.workers import Workers

# For each source in turn: whose it is, its piece, and the fields that the parent lacked of it.
_Debtors = list[tuple[Account, int, Fields]]


@dataclass(frozen=True)
class Task:
    below: Input
    """A fragment, with all that no account answers for."""
    remembered: Groups | None


class Results:
    def __init__(self, workers: Workers, lists: HeldLists, max_bytes: int) -> None:
        self.pricing = Pricing()
        self._workers = workers
        self._lists = lists
        self._max_bytes = max_bytes

    async def of(
        self, accounts: Sequence[Account], tasks: Mapping[int, Task], terms: Terms
    ) -> dict[int, Partial]:
        max_bytes = min(self._max_bytes, terms.max_result_bytes or self._max_bytes)
        while True:
            partials, debtors = {}, {}
            for number, task in tasks.items():
                own, debtors[number] = await asyncio.to_thread(
                    _sources, accounts, task.below.fragment
                )
                partials[number] = await self._run(task, own, max_bytes)
            if terms.bulk or not await asyncio.to_thread(self._weigh, accounts, partials, debtors):
                break
        if any(partial.overflowed for partial in partials.values()):
            raise TooCostly(
                f"The site's part of the result is larger than the limit of {max_bytes} "
                "bytes. Filter or aggregate more, or raise max_result_bytes there.",
                limit="result",
            )
        return partials

    async def _run(self, task: Task, own: Sources, max_bytes: int) -> Partial:
        whole = replace(task.below, sources=(*own, *task.below.sources))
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
        accounts: Sequence[Account],
        partials: Mapping[int, Partial],
        debtors: Mapping[int, _Debtors],
    ) -> bool:
        charges = {account: defaultdict[tuple[int, Fields], float](float) for account in accounts}
        for number, partial in partials.items():
            price = self.pricing.price(partial.payload)
            for source, share in partial.shares.items():
                account, piece, fields = debtors[number][source]
                charges[account][piece, fields] += price * share
        offered = [account.weigh(charges[account]) for account in accounts]
        return any(offered)


def _sources(accounts: Sequence[Account], fragment: Fragment) -> tuple[Sources, _Debtors]:
    sources: Sources = []
    debtors: _Debtors = []
    for account in () if fragment.is_whole else accounts:
        for source in account.sources(fragment):
            debtors.append((account, source.piece, account.lacked(source.piece, fragment)))
            sources.append(replace(source, piece=len(sources)))
    return sources, debtors
