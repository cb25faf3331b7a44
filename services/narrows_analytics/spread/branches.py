"""Keeps a branch for each share that the site's manager has."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from narrows.model.errors import NarrowsError
from narrows.model.names import fold
from narrows.model.spread import Share
from narrows.runtime.tasks import Signal
from narrows_analytics.admission import Admission
from narrows_analytics.journal import Journal, delete_journal
from narrows_analytics.spread.branch import SHARE_MEMO, Branch, Surroundings
from narrows_analytics.spread.notes import Note
from narrows_analytics.spread.outbox import give
from narrows_analytics.spread.wire import Given, Pull

_STARTS_WITHIN_S = 10


class Branches:
    """They are keyed by folded name. The caller runs one change at a time."""

    def __init__(
        self, around: Surroundings, admission: Admission, path_of: Callable[[str], Path]
    ) -> None:
        self.by_key: dict[str, Branch] = {}
        self.failed: dict[str, str] = {}
        """By name, why a share is not in force."""
        self._around, self._admission, self._path_of = around, admission, path_of
        self._changed = Signal()

    async def follow(self, shares: Mapping[str, Share]) -> Mapping[str, str]:
        failed = {}
        for name, share in shares.items():
            try:
                await self._attempt(name, share)
            except NarrowsError as error:
                failed[name] = error.detail
        self.failed = failed
        return failed

    async def _attempt(self, name: str, share: Share) -> None:
        """Raises NarrowsError unless it now runs. One that fails its check leaves the last."""
        if not (branch := self.by_key.get(fold(name))):
            branch = await self._resume(name)
        if branch and branch.share.creation != share.creation:
            await self.end(fold(name), delete=True)
            branch = None
        if not branch or branch.share != share:
            await self._admission.check_stored_share(name, share)
            branch = branch or self._open(name, share, await self._journal(fold(name)))
            await branch.adopt(share)
            self._changed.notify()
            await branch.journal.changed.until(lambda: _has_settled(branch), _STARTS_WITHIN_S)
        if (one := branch.running) and one.run.error and not one.run.figures.tasks:
            raise one.run.error

    async def end(self, key: str, *, delete: bool) -> None:
        """Unless `delete`, its journal stays, without what only a branch needs."""
        if not (branch := self.by_key.pop(key, None)):
            return
        await branch.close()
        if old := self._around.running.pop(key, None):
            await old.stop()
        with suppress(NarrowsError):
            await branch.journal.forget_links()
            await branch.journal.commit()
        await branch.journal.close()
        if delete:
            await asyncio.to_thread(delete_journal, self._path_of(key))

    async def close(self) -> None:
        for key, branch in self.by_key.items():
            await branch.close()
            if key not in self._around.running:
                await branch.journal.close()

    async def pulled(self, pull: Pull, handed: Collection[Note]) -> tuple[Given, list[Note]]:
        """A parent takes on a share before its children, so this one may be yet to come."""
        key, site = fold(pull.name), self._around.means.context.settings.site

        def find() -> Branch | None:
            one = self.by_key.get(key)
            return (
                one
                if one
                and one.share.owner != site
                and one.share.creation == pull.creation
                and one.cut.claim.runs
                else None
            )

        await self._changed.until(find, pull.wait_s if pull.knows == "stopped" else 0)
        if not (branch := find()):
            return Given(standing="stopped", fault="It has yet to take on its share."), []
        for note in handed:
            await branch.receive(note)
        return await give(branch, pull)

    def wake(self) -> None:
        for one in self.by_key.values():
            one.journal.changed.notify()

    def faults(self) -> Mapping[str, str]:
        every = self.by_key.values()
        return {one.name: fault for one in every if (fault := one.fault or one.broken_arrow)}

    async def _resume(self, name: str) -> Branch | None:
        """Go on with the share that was in force, whether or not it would now pass its check."""
        key = fold(name)
        if key in self._around.running or not await asyncio.to_thread(self._path_of(key).exists):
            return None
        journal = await self._journal(key)
        if SHARE_MEMO not in journal.memos:
            await journal.close()
            return None
        branch = self._open(
            name, share := Share.model_validate_json(journal.memos[SHARE_MEMO]), journal
        )
        with suppress(NarrowsError):
            await branch.adopt(share)
        self._changed.notify()
        return branch

    async def _journal(self, key: str) -> Journal:
        """That of the version for one site alone, if that still runs."""
        old = self._around.running.get(key)
        return old.journal if old else await asyncio.to_thread(Journal, self._path_of(key))

    def _open(self, name: str, share: Share, journal: Journal) -> Branch:
        branch = self.by_key[fold(name)] = Branch(self._around, name, share, journal)
        return branch


def _has_settled(branch: Branch) -> bool:
    return not (one := branch.running) or bool(one.run.error or one.run.figures.tasks)
