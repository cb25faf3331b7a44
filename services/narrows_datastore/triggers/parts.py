"""Puts the triggers together."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from fastapi import APIRouter

from narrows.model.names import fold
from narrows.model.resources import TRIGGER
from narrows.model.triggers import Trigger
from narrows.runtime.desk import Desk
from narrows.runtime.remote import Remote
from narrows.runtime.service import Context
from narrows_datastore.holdings import Holdings
from narrows_datastore.ingest import Ingest
from narrows_datastore.triggers import routes
from narrows_datastore.triggers.agenda import Agenda
from narrows_datastore.triggers.book import Book
from narrows_datastore.triggers.checking import Checker
from narrows_datastore.triggers.database import Database
from narrows_datastore.triggers.delivery import Delivery
from narrows_datastore.triggers.evaluator import Evaluator
from narrows_datastore.triggers.gathering import Gatherer
from narrows_datastore.triggers.installer import Installer
from narrows_datastore.triggers.judging import Judging
from narrows_datastore.triggers.metrics import Metrics
from narrows_datastore.triggers.queues import CONTROLLER, Lane
from narrows_datastore.triggers.roster import Roster
from narrows_datastore.triggers.sinks import Sinks


class Triggers:
    def __init__(self, context: Context, holdings: Holdings, ingest: Ingest) -> None:
        settings, peers, store = context.settings, context.peers, holdings.store
        metrics = Metrics(context.metrics)
        self._roster = roster = Roster()
        self._book = book = Book(Database(context.folder), settings.max_firings, metrics)
        self._evaluator = evaluator = Evaluator(context.folder, settings)
        judging = Judging(store, roster, evaluator, book, metrics)
        self._agenda = agenda = Agenda(roster, judging, evaluator, metrics, context.health)
        checker = Checker(context, store, holdings.shelf, evaluator)
        installer = Installer(context, store, roster, checker, evaluator, judging, agenda, book)
        self._installer = installer
        sinks = Sinks(holdings, ingest, peers, roster)
        self._delivery = Delivery(book, sinks, roster, metrics, context.health)
        self._gatherer = Gatherer(settings.site, Remote(peers), book, roster, metrics)
        self._has_broker = peers.has("broker")
        ingest.on_commit = agenda.committed

        entries = roster.entries.values()
        metrics.queued.set_function(lambda: sum(book.lengths.values()))
        metrics.firing.set_function(lambda: sum(entry.last.firing for entry in list(entries)))
        metrics.failed.set_function(
            lambda: len(installer.faults) + sum(bool(entry.error) for entry in list(entries))
        )
        desk = Desk(
            peers,
            TRIGGER,
            Trigger,
            ("write", "control"),
            checker.authorise,
            installer.admit,
            self._status,
        )
        self.router = APIRouter()
        self.router.include_router(routes.router(book, holdings.rules))
        self.router.include_router(desk.router())

    def loops(self) -> list[Coroutine[Any, Any, None]]:
        installed = self._installer.installed
        loops = [self._installer.cache.follow(), self._agenda.run(), self._delivery.run(installed)]
        return [*loops, self._gatherer.run(installed)] if self._has_broker else loops

    async def close(self) -> None:
        """After the loops have ended. What is not saved is judged again at the next start."""
        self._evaluator.close()
        await asyncio.to_thread(self._book.database.close)

    def _status(self, name: str) -> dict[str, Any]:
        if not (entry := self._roster.entries.get(fold(name))):
            return {}
        lanes = [Lane("webhook", entry.key)]
        lanes += [Lane("stream", entry.spec.into)] if entry.spec.into else []
        lanes += [CONTROLLER] if entry.spec.controller else []
        errors = filter(None, map(self._delivery.errors.get, lanes))
        return self._installer.status(name) | {
            "queued": sum(self._book.lengths.get(lane, 0) for lane in lanes),
            "delivery_error": next(errors, None),
        }
