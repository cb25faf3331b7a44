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
from narrows_analytics.flink.sweeping import keep_sweeping
from narrows_analytics.metrics import Metrics
from narrows_analytics.passing import Passing
from narrows_analytics.routes import router
from narrows_analytics.supervisor import Supervisor


def create(context: Context) -> Service:
    supervisor = Supervisor(context)
    passing = Passing(supervisor.means)
    context.metrics.register(Metrics(supervisor, passing))

    @asynccontextmanager
    async def running() -> AsyncIterator[None]:
        loops = supervisor.cache.follow(), supervisor.keep_reporting(), supervisor.keep_retrying()
        sweeping = keep_sweeping(supervisor.means, supervisor.running)
        try:
            async with context.health.vital(
                "analytics", sweeping, *loops, supervisor.means.plans.cache.follow()
            ):
                yield
        finally:
            await passing.close()
            await supervisor.close()

    mount(routes := APIRouter(), Catalog(context).router(), router(supervisor, passing))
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
