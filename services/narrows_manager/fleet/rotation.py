"""Replaces a child's link secret, so that at every step the child holds one that works.

    ordered -> the child stores a next secret -> its hash becomes a second token
            -> the child switches -> it connects with the new token -> the others are revoked

Each step is durable before the next, and can be repeated.
"""

import logging

from pydantic import BaseModel

from narrows.backends.state import StateStore
from narrows.model.errors import Conflict
from narrows.model.link import Site
from narrows.model.tokens import SecretHash
from narrows.runtime.remote import Remote
from narrows_manager.fleet.credentials import LinkTokens
from narrows_manager.fleet.messages import NextSecret, SwitchSecret, ask_child
from narrows_manager.fleet.records import ROTATIONS, Records

log = logging.getLogger(__name__)


class Rotation(BaseModel):
    sha256: str | None = None


class Rotations:
    def __init__(self, store: StateStore, tokens: LinkTokens, remote: Remote) -> None:
        self.ordered = Records(store, ROTATIONS, Rotation)
        self._tokens = tokens
        self._remote = remote

    async def order(self, site: str) -> None:
        async with self._tokens.changing:
            if not await self._tokens.of(site):
                raise Conflict("It has no link token to rotate.")
            if not await self.ordered.get(site):
                await self.ordered.put(site, Rotation())

    async def advance(self, child: Site) -> bool:
        """Go as far as the present link allows, and say whether nothing is left to do."""
        if not (rotation := await self.ordered.get(child.name)):
            return True
        sha256 = (
            rotation.sha256
            or (await ask_child(self._remote, child.name, NextSecret(), SecretHash)).sha256
        )
        async with self._tokens.changing:
            held = await self._tokens.of(child.name)
            # The site may have been retired, taken over or revoked while it answered.
            if child.token not in held or await self.ordered.get(child.name) != rotation:
                return False
            if held[child.token] == sha256:
                await self._tokens.revoke(child.name, but=sha256)
                await self.ordered.delete(child.name)
                log.info("Site %r has a new link token, and the old one is revoked", child.name)
                return True
            await self.ordered.put(child.name, Rotation(sha256=sha256))
            await self._tokens.add(child.name, sha256)
        try:
            await ask_child(self._remote, child.name, SwitchSecret(sha256=sha256), SecretHash)
        except Conflict:
            # It has been restored since. The token that nobody holds goes with the old one.
            async with self._tokens.changing:
                if await self.ordered.get(child.name):
                    await self.ordered.put(child.name, Rotation())
        return False
