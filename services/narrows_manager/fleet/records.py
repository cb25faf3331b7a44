"""What the manager notes for itself, beside the resources."""

from typing import Generic, TypeVar

from pydantic import BaseModel

from narrows.backends.state import StateStore
from narrows.model.names import fold

M = TypeVar("M", bound=BaseModel)

INVITATIONS = "invitation"
PROGRESS = "progress"
ROTATIONS = "rotation"
OBEDIENCE = "obedience"
HANDED_NEEDS = "handed-needs"
DEPLOYMENTS = "deployment"
RECORD_KINDS = (INVITATIONS, PROGRESS, ROTATIONS, OBEDIENCE, HANDED_NEEDS, DEPLOYMENTS)


class Records(Generic[M]):
    def __init__(self, store: StateStore, kind: str, model: type[M]) -> None:
        self._store = store
        self._kind = kind
        self._model = model

    async def all(self) -> dict[str, M]:
        """By folded name."""
        stored = await self._store.resources(self._kind)
        return {fold(each.name): self._model.model_validate(each.spec) for each in stored}

    async def get(self, name: str) -> M | None:
        stored = await self._store.resource(self._kind, name)
        return self._model.model_validate(stored.spec) if stored else None

    async def put(self, name: str, record: M) -> None:
        await self._store.put(self._kind, name, record.model_dump(mode="json"))

    async def delete(self, name: str) -> None:
        await self._store.delete(self._kind, name)
