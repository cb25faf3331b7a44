"""The one resource mechanism: store with a version, propagate, and report status."""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, get_args

import orjson
from prometheus_client import Gauge
from pydantic import SerializeAsAny

from narrows.backends.state import StateStore
from narrows.model.errors import Conflict, NotFound, StaleVersion, TooLarge, Unavailable
from narrows.model.names import check_name, fold
from narrows.model.resources import Change, Report, Resource, ResourceSet, replaced
from narrows.runtime.tasks import Signal
from narrows_manager.consumers import Consumers, State, Status
from narrows_manager.kinds import Kind

MAX_RESOURCES = 1000
APPLY_WAIT_S = 2


class ResourceView(Resource):
    status: SerializeAsAny[Status]


@dataclass(frozen=True)
class Conditions:
    """A request's `If-Match` and `If-None-Match`."""

    match: str | None = None
    none_match: str | None = None


class Resources:
    """The resources of one kind. A change returns the consumers that have yet to apply it."""

    def __init__(
        self,
        kind: Kind,
        store: StateStore,
        consumers: Consumers,
        announce: Callable[[Change], None],
        counts: Gauge,
    ) -> None:
        self.kind = kind
        self.on_change: Callable[[], None] = lambda: None
        self.elaborate: Callable[[Resource, Status], Status] = lambda _, status: status
        self._store = store
        self._consumers = consumers
        self._announce = announce
        self._counts = counts
        self._writing = asyncio.Lock()
        self._revision = secrets.token_hex(6)
        self._changed = Signal()
        self._seen: list[Resource] | None = None
        # For each change that waits for its consumers, the digests that include it.
        self._awaited: dict[object, list[str]] = {}

    async def all(self) -> list[ResourceView]:
        return [self._view(resource) for resource in await self._load()]

    async def specs(self) -> dict[str, dict[str, Any]]:
        """By name."""
        return {resource.name: resource.spec for resource in await self._load()}

    async def get(self, name: str) -> ResourceView:
        return self._view(self._existing(await self._load(count=False), name))

    async def put(
        self, name: str, spec: dict[str, Any], conditions: Conditions
    ) -> tuple[ResourceView, list[str]]:
        """Store a valid `spec`. Putting what is already stored keeps its version."""
        check_name(self.kind.name, name)
        async with self._changing():
            stored = await self._load(count=False)
            resource = _named(stored, name)
            self._check_conditions(resource, name, conditions)
            self._check_fits([other for other in stored if other is not resource], spec)
            if resource is None or (resource.name, resource.spec) != (name, spec):
                resource = await self._store.put(self.kind.name, name, spec)
                stored = self._note_change(stored, name, resource)
        behind = await self._let_consumers_catch_up(stored)
        return self._view(resource), behind

    async def delete(self, name: str, conditions: Conditions) -> list[str]:
        async with self._changing():
            stored = await self._load()
            self._check_conditions(self._existing(stored, name), name, conditions)
            await self._store.delete(self.kind.name, name)
            stored = self._note_change(stored, name, None)
        return await self._let_consumers_catch_up(stored)

    async def poll(self, report: Report, wait_s: float, lag_s: float) -> ResourceSet:
        """Take a consumer's report, and answer once it is out of date or `wait_s` has passed."""
        with self._consumers.polling(report):
            revision = self._revision
            if (await self._current()).digest == report.digest and await self._changed.until(
                lambda: self._revision != revision, wait_s
            ):
                await asyncio.sleep(lag_s)
            return await self._current()

    async def _current(self) -> ResourceSet:
        if self._writing.locked():
            async with self._writing:
                pass
        revision = self._revision
        stored = await self._load()
        return ResourceSet(digest=_digest(revision, stored), resources=stored)

    async def _let_consumers_catch_up(self, stored: list[Resource]) -> list[str]:
        """So that a request sent straight after a change is governed by it."""
        digests = self._awaited[key := object()] = [_digest(self._revision, stored)]
        try:
            return await self._consumers.wait_for(digests, APPLY_WAIT_S)
        finally:
            del self._awaited[key]
            self._count(stored)

    async def _load(self, *, count: bool = True) -> list[Resource]:
        revision, stored = self._revision, await self._store.resources(self.kind.name)
        if count:
            self._count(stored)
        if revision == self._revision and not self._writing.locked():
            # A write that timed out may have landed since, or the store been restored.
            if self._seen not in (None, stored):
                self._wake_polls()
            self._seen = stored
        return stored

    @asynccontextmanager
    async def _changing(self) -> AsyncIterator[None]:
        async with self._writing:
            try:
                yield
            except Unavailable:
                self._wake_polls()
                raise

    def _wake_polls(self) -> None:
        self._revision = secrets.token_hex(6)
        self._changed.notify()
        self.on_change()

    def _count(self, stored: list[Resource]) -> None:
        states = [self._consumers.judge(resource)[0] for resource in stored]
        for state in get_args(State):
            self._counts.labels(self.kind.name, state).set(states.count(state))

    def _note_change(
        self, before: list[Resource], name: str, resource: Resource | None
    ) -> list[Resource]:
        after, follows = replaced(before, name, resource), _digest(self._revision, before)
        self._wake_polls()
        self._seen = after
        digest = _digest(self._revision, after)
        for digests in self._awaited.values():
            digests.append(digest)
        self._announce(
            Change(
                kind=self.kind.name, name=name, resource=resource, follows=follows, digest=digest
            )
        )
        return after

    def _view(self, resource: Resource) -> ResourceView:
        status = self.elaborate(resource, self._consumers.status(resource))
        return ResourceView(**dict(resource), status=status)

    def _existing(self, stored: list[Resource], name: str) -> Resource:
        if resource := _named(stored, name):
            return resource
        kind = self.kind.name
        raise NotFound(f"There is no {kind} {name!r}. GET /v1/resources/{kind} lists them.")

    def _check_conditions(self, resource: Resource | None, name: str, given: Conditions) -> None:
        def matches(header: str) -> bool:
            tags = {tag.strip().strip('"') for tag in header.split(",")}
            return resource is not None and not tags.isdisjoint({"*", str(resource.version)})

        if given.match is not None and not matches(given.match):
            condition = f"If-Match says {given.match[:40]}"
        elif given.none_match is not None and matches(given.none_match):
            condition = f"If-None-Match says {given.none_match[:40]}"
        else:
            return
        found = f"is at version {resource.version}" if resource else "does not exist"
        raise StaleVersion(
            f"The {self.kind.name} {name!r} {found}, and {condition}. "
            "Read it again, then repeat the change."
        )

    def _check_fits(self, others: list[Resource], spec: dict[str, Any]) -> None:
        kind = self.kind
        for other in others:
            if kind.subject(other.spec) == kind.subject(spec):
                raise Conflict(
                    f"The {kind.name} {other.name!r} already covers the same "
                    f"{kind.subject_in_words}. Change that one, or delete it first.",
                    other=other.name,
                )
        if len(others) >= (most := kind.most or MAX_RESOURCES):
            raise TooLarge(f"This site has its limit of {most} of {kind.name}. Delete one first.")


def _named(stored: list[Resource], name: str) -> Resource | None:
    key = fold(name)
    return next((resource for resource in stored if fold(resource.name) == key), None)


def _digest(revision: str, stored: list[Resource]) -> str:
    """The revision keeps an old change from fitting again, and the content shows a restore."""
    content = [revision, *((each.name, each.version, each.spec) for each in stored)]
    return hashlib.blake2b(orjson.dumps(content), digest_size=12).hexdigest()
