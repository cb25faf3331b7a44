"""The one resource mechanism: store with a version, propagate, and report status."""

import asyncio
import hashlib
import time
from contextlib import suppress
from typing import Any, Literal

import orjson
from prometheus_client import Gauge
from pydantic import BaseModel

from narrows.backends.state import StateStore
from narrows.model.errors import Conflict, NotFound, StaleVersion, TooLarge
from narrows.model.names import check_name, fold
from narrows.model.resources import Report, Resource, ResourceSet
from narrows.runtime.service import Signal
from narrows_manager.kinds import Kind

MAX_RESOURCES = 1000
APPLY_WAIT_S = 2
# A consumer that is between two polls, or that has yet to find a new manager, is back within this.
RETURNS_WITHIN_S = 2

State = Literal["applied", "pending", "failed"]


class Status(BaseModel):
    state: State
    error: str | None = None


class ResourceView(Resource):
    status: Status


class Resources:
    """The resources of one kind, and what their consumer has made of them."""

    def __init__(self, kind: Kind, store: StateStore, counts: Gauge) -> None:
        self.kind = kind
        self._store = store
        self._counts = counts
        self._writing = asyncio.Lock()
        self._changes = 0
        self._changed = Signal()
        self._report = Report()
        self._reported = Signal()
        self._polls = 0
        self._last_poll = time.monotonic()

    async def all(self) -> list[ResourceView]:
        return [self._view(resource) for resource in await self._load()]

    async def get(self, name: str) -> ResourceView:
        return self._view(self._existing(await self._load(), name))

    async def put(self, name: str, spec: dict[str, Any], if_match: str | None) -> ResourceView:
        """Store a valid `spec`. Putting what is already stored keeps its version."""
        check_name(self.kind.name, name)
        async with self._writing:
            stored = await self._load()
            resource = _named(stored, name)
            self._check_version(resource, name, if_match)
            self._check_fits([other for other in stored if other is not resource], spec)
            if resource is None or (resource.name, resource.spec) != (name, spec):
                resource = await self._store.put(self.kind.name, name, spec)
                self._note_change()
        await self._let_consumer_catch_up()
        return self._view(resource)

    async def delete(self, name: str, if_match: str | None) -> None:
        async with self._writing:
            self._check_version(self._existing(await self._load(), name), name, if_match)
            await self._store.delete(self.kind.name, name)
            self._note_change()
        await self._let_consumer_catch_up()

    async def poll(self, report: Report, wait_s: float) -> ResourceSet:
        """Take the consumer's report, and answer once it is out of date or `wait_s` has passed."""
        self._report = report
        self._reported.notify()
        self._polls += 1
        try:
            changes = self._changes
            if _digest(await self._load()) == report.digest:
                await self._changed.until(lambda: self._changes != changes, wait_s)
            stored = await self._load()
            return ResourceSet(digest=_digest(stored), resources=stored)
        finally:
            self._polls -= 1
            self._last_poll = time.monotonic()

    async def _let_consumer_catch_up(self) -> None:
        """So that a query sent straight after a change is governed by it."""
        expected = self._polls or time.monotonic() - self._last_poll < RETURNS_WITHIN_S
        with suppress(TimeoutError):
            async with asyncio.timeout(APPLY_WAIT_S):
                while (report := self._report).digest != _digest(await self._load()) and expected:
                    await self._reported.until(lambda: self._report is not report, None)

    async def _load(self) -> list[Resource]:
        stored = await self._store.resources(self.kind.name)
        states = [self._status(resource).state for resource in stored]
        for state in ("applied", "pending", "failed"):
            self._counts.labels(self.kind.name, state).set(states.count(state))
        return stored

    def _note_change(self) -> None:
        self._changes += 1
        self._changed.notify()

    def _view(self, resource: Resource) -> ResourceView:
        return ResourceView(**dict(resource), status=self._status(resource))

    def _status(self, resource: Resource) -> Status:
        outcome = self._report.outcomes.get(resource.name)
        if outcome is None or outcome.version != resource.version:
            return Status(state="pending")
        return Status(state="failed" if outcome.error else "applied", error=outcome.error)

    def _existing(self, stored: list[Resource], name: str) -> Resource:
        if resource := _named(stored, name):
            return resource
        kind = self.kind.name
        raise NotFound(f"There is no {kind} {name!r}. GET /v1/resources/{kind} lists them.")

    def _check_version(self, resource: Resource | None, name: str, if_match: str | None) -> None:
        if if_match is None:
            return
        accepted = {tag.strip().strip('"') for tag in if_match.split(",")}
        if resource is None or accepted.isdisjoint({"*", str(resource.version)}):
            found = f"is at version {resource.version}" if resource else "does not exist"
            raise StaleVersion(
                f"The {self.kind.name} {name!r} {found}, and If-Match says {if_match[:40]}. "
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
        if len(others) >= MAX_RESOURCES:
            raise TooLarge(
                f"This site has its limit of {MAX_RESOURCES} of {kind.name}. Delete one first."
            )


def _named(stored: list[Resource], name: str) -> Resource | None:
    return next((resource for resource in stored if fold(resource.name) == fold(name)), None)


def _digest(stored: list[Resource]) -> str:
    """Of the content, since a manager with a new folder gives out old versions again."""
    content = orjson.dumps([(each.name, each.version, each.spec) for each in stored])
    return hashlib.blake2b(content, digest_size=12).hexdigest()
