"""What a site remembers of its parent's orders, and what it permits the parent."""

import asyncio
from typing import Any

from pydantic import BaseModel

from narrows.backends.state import StateStore
from narrows.model.errors import Forbidden
from narrows.model.fleet import Orders
from narrows.model.requirements import Need
from narrows.runtime.settings import Permit, Settings
from narrows_manager.fleet.records import OBEDIENCE, Records

_NAME = "parent"


class Remembered(BaseModel, frozen=True):
    orders: Orders = Orders()
    digest: str = ""
    """As the parent worked it out, which may be another release."""
    claimed: list[tuple[str, str]] = []
    """The kind and folded name of each resource that is the parent's."""
    rejected: str | None = None
    """The digest of the settings that were last rolled back."""
    why_rejected: str | None = None
    needs: list[Need] = []
    needs_digest: str = ""


class Obedience:
    def __init__(self, settings: Settings, store: StateStore) -> None:
        self._settings = settings
        self._records = Records(store, OBEDIENCE, Remembered)
        self._updating = asyncio.Lock()

    def permits(self, permit: Permit) -> bool:
        return permit in self._settings.parent_may

    def require(self, permit: Permit) -> None:
        if not self.permits(permit):
            raise Forbidden(
                f"Site {self._settings.site!r} does not permit this. Only there can `{permit}` be "
                "added to parent_may."
            )

    async def read(self) -> Remembered:
        return await self._records.get(_NAME) or Remembered()

    async def update(self, **changes: Any) -> None:
        async with self._updating:
            before = await self.read()
            if (after := before.model_copy(update=changes)) != before:
                await self._records.put(_NAME, after)
