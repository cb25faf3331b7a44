"""The children that this site has had, and their schemas. It outlives their links."""

import asyncio
import contextlib
import logging
from collections.abc import Collection, Mapping, Sequence

from pydantic import TypeAdapter

from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.link import CATALOG, Site, Sites
from narrows.model.names import fold
from narrows.runtime.health import Health
from narrows.runtime.remote import Remote
from narrows.runtime.tasks import Signal
from narrows_datastore import messages
from narrows_datastore.messages import CatalogAnswer, CatalogAsk, Schemas
from narrows_datastore.storage.catalog import Catalog
from narrows_datastore.view import version_of

log = logging.getLogger(__name__)

_STREAMS = TypeAdapter(dict[str, Schemas])
_ANSWER_WITHIN_S = 30
_WANTED_AT_ONCE = 200


class Directory:
    def __init__(
        self, site: str, catalog: Catalog, remote: Remote, changed: Signal, health: Health
    ) -> None:
        self._health = health
        self._site = site
        self._catalog = catalog
        self._remote = remote
        self._changed = changed
        self._saving = asyncio.Lock()
        self._retired: Collection[str] = ()
        self._deleted: Collection[str] = self._retired
        self.below: Mapping[str, Mapping[str, Schemas]] = {
            child: _STREAMS.validate_json(streams)
            for child, streams in catalog.rows("SELECT site, schemas FROM children")
        }
        """Replaced on each change, and never changed in place."""

    async def sites(self) -> list[Site]:
        """Every site below this one. One that the broker does not vouch for counts as down."""
        listed: list[Site] = []
        try:
            tree = await self._remote.sites(suspect="broker" in self._health.degraded)
            listed = tree.sites
            await self.disown(tree.disowned)
        except Unavailable as error:
            log.debug("Taking every site below as down: %s", error)
        known = {one.name: one for one in listed if fold(one.via) not in self._retired}
        for child, streams in self.below.items():
            for name in {child, *(name for s in streams.values() for name in s.sites)} - set(known):
                parent = self._site if name == child else child
                known[name] = Site(name=name, parent=parent, via=child, connected=False)
        return sorted(known.values(), key=lambda one: one.name)

    async def links(self) -> Sites:
        """As the broker meters them. Raises Unavailable without it."""
        return await self._remote.sites()

    def retire(self, names: Collection[str]) -> None:
        """Forget the children with these folded names. Their replicas then answer for them."""
        self._retired = names
        self.below = {child: one for child, one in self.below.items() if fold(child) not in names}
        self._changed.notify()

    async def disown(self, names: Collection[str]) -> None:
        """Forget the children with these folded names, which were never a part of the tree."""
        for child in [child for child in self.below if fold(child) in names]:
            self.below = {name: one for name, one in self.below.items() if name != child}
            self._changed.notify()
            async with self._saving:
                await asyncio.to_thread(self._save, child)

    def delete_retired(self) -> None:
        """This may block."""
        if self._retired is not self._deleted:
            retired = self._retired
            with self._catalog.transaction() as db:
                saved = [
                    row
                    for row in db.execute("SELECT site FROM children")
                    if fold(row[0]) in retired
                ]
                db.executemany("DELETE FROM children WHERE site = ?", saved)
            self._deleted = retired

    async def learn(self, child: str, schemas: Mapping[str, Schemas]) -> None:
        """Take in some of a child's streams. One that no site has is forgotten."""
        if fold(child) in self._retired:
            return
        before = self.below.get(child)
        merged = {**(before or {}), **schemas}
        after = {key: one for key, one in merged.items() if one.sites or one.kept}
        if after == before:
            return
        self.below = {**self.below, child: after}
        self._changed.notify()
        async with self._saving:
            await asyncio.to_thread(self._save, child)

    async def refresh(
        self, child: str, sealed: Mapping[str, str] | None = None, wait_s: float = 0
    ) -> dict[str, str]:
        """Bring a child's schemas up to date, and return which of `sealed` have moved on.

        With `wait_s`, wait that long for either to change.
        """
        known = {key: schemas.digest for key, schemas in self.below.get(child, {}).items()}
        ask = CatalogAsk(version=version_of(known), sealed=dict(sealed or {}), wait_s=wait_s)
        answer = await self._ask(child, ask)
        if answer.digests is not None:
            changed = [key for key, digest in answer.digests.items() if known.get(key) != digest]
            schemas: dict[str, Schemas] = {}
            for start in range(0, len(changed), _WANTED_AT_ONCE):
                want = changed[start : start + _WANTED_AT_ONCE]
                schemas |= (await self._ask(child, CatalogAsk(want=want))).schemas
            # A query may have learned of a newer stream meanwhile, so only the known can be gone.
            gone = set(known) - set(answer.digests)
            await self.learn(child, schemas | dict.fromkeys(gone, Schemas()))
        return answer.sealed

    async def refresh_all(self, sites: Sequence[Site], timeout_s: float) -> None:
        """Refresh every child that answers in time."""

        async def refresh(child: str) -> None:
            with contextlib.suppress(NarrowsError, TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self.refresh(child)

        await asyncio.gather(*(refresh(s.name) for s in sites if s.via == s.name and s.connected))

    async def _ask(self, child: str, ask: CatalogAsk) -> CatalogAnswer:
        body, timeout_s = messages.encode(ask), ask.wait_s + _ANSWER_WITHIN_S
        async with self._remote.call(child, CATALOG, body, timeout_s=timeout_s) as reply:
            content = await reply.read(messages.MAX_MESSAGE_BYTES)
        return messages.decode(CatalogAnswer, content)

    def _save(self, child: str) -> None:
        known = self.below.get(child)
        try:
            with self._catalog.transaction() as db:
                if known is None:
                    db.execute("DELETE FROM children WHERE site = ?", (child,))
                else:
                    streams = _STREAMS.dump_json(dict(known)).decode()
                    db.execute("REPLACE INTO children VALUES (?, ?)", (child, streams))
        except Unavailable as error:
            log.warning("The schemas of %r are kept in memory only. %s", child, error)
