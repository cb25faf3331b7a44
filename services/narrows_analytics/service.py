"""Puts the analytics service together."""

import sqlite3
import tempfile
from collections.abc import AsyncIterator, Generator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from fastapi import APIRouter

from narrows.runtime.backup import Member, of_file, small_files
from narrows.runtime.routers import mount
from narrows.runtime.service import Context, Service
from narrows_analytics.catalog import Catalog
from narrows_analytics.elastic.agency import Workers
from narrows_analytics.elastic.metrics import WorkerMetrics
from narrows_analytics.flink.sweeping import keep_sweeping
from narrows_analytics.metrics import Metrics
from narrows_analytics.passing import Passing
from narrows_analytics.reporting import keep_reporting
from narrows_analytics.routes import router
from narrows_analytics.spread import routes as spread
from narrows_analytics.spread.guests import Guests
from narrows_analytics.spread.metrics import ArrowMetrics
from narrows_analytics.spread.survey import Surveyor
from narrows_analytics.supervisor import Supervisor


def create(context: Context) -> Service:
    workers = Workers(context)
    supervisor = Supervisor(context, catalog := Catalog(context), [workers])
    means = supervisor.means
    guests = Guests(context.settings, means.datastore, supervisor.sharing, means.spares.take)
    passing = Passing(supervisor.means)
    context.metrics.register(Metrics(supervisor, passing))
    context.metrics.register(ArrowMetrics(supervisor.branches))
    context.metrics.register(WorkerMetrics(workers))

    @asynccontextmanager
    async def running() -> AsyncIterator[None]:
        caches = supervisor.cache, supervisor.shares, supervisor.sharing.cache, means.plans.cache
        loops = [cache.follow() for cache in caches]
        loops += [keep_reporting(supervisor), supervisor.keep_retrying()]
        loops += [supervisor.children.keep_watching(), workers.keep_watch()]
        loops += [keep_sweeping(means, supervisor.running)]
        try:
            async with context.health.vital("analytics", *loops):
                yield
        finally:
            guests.close()
            await passing.close()
            await supervisor.close()
            await workers.close()

    surveyor, most = Surveyor(supervisor.around, catalog), context.settings.pipeline_memory_bytes
    between = spread.router(supervisor.branches, supervisor.admission, surveyor, guests, int(most))
    mount(routes := APIRouter(), catalog.router(), router(supervisor, passing), between)
    return Service(routes, running, snapshot=_snapshot)


def _snapshot(folder: Path) -> Generator[Member, None, None]:
    """A journal may be too large to copy in memory."""
    yield from small_files(folder, databases=False)
    for path in sorted(folder.glob("*.sqlite")):
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".tmp") as file:
            with (
                closing(sqlite3.connect(path)) as live,
                closing(sqlite3.connect(file.name)) as copy,
            ):
                live.backup(copy)
            with Path(file.name).open("rb") as content:
                yield of_file(path.name, content)
