"""The datastore's query workers."""

from pathlib import Path

from narrows.runtime.settings import Settings
from narrows.runtime.worker_pool import WorkerPool


class Workers(WorkerPool):
    def __init__(self, folder: Path, settings: Settings) -> None:
        memory_bytes = int(settings.query_memory_bytes)
        super().__init__("narrows_datastore.sql", folder, memory_bytes, settings.query_workers)
