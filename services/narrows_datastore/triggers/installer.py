"""Puts the site's triggers into force as they change, and says how each is doing."""

import asyncio
import sqlite3
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from pydantic import ValidationError

from narrows.model.coverage import Position
from narrows.model.errors import BadInput, NarrowsError, Unavailable
from narrows.model.firings import DEAD_LETTERS
from narrows.model.names import fold
from narrows.model.resources import TRIGGER
from narrows.model.triggers import Trigger
from narrows.runtime.resources import ResourceCache
from narrows.runtime.service import Context
from narrows_datastore.storage.store import Store
from narrows_datastore.triggers.agenda import Agenda
from narrows_datastore.triggers.book import Book, retire
from narrows_datastore.triggers.checking import Checker
from narrows_datastore.triggers.evaluator import Evaluator
from narrows_datastore.triggers.jobs import Forget
from narrows_datastore.triggers.judging import Judging, position_of
from narrows_datastore.triggers.queues import Queues
from narrows_datastore.triggers.roster import Entry, Flows, Roster

_RETRY_S = 1
_MAX_AWAITED = 1000
_KEPT = "The version before it goes on running."

_Wanted = Mapping[str, tuple[str, Trigger]]
"""By folded name."""


class _Stored(NamedTuple):
    subject: str
    spec: str
    """As JSON. It has been checked."""


