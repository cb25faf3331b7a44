"""Keeps the one resource of a kind that only the manager writes."""

from contextlib import suppress
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError

from narrows_manager.resources import Conditions, Resources

M = TypeVar("M", bound=BaseModel)

_NAME = "current"


class Publisher(Generic[M]):
    """No resource means the model's defaults. Both methods may raise Unavailable."""

    def __init__(self, resources: Resources, model: type[M]) -> None:
        self._resources = resources
        self._model = model

    async def current(self) -> M:
        with suppress(KeyError, ValidationError):
            return self._model.model_validate((await self._resources.specs())[_NAME])
        return self._model()

    async def publish(self, spec: M) -> None:
        """Writes nothing unless it differs."""
        if spec != await self.current():
            written = spec.model_dump(mode="json", exclude_defaults=True)
            await self._resources.put(_NAME, written, Conditions())
