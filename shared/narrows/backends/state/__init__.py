"""Where a service keeps small, versioned documents."""

from typing import Any, Protocol

from narrows.model.resources import Resource


class StateStore(Protocol):
    """Has one writer. A change is durable on return, and a failure raises Unavailable.

    Names that differ only in case are one name.
    """

    async def resources(self, kind: str) -> list[Resource]:
        """In order of name."""

    async def resource(self, kind: str, name: str) -> Resource | None: ...

    async def put(self, kind: str, name: str, spec: dict[str, Any]) -> Resource:
        """Store under a version higher than any that was given before, deleted or not."""

    async def delete(self, kind: str, name: str) -> None: ...

    async def check(self) -> None:
        """Raises Unavailable, with the cause and the remedy, unless the store works."""

    async def close(self) -> None: ...