class Installer:
    def __init__(
        self,
        context: Context,
        store: Store,
        roster: Roster,
        checker: Checker,
        evaluator: Evaluator,
        judging: Judging,
        agenda: Agenda,
        book: Book,
    ) -> None:
        self.cache = ResourceCache(context, TRIGGER, Trigger, install=self._install)
        self.faults: dict[str, str] = {}
        """By name, why the latest version of a trigger is not in force."""
        self.installed = asyncio.Event()
        """Set once those of the last run are in force again."""
        self._health = context.health
        self._store = store
        self._roster = roster
        self._checker = checker
        self._evaluator = evaluator
        self._judging = judging
        self._agenda = agenda
        self._book = book
        self._awaited: dict[str, tuple[Trigger, Position | None]] = {}
        """Those that have passed `admit`, each with its stream's position then."""
        rows = book.database.connection.execute("SELECT trigger, subject, spec FROM triggers")
        self._stored = {key: _Stored(subject, spec) for key, subject, spec in rows}
        self._seen: Mapping[str, Trigger] = {}
        self._refusals: dict[str, str] = {}

    async def admit(self, name: str, spec: Trigger) -> None:
        """Before the manager stores it. It will see every row from now on."""
        others = (one for known, one in self.cache.specs.items() if fold(known) != fold(name))
        Flows(others if spec.into else ()).check(spec)
        await self._checker.check(spec, by_schema=True)
        if len(self._awaited) >= _MAX_AWAITED:
            del self._awaited[next(iter(self._awaited))]
        self._awaited[fold(name)] = spec, self._now_at(spec)

    def status(self, name: str) -> dict[str, Any]:
        if not (entry := self._roster.entries.get(fold(name))):
            return {}
        waits = not entry.spec.relay and self._store.schema(entry.spec.stream) is None
        return ({"state": "failed", "error": entry.error} if entry.error else {}) | {
            "stream_exists": not waits,
            "missing_columns": list(entry.last.missing),
            "firing": entry.last.firing,
            "late_rows": entry.late_rows,
        }

    async def _install(self) -> Mapping[str, str]:
        while True:
            try:
                return await self._install_once()
            except Unavailable as error:
                self._health.report("triggers", error.detail)
                await asyncio.sleep(_RETRY_S)

    async def _install_once(self) -> Mapping[str, str]:
        if self._stored and not self.cache.known:
            return {}
        specs = self.cache.specs
        new = {name: spec for name, spec in specs.items() if self._seen.get(name) is not spec}
        starts = {fold(name): self._start_of(name, spec) for name, spec in new.items()}
        refusals = {n: why for n, why in self._refusals.items() if n in specs and n not in new}
        for name, spec in new.items():
            if why := await self._refusal(name, spec):
                refusals[name] = why
        wanted, faults = self._choose(refusals)
        await self._enforce(wanted, starts)
        for name in new:
            self._awaited.pop(fold(name), None)
        self._seen, self._refusals, self.faults = specs, refusals, faults
        self.installed.set()
        return faults

    async def _refusal(self, name: str, spec: Trigger) -> str | None:
        """A parent's plan brings triggers that nothing has checked.

        One that would replace a running version must also fit the stream as it is.
        """
        key = fold(name)
        is_admitted = key in self._awaited and self._awaited[key][0] == spec
        if is_admitted or (key in self._stored and self._stored[key] == _stored(spec)):
            return None
        try:
            await self._checker.check(spec, by_schema=key in self._stored)
        except BadInput as error:
            return error.detail
        return None

    def _choose(self, refusals: Mapping[str, str]) -> tuple[_Wanted, dict[str, str]]:
        """What is to run, and the faults. The latest trigger of each loop is at fault."""
        specs, versions = self.cache.specs, self.cache.versions
        flows, wanted, faults = Flows(), dict[str, tuple[str, Trigger]](), dict(refusals)

        def take(name: str, spec: Trigger) -> None:
            flows.check(spec)
            flows.add(spec)
            wanted[fold(name)] = name, spec

        for name in sorted(versions, key=versions.__getitem__):
            if name in specs and name not in faults:
                try:
                    take(name, specs[name])
                    continue
                except BadInput as error:
                    faults[name] = error.detail
            if before := self._running(fold(name)):
                with suppress(BadInput):
                    take(name, before)
                    faults |= {name: f"{faults[name]} {_KEPT}"} if name in faults else {}
        self._book.unlettered = flows.fed_by(DEAD_LETTERS)
        return wanted, faults

    def _running(self, key: str) -> Trigger | None:
        """Now, or when the site last stopped."""
        if entry := self._roster.entries.get(key):
            return entry.spec
        with suppress(KeyError, ValidationError):
            return Trigger.model_validate_json(self._stored[key].spec)
        return None

    async def _enforce(self, wanted: _Wanted, starts: Mapping[str, Position | None]) -> None:
        entries = self._roster.entries
        changed = {
            key: (name, spec)
            for key, (name, spec) in wanted.items()
            if key not in entries or entries[key].spec is not spec or entries[key].name != name
        }
        gone = self._stored.keys() - wanted.keys()
        if not (changed or gone):
            return
        async with self._evaluator.turn:
            old = [entries[key] for key in (*changed, *gone) if key in entries]
            for entry in old:
                if entry.key in changed:
                    await self._judging.save(entry)
            stored = {key: _stored(s) for key, (_, s) in changed.items()}
            if gone or not stored.items() <= self._stored.items():
                await self._book.change(partial(self._store_all, changed, gone, starts))
            positions = await self._book.database.read(partial(_positions, list(changed)))
            self._stored = {k: v for k, v in (self._stored | stored).items() if k not in gone}
            for entry in old:
                self._roster.remove(entry.key)
            for key, (name, spec) in changed.items():
                at = positions[key]
                self._roster.add(Entry(key, name, spec, at, at, saved_at=time.monotonic()))
                self._agenda.look_at(fold(spec.stream))
            if old and self._evaluator.is_running:
                with suppress(NarrowsError):
                    await self._evaluator.do(Forget([entry.key for entry in old]))
        self._book.changed.notify()

    def _store_all(
        self,
        changed: _Wanted,
        gone: Collection[str],
        starts: Mapping[str, Position | None],
        queues: Queues,
    ) -> None:
        for key in gone:
            retire(queues, key, has_webhook=False)
        for key, (_, spec) in changed.items():
            if key in self._stored and self._stored[key].subject != spec.subject:
                retire(queues, key, has_webhook=spec.webhook is not None)
            start = starts.get(key, self._now_at(spec))
            queues.db.execute(
                "INSERT INTO triggers VALUES (?, ?, ?, ?, NULL) "
                "ON CONFLICT DO UPDATE SET spec = excluded.spec",
                (key, *_stored(spec), start and str(start)),
            )

    def _start_of(self, name: str, spec: Trigger) -> Position | None:
        admitted, position = self._awaited.get(fold(name), (None, None))
        return position if admitted == spec else self._now_at(spec)

    def _now_at(self, spec: Trigger) -> Position | None:
        return position_of(self._store.streams.get(fold(spec.stream)))


def _stored(spec: Trigger) -> _Stored:
    return _Stored(spec.subject, spec.model_dump_json())


def _positions(keys: list[str], db: sqlite3.Connection) -> dict[str, Position | None]:
    sql = "SELECT position FROM triggers WHERE trigger = ?"
    found = ((key, db.execute(sql, [key]).fetchone()[0]) for key in keys)
    return {key: Position.parse(text) if text else None for key, text in found}
