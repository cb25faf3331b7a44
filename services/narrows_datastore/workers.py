"""The datastore's query workers."""

import asyncio
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from narrows.model.errors import NarrowsError
from narrows.runtime.settings import Settings
from narrows.runtime.worker_pool import Job, R, WorkerPool
from narrows_datastore.jobs import FileSource, Input
from narrows_datastore.storage.files import Files

# So few take less time to look at than a thread takes to wake.
_FEW_FILES = 32


class Workers(WorkerPool):
    def __init__(self, folder: Path, settings: Settings, files: Files) -> None:
        memory_bytes = int(settings.query_memory_bytes)
        super().__init__("narrows_datastore.sql", folder, memory_bytes, settings.query_workers)
        self._files = files

    async def run(self, job: Job[R]) -> R:
        """DuckDB checks no checksum, and a job may wait long after its files were verified."""
        versions = self._files.versions(_files_in(vars(job).values()))
        try:
            outcome = await super().run(job)
        except NarrowsError:
            await self._check_unchanged(versions)
            raise
        await self._check_unchanged(versions)
        return outcome

    async def _check_unchanged(self, versions: dict[str, int]) -> None:
        if len(versions) <= _FEW_FILES:
            self._files.check_unchanged(versions)
        else:
            await asyncio.to_thread(self._files.check_unchanged, versions)


def _files_in(parts: Iterable[Any]) -> Iterator[str]:
    for part in parts:
        match part:
            case FileSource():
                yield from (one.file for one in (part.partition, part.rollup) if one)
            case Input():
                yield from _files_in((*part.sources, *part.parts))
            case tuple():
                yield from _files_in(part)
