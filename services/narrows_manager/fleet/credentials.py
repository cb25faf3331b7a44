"""The link tokens of this site's children."""

import asyncio
from contextlib import suppress

from narrows.model.errors import NotFound
from narrows.model.names import fold
from narrows.model.tokens import Token
from narrows_manager.resources import Conditions, Resources

_STEM_CHARS = 60


class LinkTokens:
    def __init__(self, tokens: Resources) -> None:
        self.changing = asyncio.Lock()
        """Held over a whole join, retirement or step of a rotation, so that none undoes another."""
        self._tokens = tokens

    async def of(self, site: str) -> dict[str, str]:
        """By name, the hash of each."""
        specs = await self._tokens.specs()
        return {
            name: spec["sha256"]
            for name, spec in specs.items()
            if fold(spec["site"] or "") == fold(site)
        }

    async def add(self, site: str, sha256: str) -> str:
        """Returns its name, which is the site's if that is free. Can be repeated."""
        for name, held in (await self.of(site)).items():
            if held == sha256:
                return name
        taken = fold(site) in map(fold, await self._tokens.specs())
        name = f"{site[:_STEM_CHARS]}@{sha256[:8]}" if taken else site
        spec = Token(sha256=sha256, scopes=("link",), site=site).model_dump(mode="json")
        await self._tokens.put(name, spec, Conditions(none_match="*"))
        return name

    async def revoke(self, site: str, *, but: str | None = None) -> list[str]:
        """All of the site's, but for the one with that hash."""
        names = [name for name, sha256 in (await self.of(site)).items() if sha256 != but]
        for name in names:
            with suppress(NotFound):
                await self._tokens.delete(name, Conditions())
        return names
